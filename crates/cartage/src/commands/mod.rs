pub mod copy;
pub mod jobs;
pub mod status;
pub mod verify;

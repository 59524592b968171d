//! Real servers, a server and proxy that misbehave on demand, and generators. It shares no code with the product.

mod browser;
mod bucket;
mod data;
mod database;
mod dynamo;
mod faults;
pub mod generator;
pub mod google;
pub mod http;
pub mod latency;
mod remote;
mod servers;
mod temporal;

pub use browser::Browser;
pub use bucket::Bucket;
pub use data::{MIB, bytes, md5_hex, read_tree, rsa_key_pem, write_tree};
pub use database::Database;
pub use dynamo::DynamoTable;
pub use faults::Fault;
pub use remote::Remote;
pub use servers::{
    ACCESS_KEY, AZURE_ACCOUNT, AZURE_KEY, Authority, Running, SECRET_KEY, SECURE_ACCESS_KEY, SECURE_SECRET_KEY,
    Service, azure_connection_string, isolated, peak_kib,
};
pub use temporal::{Gateway, Temporal};

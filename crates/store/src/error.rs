use std::{fmt, io};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Starts the message of [`Error::unreadable`].
pub const UNREADABLE: &str = "cannot read it";

/// What the caller should do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Try again.
    Transient,
    /// Try again more slowly.
    Throttled,
    /// The bytes did not match a checksum. Send or fetch them again.
    Corrupt,
    NotFound,
    /// The object is not the version that the caller named. Look at it again.
    Changed,
    Denied,
    /// It must be restored before it can be read.
    Archived,
    /// The store cannot do this. Take another route.
    Unsupported,
    /// Nothing more can succeed until a person acts: the disk is full or the credentials ran out.
    Halt,
    /// The user asked for something that makes no sense.
    Usage,
    /// Give up on this item.
    Failed,
}

/// A cause and, where there is one, the next step. It never holds a secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    hint: Option<String>,
    retried: bool,
    exhausted: bool,
}

impl Error {
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, cause: cause.into(), hint: None, retried: false, exhausted: false }
    }

    pub fn transient(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Transient, cause)
    }

    pub fn failed(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, cause)
    }

    pub fn usage(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    pub fn is(&self, kind: ErrorKind) -> bool {
        self.kind == kind
    }

    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Marks a fault in one stored item, which says nothing of the others.
    pub fn unreadable(self) -> Self {
        if matches!(self.kind, ErrorKind::Failed | ErrorKind::Denied) { self.at(UNREADABLE) } else { self }
    }

    /// Says where, or during what, the error happened.
    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { cause: format!("{place}: {}", self.cause), ..self }
    }

    /// Whether an earlier attempt came first, which the store may have applied without saying so.
    pub fn was_retried(&self) -> bool {
        self.retried
    }

    /// Whether another attempt is worthwhile. An error that used up its retries is not retried again further out.
    pub fn is_retryable(&self) -> bool {
        !self.exhausted && matches!(self.kind, ErrorKind::Transient | ErrorKind::Throttled | ErrorKind::Corrupt)
    }

    pub(crate) fn after_retries(self, retried: bool) -> Self {
        Self { retried: self.retried || retried, exhausted: true, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.as_ref().map_or(Ok(()), |hint| write!(f, "; {hint}"))
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if let Some(ours) = error.get_ref().and_then(|inner| inner.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let plain = |kind| Self::new(kind, error.to_string());
        match Errno::from_io_error(&error) {
            Some(Errno::NOSPC | Errno::DQUOT) => Self::new(ErrorKind::Halt, "the disk is full").hint("free some space"),
            Some(Errno::ROFS) => plain(ErrorKind::Halt).hint("mount the disk for writing"),
            Some(Errno::MFILE | Errno::NFILE) => {
                plain(ErrorKind::Transient).hint("raise `ulimit -n` or lower --concurrency")
            }
            Some(Errno::PIPE) => Self::failed("the program that was reading the output stopped before its end"),
            Some(Errno::NOENT) => plain(ErrorKind::NotFound),
            Some(Errno::ACCESS | Errno::PERM) => plain(ErrorKind::Denied).hint("check its permissions"),
            _ => plain(ErrorKind::Failed),
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        io::Error::from(errno).into()
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::failed(format!("internal fault: {error}"))
    }
}

/// `None` if there was no such thing.
pub fn found<T>(result: Result<T>) -> Result<Option<T>> {
    result.map(Some).or_else(|error| if error.is(ErrorKind::NotFound) { Ok(None) } else { Err(error) })
}

//! Refusals, which tell the caller what to change, and internal faults.

use std::io;

use crate::reason::Reason;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The message names the cause and the fix. It may reach a model, so it holds no local path.
    #[error("{message}")]
    Refused {
        kind: ErrorKind,
        reason: Reason,
        message: String,
    },
    #[error("{0:#}")]
    Fault(#[from] anyhow::Error),
}

impl Error {
    pub fn invalid_argument(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused {
            kind: ErrorKind::InvalidArgument,
            reason,
            message: message.into(),
        }
    }

    pub fn not_found(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused {
            kind: ErrorKind::NotFound,
            reason,
            message: message.into(),
        }
    }

    pub fn already_exists(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused {
            kind: ErrorKind::AlreadyExists,
            reason,
            message: message.into(),
        }
    }

    /// The request is valid, but the current state does not allow it.
    pub fn failed_precondition(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused {
            kind: ErrorKind::FailedPrecondition,
            reason,
            message: message.into(),
        }
    }

    /// A concurrent change conflicted with the request.
    pub fn aborted(reason: Reason, message: impl Into<String>) -> Self {
        Self::Refused {
            kind: ErrorKind::Aborted,
            reason,
            message: message.into(),
        }
    }

    pub fn over_limit(message: impl Into<String>) -> Self {
        Self::invalid_argument(Reason::LimitExceeded, message)
    }

    pub fn caller_disconnected() -> Self {
        Self::Refused {
            kind: ErrorKind::Cancelled,
            reason: Reason::CallerLeft,
            message: "the caller has gone away".into(),
        }
    }

    pub fn disk_full() -> Self {
        let message =
            "the disk that holds the service's home is full: free some space and try again".into();
        Self::Refused {
            kind: ErrorKind::ResourceExhausted,
            reason: Reason::DiskFull,
            message,
        }
    }

    pub fn reason(&self) -> Reason {
        match self {
            Self::Refused { reason, .. } => *reason,
            Self::Fault(_) => Reason::Internal,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::disk_full(),
            io::ErrorKind::ConnectionAborted if error.raw_os_error().is_none() => {
                Self::caller_disconnected()
            }
            // Only the kind: some libraries put the file's path into their text.
            kind if error.raw_os_error().is_none() && kind != io::ErrorKind::Other => {
                Self::Fault(anyhow::anyhow!("{kind}"))
            }
            _ => Self::Fault(error.into()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Fault(error.into())
    }
}

/// The class of a refusal. The API maps each to a gRPC code and an HTTP status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    InvalidArgument,
    NotFound,
    AlreadyExists,
    FailedPrecondition,
    Aborted,
    Cancelled,
    ResourceExhausted,
    Unavailable,
    DataLoss,
}

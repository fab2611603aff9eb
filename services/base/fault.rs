//! The error that crosses every boundary: a documented reason, and a sentence for a person.
//!
//! Each service turns its own errors into a [`Fault`]. This file alone turns one into a gRPC status
//! and back.

use std::{collections::HashMap, error::Error, fmt::Display, io};

use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

pub use crate::proto::common::v1::ErrorReason as Reason;

/// The `ErrorInfo` domain of every Haulyard error.
pub const DOMAIN: &str = "haulyard";

/// A message travels twice in the trailers, percent-encoded and in base64, which together can make
/// it 4.4 times longer. Python's client refuses over 8 kB, and nginx over one 4 kB buffer.
const LONGEST_MESSAGE: usize = 800;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub reason: Reason,
    /// Names the cause and, where there is one, the remedy. Never holds a password.
    pub message: String,
}

impl Fault {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self {
            reason,
            message: message.into(),
        }
    }

    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(Reason::BadRequest, message)
    }

    /// A local I/O error. `doing` completes "cannot ...", as in `open keys.txt`.
    pub fn io(doing: impl Display, error: &io::Error) -> Self {
        use io::ErrorKind::{AddrInUse, NotFound, QuotaExceeded, StorageFull};
        let reason = match error.kind() {
            NotFound => Reason::FileNotFound,
            StorageFull | QuotaExceeded => Reason::DiskFull,
            AddrInUse => Reason::InUse,
            _ => Reason::SystemError,
        };
        Self::new(reason, format!("cannot {doing}: {error}"))
    }

    pub fn shutting_down() -> Self {
        Self::new(Reason::ShuttingDown, "the server is stopping; call again")
    }

    /// Whether the same call may well succeed a moment later.
    pub fn is_transient(&self) -> bool {
        self.code() == Code::Unavailable || self.reason == Reason::Overloaded
    }

    pub fn code(&self) -> Code {
        use Reason::*;
        match self.reason {
            Unspecified | Internal => Code::Internal,
            BadRequest | BadUrl | BadInput | ChecksumMismatch => Code::InvalidArgument,
            LimitExceeded => Code::OutOfRange,
            UnfinishedStream | Superseded => Code::Aborted,
            NotSupported => Code::Unimplemented,
            NotAuthenticated => Code::Unauthenticated,
            ReadOnlyToken | PathNotAllowed | HostNotAllowed => Code::PermissionDenied,
            Overloaded | DiskFull | TooManyJobs => Code::ResourceExhausted,
            NotReady | ShuttingDown | ServerUnreachable | RemoteUnreachable => Code::Unavailable,
            DeadlineExceeded => Code::DeadlineExceeded,
            FileNotFound | RemoteNotFound | JobNotFound | ObjectNotFound | UploadNotFound => {
                Code::NotFound
            }
            DataDamaged => Code::DataLoss,
            JobIdTaken => Code::AlreadyExists,
            SystemError | FormatTooNew | InUse | RemoteLoginRefused | RemoteTls | RemoteError
            | JobState | PreconditionFailed | BadTable => Code::FailedPrecondition,
        }
    }
}

/// Says what was being done when a local I/O call failed.
pub trait IoContext<T> {
    /// `doing` completes "cannot ...", as in `open keys.txt`.
    fn doing<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T, Fault>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn doing<D: Display>(self, doing: impl FnOnce() -> D) -> Result<T, Fault> {
        self.map_err(|error| Fault::io(doing(), &error))
    }
}

impl From<Fault> for Status {
    fn from(fault: Fault) -> Self {
        let info =
            ErrorDetails::with_error_info(fault.reason.as_str_name(), DOMAIN, HashMap::new());
        Status::with_error_details(fault.code(), shorten(&fault.message), info)
    }
}

impl From<Status> for Fault {
    fn from(status: Status) -> Self {
        let ours = status
            .get_details_error_info()
            .filter(|info| info.domain == DOMAIN)
            .and_then(|info| Reason::from_str_name(&info.reason));
        if let Some(reason) = ours {
            return Self::new(reason, status.message());
        }
        // What is left comes from a proxy, or from the transport itself.
        if status.source().is_some()
            || matches!(
                status.code(),
                Code::Unavailable | Code::Unknown | Code::Cancelled
            )
        {
            let cause = status.source().map_or(status.message().into(), root_cause);
            let message = format!("the connection to the Haulyard server failed: {cause}");
            return Self::new(Reason::ServerUnreachable, message);
        }
        let reason = match status.code() {
            Code::InvalidArgument => Reason::BadRequest,
            Code::OutOfRange => Reason::LimitExceeded,
            Code::ResourceExhausted => Reason::Overloaded,
            Code::DeadlineExceeded => Reason::DeadlineExceeded,
            Code::Unauthenticated | Code::PermissionDenied => Reason::NotAuthenticated,
            Code::Unimplemented | Code::NotFound => Reason::NotSupported,
            _ => Reason::Internal,
        };
        Self::new(
            reason,
            format!("{} ({:?})", status.message(), status.code()),
        )
    }
}

/// The innermost cause, which is the one that means something to a person.
pub fn root_cause(mut error: &(dyn Error + 'static)) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}

/// Cuts from the middle, where users' text is: the cause comes before it and the remedy after.
fn shorten(message: &str) -> String {
    if message.len() <= LONGEST_MESSAGE {
        return message.to_owned();
    }
    let head = message.floor_char_boundary(LONGEST_MESSAGE / 2);
    let tail = message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 2);
    format!("{}[...]{}", &message[..head], &message[tail..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::DESCRIPTORS;

    #[test]
    fn every_reason_survives_the_wire_with_the_code_that_its_comment_names() {
        let source = include_str!("../../proto/haulyard/common/v1/error.proto");
        let lines: Vec<_> = source.lines().map(str::trim).collect();
        let reasons = DESCRIPTORS
            .get_enum_by_name("haulyard.common.v1.ErrorReason")
            .unwrap();
        for value in reasons.values().filter(|value| value.number() != 0) {
            let fault = Fault::new(Reason::try_from(value.number()).unwrap(), "福建 100%");
            let declared = format!("{} =", value.name());
            let line = lines.iter().position(|l| l.starts_with(&declared)).unwrap();
            let code = format!("// {:?}.", fault.code()).to_uppercase();
            assert!(
                lines[line - 1].replace('_', "").starts_with(&code),
                "{declared}"
            );
            assert_eq!(Fault::from(Status::from(fault.clone())), fault);
        }
    }

    #[test]
    fn long_message_keeps_its_cause_and_its_remedy() {
        let fault = Fault::bad_request(format!("the key {} is too long", "键".repeat(9000)));
        let status = Status::from(fault);
        assert!(status.message().len() < 900);
        assert!(status.message().starts_with("the key 键"));
        assert!(status.message().ends_with("键 is too long"));
    }
}

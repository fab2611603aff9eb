//! Why work on a connection stopped. After any of these the connection is dropped, since its next
//! reply may belong to an earlier command.

use crate::base::{Fault, Reason};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The connection broke or went silent.
    #[error("{0}")]
    Lost(String),
    /// The host has no connection or data port to spare.
    #[error("{0}")]
    Crowded(String),
    /// The host answered outside its protocol.
    #[error("{0}")]
    Garbled(String),
    #[error(transparent)]
    Fault(#[from] Fault),
    #[error("the job was stopped")]
    Stopped,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Lost(why) | Error::Crowded(why) => Self::new(Reason::RemoteUnreachable, why),
            Error::Garbled(why) => Self::new(Reason::RemoteError, why),
            Error::Fault(fault) => fault,
            Error::Stopped => Self::shutting_down(),
        }
    }
}

/// The host's "no" to one request. The connection stays usable.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(pub String);

pub type Answer<T> = Result<T, Refusal>;

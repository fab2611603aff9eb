//! Why a file could not be understood, before it is known which file that was.

use std::fmt::Display;

use crate::base::{Fault, Reason};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("{0}")]
    File(String),
    #[error("line {0} {1}")]
    Line(u64, String),
}

impl Unreadable {
    pub fn file(cause: impl Display) -> Self {
        Self::File(cause.to_string())
    }

    /// `cause` follows "line 7", as in `has no address`.
    pub fn line(line: u64, cause: impl Display) -> Self {
        Self::Line(line, cause.to_string())
    }
}

pub fn bad_table(name: impl Display, cause: impl Display) -> Fault {
    let message = format!("cannot load the IP table {name}: {cause}");
    Fault::new(Reason::BadTable, message)
}

pub fn bad_input(name: impl Display, cause: impl Display) -> Fault {
    Fault::new(Reason::BadInput, format!("cannot enrich {name}: {cause}"))
}

/// A user's text, quoted and cut to a length that suits a message.
pub fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("{:?}...", &text[..cut]),
        None => format!("{text:?}"),
    }
}

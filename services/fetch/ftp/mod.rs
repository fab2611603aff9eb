//! All that is particular to FTP. The rest of Fetch sees a [`Host`], and [`Session`]s on it.

mod control;
mod data;
mod dialect;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod host;
mod inspect;
mod lines;
mod listing;
mod secured;
mod session;

pub use data::Data;
pub use host::{Host, SCHEMES, Source};
pub use inspect::{Found, Glance};
pub use lines::{Entry, Kind};
pub use listing::{ListCommand, Listed, Sink};
pub use session::Session;

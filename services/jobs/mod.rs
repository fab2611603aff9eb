//! Durable background jobs, for Fetch and KvSweep.
//!
//! A job is a directory, locked by whoever runs it. There is no shared database, so any number of
//! commands and servers can use one data directory. A service supplies the [`Work`]; [`Jobs`] does
//! the rest.

mod directory;
mod expiry;
mod grpc;
mod id;
mod registry;
mod runner;
mod upkeep;
mod watch;
mod work;

pub use directory::Draft;
pub(crate) use grpc::job_methods;
pub use id::JobId;
pub use registry::{Jobs, NewJob, Page};
pub use work::{Attempt, Outcome, Run, Snapshot, Work};

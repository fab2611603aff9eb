//! Haulyard: four gRPC services for the heavy work at the start of a data pipeline.
//!
//! [`client`] calls them, and [`suite`] hosts them. Imports run one way:
//! `suite -> a service -> jobs, server, client -> base, proto`. No service imports another.

pub mod base;
pub mod chunkstore;
#[path = "../clients/rust/mod.rs"]
pub mod client;
pub mod fetch;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
pub mod iplocate;
pub mod jobs;
pub mod kvsweep;
pub mod proto;
pub mod server;
pub mod suite;

//! The Rust client. A [`Connection`] gives the generated client of each service, and each module
//! here adds what is tedious to do with that alone. Every error is a [`Fault`].

pub mod chunkstore;
mod connection;
pub mod fetch;
pub mod iplocate;
pub mod jobs;
pub mod kvsweep;
mod resend;
mod retry;

pub use connection::{Connection, Credentials};

pub use crate::base::{Fault, Reason, Secret, channel::Address};

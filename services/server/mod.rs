//! The server that every service runs in. It knows no service.
//!
//! A connection passes `listen`, then each of its calls passes `front` (credentials, limits, the
//! deadline, panics, metrics) and `router`. A command that hosts a service uses the router alone.

mod budget;
mod call;
mod config;
mod context;
mod credentials;
mod front;
mod health;
mod inflate;
mod intake;
mod lifecycle;
mod listen;
mod methods;
mod metrics;
mod reflection;
mod router;
mod traces;

use std::time::Duration;

pub use config::{Config, DEFAULT_ADDRESS, Shared};
pub use context::{Context, Role};
pub use credentials::read_tokens;
pub use health::{Health, LIVENESS};
pub use lifecycle::{Server, transport};
pub use metrics::Metrics;
pub use router::Router;

/// A reply stream. It should do its work when polled, so that a panic or a deadline reaches the
/// caller and stops the work.
pub type Replies<T> = futures::stream::BoxStream<'static, Result<T, tonic::Status>>;

/// A stream with nothing to say sends something this often, so that no proxy takes it for dead.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

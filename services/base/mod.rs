//! Small pieces that more than one service needs. Nothing here knows a service.

pub mod backoff;
pub mod blocking;
pub mod channel;
pub mod chore;
pub mod dial;
pub mod durable;
pub mod fault;
pub mod format;
pub mod frame;
pub mod hosts;
pub mod lock;
pub mod pace;
pub mod remote;
pub mod roots;
pub mod s3;
pub mod secret;
pub mod small;
pub mod streams;
pub mod text;
pub mod tls;

pub use blocking::{blocking, joined};
pub use fault::{Fault, IoContext, Reason};
pub use secret::Secret;

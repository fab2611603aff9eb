//! Real Redis servers.

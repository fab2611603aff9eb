//! Conveniences for the kvsweep service.

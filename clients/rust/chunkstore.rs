//! Conveniences for the chunkstore service.

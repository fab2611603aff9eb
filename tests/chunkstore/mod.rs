//! Tests of chunkstore.

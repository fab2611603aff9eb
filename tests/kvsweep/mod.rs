//! Tests of kvsweep.

//! Tests of iplocate.

//! Benchmarks of fetch.

use crate::report::Report;

pub fn run(_report: &mut Report) {}

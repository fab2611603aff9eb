//! Benchmarks of server.

use crate::report::Report;

pub fn run(_report: &mut Report) {}

//! IpLocate beside the maxminddb crate, an ip2region searcher, a binary search and DuckDB, all on
//! the same real table. Every answer that is timed is also checked.

mod calls;
mod commands;
mod data;
mod lookups;
mod mmdb;

use std::time::Instant;

use crate::report::Report;

pub fn run(report: &mut Report) {
    // One thread, which leaves the other core to the server.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    if report.wants("ipv4") {
        runtime.block_on(lookups::speed(report, 4, 12.0));
    }
    if report.wants("ipv6") {
        runtime.block_on(lookups::speed(report, 6, 8.0));
    }
    if report.wants("enrich") {
        commands::enrich(report, false);
    }
    if report.wants("enrich-wide") {
        commands::enrich(report, true);
    }
    if report.wants("grpc") {
        runtime.block_on(calls::run(report));
    }
    if report.wants("cold") {
        commands::cold(report);
    }
    if report.wants("exact") {
        runtime.block_on(lookups::exact(report));
    }
    if report.wants_extra("scale") {
        commands::scale(report);
    }
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

//! Every feature through the command, `--server` and raw gRPC, on a tiny input, a usual one and ten
//! times that. The inputs are unlike those of the other benchmarks, and every output is checked.

mod chunkstore;
mod fetch;
mod iplocate;
mod kvsweep;
mod rig;
mod timings;

use rig::{Rig, Scale};
use timings::Timings;

use crate::report::Report;

pub fn run(report: &mut Report) {
    let workloads: [(_, fn(&mut Rig)); _] = [
        ("tree", fetch::tree),
        ("object", chunkstore::object),
        ("objects", chunkstore::objects),
        ("types", kvsweep::mixed_types),
        ("values", kvsweep::large_values),
        ("jobs", kvsweep::jobs),
        ("addresses", iplocate::addresses),
        ("table", iplocate::table),
    ];
    for (name, workload) in workloads {
        if report.wants(name) {
            let mut timings = Timings::default();
            for scale in Scale::ALL {
                workload(&mut Rig::new(scale, &mut timings));
            }
            timings.print(report);
        }
    }
}

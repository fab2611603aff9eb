//! Times Haulyard beside its peers. `benches/run SERVICE [ROW...]` installs them and runs this.

mod chunkstore;
mod fetch;
mod interfaces;
mod iplocate;
mod kvsweep;
mod report;
mod server;
mod stores;
#[path = "../tests/support/mod.rs"]
mod support;

use report::Report;

fn main() {
    let mut words = std::env::args().skip(1).filter(|word| word != "--bench");
    let service = words.next().unwrap_or_default();
    let mut report = Report::new(words.collect());
    match service.as_str() {
        "fetch" => fetch::run(&mut report),
        "chunkstore" => {
            chunkstore::run(&mut report);
            stores::run(&mut report);
        }
        "kvsweep" => kvsweep::run(&mut report),
        "iplocate" => iplocate::run(&mut report),
        "server" => server::run(&mut report),
        "interfaces" => interfaces::run(&mut report),
        _ => return eprintln!("benches/run installs the peers and runs these benchmarks"),
    }
    report.finish();
}

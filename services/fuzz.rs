//! The targets that `fuzz/` runs. Each takes any bytes, and must not panic, hang or allocate without
//! bound. Tests compile them too, and run them on their seeds.

pub use crate::{
    chunkstore::fuzz::{chunk_files, thrift},
    fetch::fuzz::{fetch_files, ftp},
    iplocate::fuzz::{address, ip_files, snapshot},
    kvsweep::fuzz::sweep_files,
};

/// Among the seeds is each input that once broke a target.
#[test]
fn every_target_takes_its_seeds() {
    let seeds = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz/seeds");
    for (name, target) in [
        ("address", address as fn(&[u8])),
        ("chunk_files", chunk_files),
        ("fetch_files", fetch_files),
        ("ftp", ftp),
        ("ip_files", ip_files),
        ("snapshot", snapshot),
        ("sweep_files", sweep_files),
        ("thrift", thrift),
    ] {
        for seed in seeds.join(name).read_dir().unwrap() {
            let path = seed.unwrap().path();
            println!("{}", path.display());
            target(&std::fs::read(path).unwrap());
        }
    }
}

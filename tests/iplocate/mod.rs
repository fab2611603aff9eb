//! IpLocate, through its command and its gRPC service.

mod api;
mod enrich;
mod locate;
mod public_data;
mod reload;
mod tables;

use crate::support::{Ran, RunExt, Sandbox};

const IP_CSV: &str = "\
29990,16777472,16778239,福建省,福州市,电信,1.0.1.0,1.0.3.255
29991,16779264,16781311,广东省,其他,电信,1.0.8.0,1.0.15.255
29992,2076843520,2076843775,北京,海淀区,联通,123.202.30.0,123.202.30.255
";

/// Runs `haulyard ip`, with arguments that are separated by spaces.
fn ip(sandbox: &Sandbox, args: &str) -> Ran {
    sandbox.haulyard(["ip"]).args(args.split(' ')).run()
}

/// A sandbox that holds `IP.csv`.
fn with_table() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("IP.csv", IP_CSV);
    sandbox
}

/// What `ip locate` printed after each address, with bars between the names.
fn answers(ran: &Ran) -> Vec<String> {
    let answer = |line: &str| line.split_once('\t').unwrap().1.replace('\t', "|");
    ran.text().lines().map(answer).collect()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn gbk(text: &str) -> Vec<u8> {
    encoding_rs::GBK.encode(text).0.into_owned()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut gzip, text.as_bytes()).unwrap();
    gzip.finish().unwrap()
}

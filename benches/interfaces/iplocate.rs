//! IpLocate, on IPv4 and IPv6 addresses mixed in quoted CSV and JSON Lines, and on a user's own table.

use std::{
    fmt::Write,
    fs,
    net::{Ipv4Addr, Ipv6Addr},
};

use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::{
        Connection,
        iplocate::{Addresses, export, locate_packed},
    },
    iplocate::{Config, Table},
    proto::iplocate::v1::{BatchLocateRequest, ReloadRequest},
};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use serde::Deserialize;

use super::rig::{Output, Rig};

#[derive(Deserialize)]
struct Located {
    ip: String,
    country: Option<String>,
}

/// A third are IPv6, in blocks that carriers use.
fn mixed_addresses(count: usize) -> Vec<String> {
    let mut random = SmallRng::seed_from_u64(10);
    let address = |n| match n % 3 {
        0 => {
            let block = [0x240e, 0x2408, 0x2409, 0x2600, 0x2a02][random.random_range(0..5)];
            Ipv6Addr::from_bits(block << 112 | random.random::<u128>() >> 16).to_string()
        }
        _ => Ipv4Addr::from_bits(random.random()).to_string(),
    };
    (0..count).map(address).collect()
}

pub fn addresses(rig: &mut Rig) {
    let (home, addresses) = (rig.home.clone(), mixed_addresses(rig.size(10, 300_000)));
    let table = rig.call(async |_| Table::load(&Config::default()).await.unwrap());
    let mut ids = vec![0; addresses.len()];
    table.locate_text(addresses.iter().map(String::as_bytes), &mut ids);
    let check = |rows: Vec<Located>, count: usize| {
        assert_eq!(rows.len(), count);
        for ((row, address), id) in rows.iter().zip(&addresses).zip(&ids) {
            let country = row.country.as_deref().filter(|name| !name.is_empty());
            assert_eq!(
                (&row.ip, country),
                (address, table.location(*id).map(|names| names[0]))
            );
        }
    };
    let (mut csv, mut json) = ("\"n\",\"agent\",\"ip\"\r\n".to_owned(), String::new());
    for (n, ip) in addresses.iter().enumerate() {
        let agent = "Mozilla/5.0 (KHTML, like Gecko)";
        writeln!(csv, "\"{n}\",\"{agent} \"\"beta\"\"\",\"{ip}\"\r").unwrap();
        writeln!(
            json,
            r#"{{"n":{n},"agent":{{"name":"{agent} \"beta\""}},"ip":"{ip}"}}"#
        )
        .unwrap();
    }
    home.write("in.csv", csv);
    home.write(
        "in.jsonl.zst",
        zstd::encode_all(json.as_bytes(), 0).unwrap(),
    );

    rig.each_way("", |rig| {
        let packed = async |connection| packed(connection, &addresses).await;
        rig.size(10, 300_000);
        match rig.time(
            "Enrich quoted CSV: rows",
            "ip enrich in.csv --out out.csv",
            packed,
        ) {
            Output::Printed(_) => {
                let rows = csv::Reader::from_path(home.path("out.csv"))
                    .unwrap()
                    .into_deserialize();
                check(rows.map(Result::unwrap).collect(), addresses.len());
                fs::remove_file(home.path("out.csv")).unwrap();
            }
            Output::Returned(answered) => assert!(answered == ids),
        }
        let arguments = "ip enrich in.jsonl.zst --out out.jsonl.gz";
        match rig.time("Enrich JSON Lines, zstd to gzip", arguments, packed) {
            Output::Printed(_) => {
                let packed = fs::File::open(home.path("out.jsonl.gz")).unwrap();
                let lines = std::io::read_to_string(flate2::read::MultiGzDecoder::new(packed));
                check(from_lines(lines.unwrap().as_bytes()), addresses.len());
                fs::remove_file(home.path("out.jsonl.gz")).unwrap();
            }
            Output::Returned(answered) => assert!(answered == ids),
        }
        let few = &addresses[..rig.size(1, 100)];
        let arguments = format!("ip locate --json {}", few.join(" "));
        match rig.time("Locate addresses", &arguments, async |to| {
            batch(to, few).await
        }) {
            Output::Printed(lines) => check(from_lines(&lines), few.len()),
            Output::Returned(rows) => check(rows, few.len()),
        }
    });
}

pub fn table(rig: &mut Rig) {
    let (home, rows) = (rig.home.clone(), rig.size(10, 200_000));
    let mut text = "Network;Country;Province;City;IDC\n".to_owned();
    for n in (0..rows).map(|n| n * 7919 % rows) {
        let network = match n % 2 {
            0 => format!("{}/24", Ipv4Addr::from_bits((n as u32 + 0x1_0000) << 8)),
            _ => format!(
                "{}/48",
                Ipv6Addr::from_bits((n as u128 + (0x2400 << 32)) << 80)
            ),
        };
        let (province, city, idc) = (n % 31, n % 3001, n % 7);
        writeln!(
            text,
            "{network};CN;\"省 {province}\";\"市 {city}\";idc{idc}"
        )
        .unwrap();
    }
    home.write("table.csv", text);
    let load = async |name| {
        let ip_table = vec![home.path(name)];
        Table::load(&Config {
            ip_table,
            ..Config::default()
        })
        .await
        .unwrap()
    };
    let version = rig.call(async |_| load("table.csv").await.version());

    rig.each_way("--ip-table table.csv", |rig| {
        let (reading, table) = match rig.is_hosted() {
            true => ("check", "--ip-table table.csv"),
            false => ("reload", ""),
        };
        let arguments = format!("ip {reading} --json {table}");
        let said = match rig.time("Read a shuffled table: rows", &arguments, reload) {
            Output::Printed(report) => String::from_utf8(report).unwrap(),
            Output::Returned(version) => version,
        };
        assert!(said.contains(&version), "{said}");
        let exporting = async |connection| export(&connection, "").await.unwrap();
        let output = rig.time("Export it", &format!("ip export {table}"), exporting);
        let (Output::Printed(snapshot) | Output::Returned(snapshot)) = output;
        home.write("snapshot", snapshot);
        assert_eq!(
            rig.call(async |_| load("snapshot").await.version()),
            version
        );
    });
}

fn from_lines(lines: &[u8]) -> Vec<Located> {
    let rows = serde_json::Deserializer::from_slice(lines).into_iter();
    rows.map(Result::unwrap).collect()
}

async fn packed(connection: Connection, addresses: &[String]) -> Vec<u32> {
    let batch = |batch: &[String]| Addresses::Lines(batch.join("\n").into());
    let batches: Vec<_> = addresses.chunks(1 << 15).map(batch).collect();
    let answers = locate_packed(&connection, stream::iter(batches));
    let ids = answers.map_ok(|answers| answers.ids().collect::<Vec<_>>());
    ids.map(Result::unwrap).concat().await
}

async fn batch(connection: Connection, addresses: &[String]) -> Vec<Located> {
    let ips = addresses.to_vec();
    let reply = connection
        .iplocate()
        .batch_locate(BatchLocateRequest { ips })
        .await;
    let results = reply.unwrap().into_inner().results.into_iter();
    let rows = results.map(|result| Located {
        ip: result.ip,
        country: Some(result.country),
    });
    rows.collect()
}

async fn reload(connection: Connection) -> String {
    let reply = connection.iplocate().reload(ReloadRequest::default()).await;
    reply.unwrap().into_inner().table.unwrap().version
}

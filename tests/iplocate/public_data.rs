//! Real tables with known answers, from the folder that `HAULYARD_PUBLIC_DATA` names: ip2region's
//! sources and xdb files packed with xz, and under `mmdb/` MaxMind's test databases and their JSON.

use std::{collections::HashSet, fs, net::IpAddr, path::PathBuf};

use haulyard::iplocate::{Config, Table};
use ipnet::IpNet;
use serde_json::Value;

use crate::support::{RunExt, Sandbox, tool};

fn path(name: &str) -> PathBuf {
    let folder = std::env::var_os("HAULYARD_PUBLIC_DATA");
    PathBuf::from(folder.expect("HAULYARD_PUBLIC_DATA is set")).join(name)
}

fn unpacked(name: &str) -> Vec<u8> {
    let packed = path(&format!("{name}.xz"));
    tool("xz").arg("-dc").arg(packed).run().ok().stdout
}

async fn load(table: PathBuf, language: Option<&str>) -> Table {
    let config = Config {
        ip_table: vec![table],
        language: language.map(String::from),
        ..Config::default()
    };
    Table::load(&config).await.unwrap()
}

fn locate(table: &Table, address: IpAddr) -> Option<[&str; 4]> {
    let mut id = [0];
    match address {
        IpAddr::V4(address) => table.locate_ipv4(&[address.octets()], &mut id),
        IpAddr::V6(address) => table.locate_ipv6(&[address.octets()], &mut id),
    }
    table.location(id[0])
}

/// The cleaning rules, as far as these tables need them.
fn cleaned(names: [&str; 4]) -> [&str; 4] {
    let [country, province, city, idc] = names.map(|name| match name.trim() {
        "" | "0" => "other",
        name => name,
    });
    let stem = province.trim_end_matches('市');
    let municipality = "北京 上海 天津 重庆 Beijing Shanghai Tianjin Chongqing"
        .split(' ')
        .any(|m| m == stem);
    match municipality && city.trim_end_matches('市') != stem {
        true => [country, province, province, idc],
        false if province.contains(',') || city.contains(',') => [country, "other", "other", idc],
        false => [country, province, city, idc],
    }
}

async fn text_and_xdb_agree(text: &str, xdb: &str) {
    let (sandbox, source) = (Sandbox::new(), unpacked(text));
    let text = load(sandbox.write(text, &source), None).await;
    let xdb = load(sandbox.write(xdb, unpacked(xdb)), None).await;
    // The version is a hash of every range and name.
    assert_eq!(text.version(), xdb.version());
    for line in str::from_utf8(&source).unwrap().lines().step_by(23) {
        let cells: Vec<_> = line.split('|').collect();
        let expected = cleaned(cells[2..].try_into().unwrap());
        for end in &cells[..2] {
            assert_eq!(locate(&xdb, end.parse().unwrap()), Some(expected), "{line}");
        }
    }
}

#[tokio::test]
#[ignore = "needs HAULYARD_PUBLIC_DATA"]
async fn ip2region_text_and_xdb_agree_for_ipv4() {
    text_and_xdb_agree("ipv4_source.txt", "ip2region_v4.xdb").await;
}

#[tokio::test]
#[ignore = "needs HAULYARD_PUBLIC_DATA"]
async fn ip2region_text_and_xdb_agree_for_ipv6() {
    text_and_xdb_agree("ipv6_source.txt", "ip2region_v6.xdb").await;
}

#[tokio::test]
#[ignore = "needs HAULYARD_PUBLIC_DATA"]
async fn older_xdb_is_known_by_its_area_field() {
    let sandbox = Sandbox::new();
    let table = load(sandbox.write("xdb", unpacked("ip2region_v2.xdb")), None).await;
    let found = locate(&table, [1, 0, 1, 1].into());
    assert_eq!(found, Some(["中国", "福建省", "福州市", "电信"]));
}

#[tokio::test]
async fn built_in_table_spells_each_chinese_province_one_way_and_has_no_line_types() {
    let table = Table::load(&Config::default()).await.unwrap();
    let locations = || table.ids().map(|id| table.location(id).unwrap());
    let chinese = locations().filter(|[country, ..]| country.starts_with("中国"));
    let provinces: HashSet<_> = chinese
        .map(|[country, province, ..]| (country, province))
        .collect();
    assert_eq!(provinces.len(), 34 + 1, "the 34, and other: {provinces:?}");
    assert!(
        locations()
            .all(|[.., idc]| !["专线用户", "数据中心", "移动网络", "家庭宽带"].contains(&idc))
    );
}

fn place<'a>(record: &'a Value, language: &str) -> [&'a str; 4] {
    let first = |paths: &[&str]| paths.iter().find_map(|path| record.pointer(path)?.as_str());
    let name = |at| first(&[&format!("{at}/names/{language}"), &format!("{at}/names/en")]);
    let idc = first(&[
        "/isp",
        "/traits/isp",
        "/autonomous_system_organization",
        "/traits/autonomous_system_organization",
    ]);
    let names = [
        name("/country"),
        name("/subdivisions/0"),
        name("/city"),
        idc,
    ];
    cleaned(names.map(Option::unwrap_or_default))
}

/// The sources write IPv4 networks both plainly and inside `::/96`.
fn as_ipv6(network: &str) -> IpNet {
    match network.parse().unwrap() {
        IpNet::V4(v4) => format!("::{}/{}", v4.addr(), v4.prefix_len() + 96)
            .parse()
            .unwrap(),
        network => network,
    }
}

#[tokio::test]
#[ignore = "needs HAULYARD_PUBLIC_DATA"]
async fn each_maxmind_database_gives_what_its_json_source_says() {
    for (name, language) in [
        ("GeoIP2-City", None),
        ("GeoIP2-City", Some("zh")),
        ("GeoIP2-Enterprise", None),
        ("GeoIP2-ISP", None),
        ("GeoLite2-ASN", None),
        ("GeoLite2-City", None),
    ] {
        let file = |extension| path(&format!("mmdb/{name}-Test.{extension}"));
        let table = load(file("mmdb"), language).await;
        let source: Vec<Value> = serde_json::from_slice(&fs::read(file("json")).unwrap()).unwrap();
        let records = source.iter().flat_map(|entry| entry.as_object().unwrap());
        let records: Vec<_> = records
            .map(|(network, record)| (as_ipv6(network), record))
            .collect();
        assert!(records.len() > 10);
        for address in records
            .iter()
            .flat_map(|(network, _)| [network.network(), network.broadcast()])
        {
            // A later entry replaces an earlier one.
            let (_, record) = records
                .iter()
                .rfind(|(network, _)| network.contains(&address))
                .unwrap();
            let expected = Some(place(record, language.map_or("en", |_| "zh-CN")));
            assert_eq!(locate(&table, address), expected, "{name} {address}");
            if let IpAddr::V6(address) = address
                && let Some(ipv4) = address.to_ipv4()
            {
                assert_eq!(locate(&table, ipv4.into()), expected, "{name} {ipv4}");
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs HAULYARD_PUBLIC_DATA"]
async fn maxmind_databases_hold_the_addresses_that_their_own_reader_finds() {
    let files = fs::read_dir(path("mmdb"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> = files
        .filter(|file| file.extension().unwrap() == "mmdb")
        .collect();
    assert_eq!(files.len(), 14);
    for file in files {
        let reader = maxminddb::Reader::open_readfile(&file).unwrap();
        let table = load(file.clone(), None).await;
        let everything = maxminddb::WithinOptions::default()
            .include_aliased_networks()
            .include_networks_without_data();
        for found in reader.networks(everything).unwrap().map(Result::unwrap) {
            let network = found.network().unwrap();
            for address in [network.network(), network.broadcast()] {
                let expected = reader.lookup(address.to_canonical()).unwrap().has_data();
                assert_eq!(
                    locate(&table, address).is_some(),
                    expected,
                    "{file:?} {address}"
                );
            }
        }
    }
}

//! IpLocate's snapshot.

use super::{assert_newer_is_refused, haulyard, samples};
use crate::support::{RunExt, Sandbox};

const FILE: &str = "data/table.snapshot";
const TABLE: &str = "start,end,country,province,city,idc
1.0.1.0,1.0.3.255,中国,福建省,福州市,电信
1.0.4.128,1.0.4.128,Australia,,,
255.255.255.0,255.255.255.255,Reserved,,,
2001:db8::,2001:db8::1:0,中国,北京市,,联通
";
/// Both ends of each range, and the addresses beside them.
const ANSWERS: &str = "1.0.0.255\t\t\t\t
1.0.1.0\t中国\t福建省\t福州市\t电信
1.0.3.255\t中国\t福建省\t福州市\t电信
1.0.4.0\t\t\t\t
1.0.4.127\t\t\t\t
1.0.4.128\tAustralia\t?\t?\t?
1.0.4.129\t\t\t\t
255.255.254.255\t\t\t\t
255.255.255.0\tReserved\t?\t?\t?
255.255.255.255\tReserved\t?\t?\t?
2001:db7:ffff:ffff:ffff:ffff:ffff:ffff\t\t\t\t
2001:db8::\t中国\t北京市\t北京市\t联通
2001:db8::1:0\t中国\t北京市\t北京市\t联通
2001:db8::1:1\t\t\t\t
";

fn write(home: &Sandbox) {
    home.write("table.csv", TABLE);
    let mut export = haulyard(home, "ip export --ip-table table.csv --other-label ?");
    home.write(FILE, export.run().ok().stdout);
}

#[test]
fn snapshot_gives_every_answer_and_a_newer_one_is_refused() {
    let addresses = ANSWERS.lines().map(|line| line.split('\t').next().unwrap());
    let addresses = Vec::from_iter(addresses).join("\n");
    for home in samples("snapshot", write) {
        let ip = |words| haulyard(&home, &format!("ip {words} --ip-table {FILE}"));
        let enriched = ip("enrich").run_with_input(addresses.as_bytes()).ok();
        assert_eq!(enriched.text(), ANSWERS);
        let source = &ip("check --json").run().ok().json()[0]["table"]["sources"][0];
        assert_eq!(source["description"], "table.csv");
        assert_eq!([&source["ipv4_rows"], &source["ipv6_rows"]], [3, 1]);
        assert_newer_is_refused(&home.path(FILE), b"HYIPSNAP", &mut [ip("check")]);
    }
}

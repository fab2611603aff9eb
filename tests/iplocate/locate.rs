//! `ip locate`, `ip check` and `ip export`.

use serde_json::json;

use super::{answers, ip, with_table};
use crate::support::{RunExt, Sandbox};

#[test]
fn built_in_table_answers_with_no_set_up_and_says_what_it_is() {
    let sandbox = Sandbox::new();
    let ran = ip(&sandbox, "locate 1.0.1.1").ok();
    assert_eq!(ran.text(), "1.0.1.1\t中国\t福建省\t福州市\t电信\n");
    assert!(ran.stderr.contains("ip2region, IPv4 data of 2025-09-06"));
    assert_eq!(
        ip(&sandbox, "locate --json 1.0.1.1").ok().text().trim(),
        r#"{"ip":"1.0.1.1","status":"found","country":"中国","province":"福建省","city":"福州市","idc":"电信"}"#
    );
    let ran = ip(&sandbox, "locate --other-label 未知 1.0.0.1 2409:8000::1").ok();
    assert_eq!(
        answers(&ran),
        ["澳大利亚|未知|未知|未知", "中国|北京市|北京市|移动"]
    );
}

#[test]
fn both_ends_of_the_first_and_last_row_are_found_and_their_neighbours_are_not() {
    let sandbox = with_table();
    let (first, last) = ("other|福建省|福州市|电信", "other|北京|北京|联通");
    let ran = ip(
        &sandbox,
        "locate --ip-table IP.csv 1.0.0.255 1.0.1.0 1.0.3.255 1.0.4.0",
    );
    assert_eq!(answers(&ran.ok()), ["not_found", first, first, "not_found"]);
    let addresses =
        "123.202.29.255 123.202.30.0 123.202.30.255 123.202.31.0 ::ffff:123.202.30.78 ::1";
    let ran = ip(&sandbox, &format!("locate --ip-table IP.csv {addresses}")).ok();
    assert_eq!(
        answers(&ran),
        ["not_found", last, last, "not_found", last, "not_found"]
    );
}

#[test]
fn invalid_address_is_answered_in_its_place_and_exits_1() {
    let args = [
        "ip",
        "locate",
        "--ip-table",
        "IP.csv",
        "",
        "1.0.8.1",
        "1.0.0.256",
    ];
    let ran = with_table()
        .haulyard(args)
        .run()
        .fails(1, "is not an IP address");
    assert_eq!(
        answers(&ran),
        ["invalid", "other|广东省|其他|电信", "invalid"]
    );
}

#[test]
fn long_name_comes_back_whole_from_text_and_from_a_snapshot() {
    let (sandbox, name) = (Sandbox::new(), format!("{}x", "长".repeat(47)));
    assert_eq!(name.len(), 142);
    sandbox.write(
        "t.csv",
        format!("network,city,isp\n1.0.0.0/8,{name},{name}\n"),
    );
    ip(&sandbox, "export t.snapshot --ip-table t.csv").ok();
    for table in ["t.csv", "t.snapshot"] {
        let ran = ip(&sandbox, &format!("locate 1.2.3.4 --ip-table {table}")).ok();
        assert_eq!(answers(&ran), [format!("other|other|{name}|{name}")]);
    }
}

#[test]
fn narrower_range_wins_and_both_lines_are_reported() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        "range,city\n1.0.0.0-1.0.0.255,wide\n1.0.0.128-1.0.1.10,narrow\n",
    );
    let ran = ip(
        &sandbox,
        "locate --ip-table t.csv 1.0.0.127 1.0.0.128 1.0.1.10",
    )
    .ok();
    let cities = ["wide", "narrow", "narrow"].map(|city| format!("other|other|{city}|other"));
    assert_eq!(answers(&ran), cities);
    assert!(
        ran.stderr.contains("line 3 overlaps line 2"),
        "{}",
        ran.stderr
    );
    let overlap = "line 3 (1.0.0.128-1.0.1.10) wins over line 2 (1.0.0.0-1.0.0.255)";
    assert!(
        ip(&sandbox, "check --ip-table t.csv")
            .ok()
            .text()
            .contains(overlap)
    );
}

#[test]
fn check_counts_the_rows_that_each_rule_changed() {
    let sandbox = Sandbox::new();
    let places = [
        ",",
        "上海,浦东",
        "上海,",
        "福建省,null",
        "a,\\N",
        "b,-",
        "\"a,b\",c",
        "a,(b)",
    ];
    let row = |(n, place)| format!("{n},{n},{n},{place},电信\n");
    sandbox.write("t.csv", (1..).zip(places).map(row).collect::<String>());
    let cleaning = |options| {
        let report = ip(&sandbox, &format!("check --json --ip-table t.csv{options}")).ok();
        report.json()[0]["table"]["sources"][0]["cleaning"].clone()
    };
    let counts =
        json!({"unknown_place": 1, "municipality": 2, "unknown_city": 3, "bad_character": 1});
    assert_eq!(cleaning(""), counts);
    assert_eq!(cleaning(" --bad-characters ,(")["bad_character"], 2);
}

#[test]
fn two_files_make_one_table_whose_snapshot_has_the_same_version() {
    let sandbox = with_table();
    sandbox.write("v6.txt", "240e::|240e::ffff|中国|上海市|0|电信\n");
    let both = "--ip-table v6.txt --ip-table IP.csv --other-label ?";
    ip(&sandbox, &format!("export s {both}")).ok();
    let [text, snapshot] = [both, "--ip-table s"].map(|table| {
        let ran = ip(&sandbox, &format!("locate 1.0.1.1 240e::1 {table}")).ok();
        assert_eq!(
            answers(&ran),
            ["?|福建省|福州市|电信", "中国|上海市|上海市|电信"]
        );
        ip(&sandbox, &format!("check --json {table}")).ok().json()[0]["table"]["version"].clone()
    });
    assert_eq!(text, snapshot);
    ip(&sandbox, "check --ip-table s --ip-table IP.csv").fails(1, "s has IPv4 rows too");
}

#[test]
fn mistakes_in_usage_get_one_sentence() {
    let sandbox = with_table();
    ip(&sandbox, "locate 1.0.1.1 --ip-table gone.csv").fails(1, "cannot open gone.csv");
    ip(&sandbox, "enrich gone.csv").fails(1, "cannot open gone.csv");
    ip(&sandbox, "check --columns start,end,city").fails(2, "needs --ip-table");
    ip(&sandbox, "check --ip-table IP.csv --columns start,end,zip").fails(2, "\"zip\" is not");
    let server = sandbox.serve(["iplocate"]);
    let both = format!("check --ip-table IP.csv --server {}", server.address);
    ip(&sandbox, &both).fails(2, "--ip-table");
    sandbox.write("cut.mmdb", [0, 0, 1, 0x80]);
    ip(&sandbox, "check --ip-table cut.mmdb").fails(1, "it is cut short");
    ip(&sandbox, "reload").fails(2, "--server");
}

//! Tables as people save them: each gives the clean file's answers, or a message with its cause.

use super::{IP_CSV, answers, gbk, gzip, ip, utf16};
use crate::support::{Ran, Sandbox};

fn run(table: impl AsRef<[u8]>, args: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("t", table);
    ip(&sandbox, format!("{} --ip-table t", args.trim()).as_str())
}

/// Equal versions mean equal answers for every address.
#[track_caller]
fn version(table: impl AsRef<[u8]>, options: &str) -> String {
    let report = run(table, &format!("check --json {options}")).ok();
    report.json()[0]["table"]["version"].to_string()
}

fn each_line(change: impl Fn(&str) -> String) -> String {
    IP_CSV.lines().map(|line| change(line) + "\n").collect()
}

#[test]
fn ip_csv_gives_the_same_table_however_it_is_saved() {
    let clean = version(IP_CSV, "");
    let texts = [
        IP_CSV.replace(',', ";"),
        IP_CSV.replace(',', "\t"),
        IP_CSV.replace(',', " , "),
        IP_CSV.replace('\n', "\r\n"),
        IP_CSV.replace('\n', "\r"),
        IP_CSV.replace('\n', "\n\n,,,,,,,\n# a \"comment,\"here\n"),
        IP_CSV.replace('\n', ",,\n"),
        IP_CSV.trim().to_owned(),
        format!("# start,end,province,city,idc\n{IP_CSV}"),
        IP_CSV.replace("29990", "#N/A").replace("29991", "#REF!"),
        format!("\u{feff}{IP_CSV}"),
        format!("2025 IP ranges,,,,,,,\nExported by ops\n\n{IP_CSV}"),
        format!("序号,起始IP数字,结束IP数字,省份,城市,运营商,起始IP,结束IP\n{IP_CSV}"),
        format!("Ranges\nID,START,END,PROVINCE,CITY,IDC,Start IP,End IP\n{IP_CSV}"),
        format!("no,a,b,province,city,isp,c,d\n{IP_CSV}"),
        IP_CSV.lines().rev().collect::<Vec<_>>().join("\n"),
        each_line(|line| format!("\"{}\"", line.replace(',', "\",\""))),
        each_line(|line| line.rsplitn(3, ',').last().unwrap().to_owned()),
    ];
    for text in texts {
        assert_eq!(version(&text, ""), clean, "{text}");
    }
    assert_eq!(version(utf16(&format!("\u{feff}{IP_CSV}")), ""), clean);
    assert_eq!(version(gzip(IP_CSV), ""), clean);
    assert_eq!(version(gbk(IP_CSV), "--encoding gbk"), clean);
}

#[test]
fn other_layouts_give_the_same_table() {
    let clean = version("1.0.1.0|1.0.1.255|中国|福建省|福州市|电信\n", "");
    let header = "network,isp,city,province,country\n";
    for (text, options) in [
        ("1.0.1.0|1.0.1.255|中国|0|福建省|福州市|电信\n", ""),
        ("1.0.1.0|1.0.1.255|中国|福建省|福州市|电信|CN\n", ""),
        ("1.0.1.0|1.0.1.255|中国|福建省|福州市|电信|\n", ""),
        (
            &format!(
                "{header}1.0.1.0/25,电信,福州市,福建省,中国\n{header}1.0.1.128/25,电信,福州市,福建省,中国"
            ),
            "",
        ),
        (
            &format!("# {header}::ffff:1.0.1.0/120,电信,福州市,福建省,中国\n"),
            "",
        ),
        (
            "16777472,16777727,CN,中国,福建省,福州市,电信,x\n",
            "--columns start,end,-,country,province,city,idc",
        ),
        (
            "a,b,c,d,e,f\n7,1.0.1.0/24,中国,福建省,福州市,电信\n",
            "--columns -,network,country,province,city,idc",
        ),
    ] {
        assert_eq!(version(text, options), clean, "{text}");
    }
}

#[test]
fn table_that_cannot_be_trusted_is_refused_with_its_cause() {
    let changed = |from, to| IP_CSV.replace(from, to).into_bytes();
    let cases: [(Vec<u8>, &str); 22] = [
        (vec![], "cannot load the IP table t: it is empty"),
        ("\n# nothing\n".into(), "it has no rows"),
        ("start,end,city\n".into(), "it has no rows"),
        (
            gbk(IP_CSV),
            "line 1 is not UTF-8 text; name the file's encoding, as in --encoding gbk",
        ),
        (utf16("start,end,city\n1,2,a\n"), "--encoding utf-16le"),
        (
            "1;16.777.472;16.778.239;a;b;c;1.0.1.0;1.0.3.255".into(),
            "line 1 has \"16.777.472\"",
        ),
        (
            "ip,end_ip,city\n1.0.0.0,1.0.0.9,a\n".into(),
            "name its columns",
        ),
        (
            "ip,netmask,city\n1.0.0.0,255.0.0.0,a\n".into(),
            "a column for the mask",
        ),
        (b"PK\x03\x04".into(), "save it as CSV"),
        (gzip(IP_CSV)[..60].into(), "cannot read t"),
        (
            changed("16777472", "1.67775E+07"),
            "line 1 has \"1.67775E+07\" where an address",
        ),
        (changed("16777472,16778239", "x,y"), "line 1 has \"x\""),
        (
            changed("其他", "广州,深圳"),
            "line 2 has 9 cells where 8 are expected",
        ),
        (
            changed(",其他", ""),
            "line 2 has 7 cells where 8 are expected",
        ),
        (
            changed("1.0.15.255", "1.0.15.25"),
            "line 2 gives an address twice",
        ),
        (changed("其他", "\"其他"), "line 2 opens a quote"),
        (
            changed("其他", &"x".repeat(5000)),
            "line 2 has a name longer than the limit",
        ),
        (
            format!("no,a,b,city,province,isp,c,d\n{IP_CSV}").into(),
            "line 1 is a header",
        ),
        (
            "from,to,city\n1,2,a\n9,5,b\n".into(),
            "line 3 has a reversed range",
        ),
        (
            "from,to,city\n1,4,a\n\n3,6,b\n".into(),
            "line 2 (0.0.0.1-0.0.0.4) and line 4",
        ),
        (
            "1.0.0.0,1.0.0.255,AU\n".into(),
            "--columns start,end,country",
        ),
        (
            "1.0.0.0|1.0.0.9|英国|0|伦敦|0|BT\n".into(),
            "either of ip2region's layouts",
        ),
    ];
    for (table, cause) in cases {
        run(table, "check").fails(1, cause);
    }
}

#[test]
fn column_that_is_not_understood_is_mentioned() {
    let ran = run("start,end,provnce,city\n1,2,a,b\n", "locate 0.0.0.1").ok();
    assert!(ran.stderr.contains("not used: \"provnce\""));
}

#[test]
fn table_of_many_blocks_loses_no_row_and_counts_its_lines() {
    let row = |n: u32| format!("{},{},\"城市{n}\"\r\n", n * 2, n * 2);
    let table: String = ["start,end,city\r\n".into()]
        .into_iter()
        .chain((0..30_000).map(row))
        .collect();
    let ran = run(&table, "locate 0.0.234.94 0.0.234.93").ok();
    assert_eq!(answers(&ran), ["other|other|城市29999|other", "not_found"]);
    let report = run(&table, "check").ok();
    assert!(report.text().contains("30000 IPv4") && report.text().contains("30000 locations"));
    run(table + "x,1,a", "check").fails(1, "line 30002 has \"x\"");
}

/// A version 3 file with one entry for each region, each holding the /24 at 1.0.N.0.
fn xdb(regions: &[&str]) -> Vec<u8> {
    let (mut file, mut entries) = (vec![0; 256 + (512 << 10)], Vec::new());
    for (region, n) in regions.iter().zip(0..) {
        entries.extend([0, n, 0, 1, 255, n, 0, 1, region.len() as u8, 0]);
        entries.extend((file.len() as u32).to_le_bytes());
        file.extend(region.bytes());
    }
    let (first, last) = (file.len() as u32, (file.len() + entries.len() - 14) as u32);
    let header = [0x1_0003, 0, first, last, 0x4_0004].map(u32::to_le_bytes);
    file[..20].copy_from_slice(header.as_flattened());
    [file, entries].concat()
}

#[test]
fn xdb_is_read_and_its_damage_is_noticed() {
    let mut file = xdb(&["中国|福建省|福州市|电信|CN", "", "日本|0|0|0|JP"]);
    let ran = run(&file, "locate 1.0.0.255 1.0.1.0 1.0.2.0").ok();
    assert_eq!(
        answers(&ran),
        [
            "中国|福建省|福州市|电信",
            "not_found",
            "日本|other|other|other"
        ]
    );
    let length = file.len();
    run(&file[..length - 14], "check").fails(1, "cut short or damaged");
    file[length - 14..].fill(0);
    run(&file, "check").fails(1, "cut short or damaged");
}

#[test]
fn network_with_its_mask_in_another_column_is_refused() {
    let sandbox = crate::support::Sandbox::new();
    for header in [
        "network,prefix,province,city,isp",
        "IP地址,掩码位数,省份,城市,运营商",
    ] {
        sandbox.write(
            "t.csv",
            format!("{header}\n1.0.1.0,24,福建省,福州市,电信\n"),
        );
        ip(&sandbox, "locate 1.0.1.1 --ip-table t.csv").fails(1, "column for the mask");
    }
}

#[test]
fn output_never_replaces_the_table() {
    let sandbox = super::with_table();
    ip(&sandbox, "export ./IP.csv --ip-table IP.csv").fails(2, "is also an input");
    ip(&sandbox, "enrich --out IP.csv --ip-table IP.csv").fails(2, "is also an input");
    ip(&sandbox, "check --ip-table IP.csv").ok();
}

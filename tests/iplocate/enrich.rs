//! `ip enrich`: the user's text comes out as it went in, with the right names beside it.

use std::{fs, io::Write, net::Ipv4Addr, process::Stdio};

use serde_json::json;

use super::{gbk, gzip, ip, utf16, with_table};
use crate::support::{Process, Ran, RunExt, process::Signal, wait_until};

fn enrich(input: impl AsRef<[u8]>, options: &str) -> Ran {
    let sandbox = with_table();
    let mut command = sandbox.haulyard(["ip", "enrich", "--ip-table", "IP.csv"]);
    command
        .args(options.split_whitespace())
        .run_with_input(input.as_ref())
}

/// Takes the expected output, with what enrich adds between « and ». `H` there stands for the
/// added header, and `F` for the names of 1.0.1.1, after the delimiter to use.
#[track_caller]
fn check(marked: &str, options: &str) {
    let (mut input, mut expected) = (String::new(), String::new());
    for (at, part) in marked.split(['«', '»']).enumerate() {
        if at % 2 == 0 {
            input += part;
        }
        expected += &match (at % 2, part.split_at_checked(1)) {
            (1, Some((d, "H"))) => ["", "country", "province", "city", "idc"].join(d),
            (1, Some((d, "F"))) => ["", "other", "福建省", "福州市", "电信"].join(d),
            _ => part.to_owned(),
        };
    }
    assert_eq!(enrich(&input, options).ok().text(), expected);
}

#[test]
fn delimited_input_keeps_every_byte_of_its_own() {
    for marked in [
        "",
        "id,ip«,H»\n",
        "id,ip«,H»\n007,1.0.1.1«,F»\n8,9.9.9.9«,,,,»\n9,«,,,,»\n10,1.0.0.256«,,,,»\n",
        "ID;Client IP;Price«;H»\r\n1;1.0.1.1;3,50«;F»\r\n",
        "\u{feff}序号\t访问地址«\tH»\n1\t 1.0.1.1:443 «\tF»\n",
        "note,who«,H»\n\"a,\"\"b\"\"\nc\",\"1.0.1.1\"«,F»\n=1+1, \"::ffff:1.0.1.1\"«,F»\n",
        "Visits by IP,,\nMarch\n\nn,ip,page«,H»\n\n1,1.0.1.1,/«,F»\n,,\n# the end\n",
        "n,who,page«,H»\n1,unknown,/«,,,,»\n2,1.0.1.1«,»«,F»\n#3,1.0.1.1,/«,F»\n",
        "1,-,/«,,,,»\n2,1.0.1.1,/«,F»\n",
        "ip\tagent«\tH»\n1.0.1.1\t\"curl«\tF»\n1.0.1.1\t5\" phone«\tF»\n",
        "ip,version«,H»\r1.0.1.1,120.0.0.0«,F»\r",
        "a|1.0.1.1«|F»«\n»",
        "id,ip,version«,H»\n2,1.0.1.xxx,1.0.1.1«,,,,»\n",
        "ip\tquery«\tH»\n1.0.1.1\t\"best tv«\tF»\n9.9.9.9\tx«\t\t\t\t»\n1.0.1.1\ttv 55\"«\tF»\n",
        "bob,hidden,GET,200,/a«,,,,»\nann,1.0.1.1,GET,200,/b«,F»\n",
    ] {
        check(marked, "");
    }
    check("src,dst«,H»\n9.9.9.9,1.0.1.1«,F»\n", "--column DST");
    check("9.9.9.9,1.0.1.1«,F»\n", "--column 2");
    check("bob,nowhere«,,,,»\nann,1.0.1.1«,F»\n", "--no-header");
    check("1.0.1.1 - \"GET /\"« F»\n", "--delimiter space");
    check(
        "ip,city«,geo_country,geo_province,geo_city,geo_idc»\n1.0.1.1,x«,F»\n",
        "--prefix geo_",
    );
}

#[test]
fn access_log_gets_its_names_after_tabs() {
    let request =
        r#"- ann [02/Jan/2027:13:55:36 +0800] "GET /?a,b;c|d HTTP/1.1" 200 5 "-" "a \"b""#;
    let forwarded = r#""9.9.9.9, 8.8.8.8, 7.7.7.7""#;
    for marked in [
        format!(
            "1.0.1.1 {request}«\tF»\n\n# rotated\n9.9.9.9 {request}«\t\t\t\t»\n1.0.1.1 {request}«\tF»\n"
        ),
        format!("1.0.1.1 {request} {forwarded}«\tF»\r\n"),
        format!("1.0.1.1, 9.9.9.9 {request}«\tF»\n1.0.1.1 {request}«\tF»\n"),
        format!("example.com:443 ::ffff:1.0.1.1 {request}«\tF»\n"),
        format!("1.0.1.1 {request}«\tF»\n1.0.1.1 {request}«\tF»\nlocalhost {request}«\t\t\t\t»\n"),
    ] {
        check(&marked, "");
    }
    let proxied = format!("9.9.9.9 {request} \"1.0.1.1, 8.8.8.8\"«\tF»\n");
    check(&proxied, "--column 14");
    check(
        "Jan  2 sshd: from 1.0.1.1«\tF»\n",
        "--format log --column 5",
    );
    enrich(format!("1.0.1.1 {request}\n"), "--column ip").fails(1, "count words from 1");
}

#[test]
fn plain_list_becomes_tsv_line_for_line() {
    check(
        "# mine\n1.0.1.1«\tF»\n\nnonsense, \"x«\t\t\t\t»\n[::1]:80«\t\t\t\t»\n",
        "",
    );
    check("IP«\tH»\r\n1.0.1.1«\tF»\r\n", "");
    let ran = enrich("junk\n1.0.1.1\n9.9.9.9\n1.0.8.1\n", "").ok();
    assert!(
        ran.stderr
            .contains("4 rows: 2 found, 1 not found, 1 invalid"),
        "{}",
        ran.stderr
    );
}

#[test]
fn json_lines_keep_their_order_spacing_and_numbers() {
    let found = r#"«,"country":"other","province":"福建省","city":"福州市","idc":"电信"»"#;
    let none = r#"«,"country":null,"province":null,"city":null,"idc":null»"#;
    let lines = [
        r#"{"z": 1.10, "n": 12345678901234567890123, "ip": "1.0.1.1" F} "#,
        r#"{"x":{"ip":"9.9.9.9","city":1},"i\u0070":"1.0.1\u002e1"F}"#,
        "",
        r#"{"ip":null N}"#,
        r#"{"ip":"1.0.1.1\n1.0.1.1"N}"#,
        r#"{"other":1 N}"#,
    ];
    check(
        &(lines.join("\r\n") + "\n")
            .replace('F', found)
            .replace('N', none),
        "",
    );
    let nested = format!("{{\"client\":{{\"addr\":\"1.0.1.1\"}}{found}}}\n");
    check(&nested, "");
    check(&nested, "--column client.addr");
}

#[test]
fn long_first_row_is_read() {
    let page = "x".repeat(300_000);
    let ran = enrich(format!("{{\"page\":\"{page}\",\"ip\":\"1.0.1.1\"}}\n"), "").ok();
    assert_eq!(ran.json()[0]["city"], "福州市");
}

#[test]
fn other_encodings_and_compression_give_the_same_rows() {
    let input = "名字,IP地址\n张三,1.0.1.1\n";
    let clean = enrich(input, "").ok();
    assert_eq!(enrich(gzip(input), "").ok().text(), clean.text());
    assert_eq!(
        enrich(gbk(input), "--input-encoding gbk").ok().text(),
        clean.text()
    );
    let marked = enrich(utf16(&format!("\u{feff}{input}")), "").ok();
    assert_eq!(marked.text().strip_prefix('\u{feff}'), Some(clean.text()));
}

#[test]
fn doubtful_input_is_refused_with_its_cause() {
    for (input, options, cause) in [
        (
            "src,dst\n1.0.1.1,1.0.1.2\n",
            "",
            "(\"src\", \"dst\"); choose with --column",
        ),
        (
            "a,b\n1,2\n",
            "",
            "no column of its first rows holds addresses",
        ),
        ("1.0.1.1 - GET /\n", "", "--delimiter"),
        (
            "a,b\n1,1.0.1.1\n",
            "--column c",
            "no header has a column called \"c\"",
        ),
        ("a,b\n1,1.0.1.1\n", "--column 3", "numbered 1 to 2"),
        ("ip,City\n1.0.1.1,x\n", "", "--prefix"),
        (
            "a,ip\n1,1.0.1.1\nx,y,1.0.1.1\n",
            "",
            "line 3 has 3 cells where 2 are expected",
        ),
        (
            "ip,a\n1.0.1.1,x\n1.0.1.1,\"y\n1.0.1.1,z\n",
            "",
            "line 3 opens a quote",
        ),
        (
            "{\"ip\":\"1.0.1.1\"}\n{\"ip\":\n",
            "",
            "line 2 is not a whole JSON object",
        ),
        (
            "// mine\n{\"ip\":\"1.0.1.1\"}\n",
            "",
            "line 1 is not a whole JSON object",
        ),
        ("[{\"ip\":\"1.0.1.1\"}]\n", "", "jq -c"),
        ("{\"ip\":\"1.0.1.1\",\"city\":1}\n", "", "--prefix"),
        (
            "{\"ip\":\"1.0.1.1\"}\n",
            "--column addr",
            "has the key \"addr\"",
        ),
    ] {
        enrich(input, options).fails(1, cause);
    }
    enrich(gbk("ip,名字\n1.0.1.1,张三\n"), "").fails(1, "--input-encoding gbk");
}

#[test]
fn added_cells_stay_text() {
    let sandbox = with_table();
    sandbox.write(
        "t.csv",
        "network,country,city,isp\n1.0.0.0/8,@x,=1+1,\"-A, \"\"B\"\"\"\n",
    );
    sandbox.write("in.csv", "1.0.1.1\n");
    let ran = ip(&sandbox, "enrich in.csv --ip-table t.csv").ok();
    assert_eq!(ran.text(), "1.0.1.1,'@x,other,'=1+1,\"'-A, \"\"B\"\"\"\n");
}

#[test]
fn large_file_is_the_same_with_and_without_a_server() {
    let sandbox = with_table();
    let (mut input, mut expected) = (
        "n,ip\n".to_owned(),
        "n,ip,country,province,city,idc\n".to_owned(),
    );
    for n in 0..100_000 {
        let address = Ipv4Addr::from(0x0100_0100 + n % 1000);
        let row = format!("\"{n}\n\",{address}");
        let names = if n % 1000 < 768 {
            "other,福建省,福州市,电信"
        } else {
            ",,,"
        };
        input += &format!("{row}\n");
        expected += &format!("{row},{names}\n");
    }
    sandbox.write("in.gz", gzip(&input));
    let server = sandbox.serve(["iplocate", "--ip-table", "IP.csv"]);
    for how in [
        "--ip-table IP.csv".to_owned(),
        format!("--server {}", server.address),
    ] {
        let ran = ip(
            &sandbox,
            &format!("enrich in.gz --out out.csv --json {how}"),
        )
        .ok();
        let counts = json!({"rows": 100_000, "found": 76_800, "not_found": 23_200, "invalid": 0});
        assert_eq!(ran.json(), [counts]);
        assert!(fs::read_to_string(sandbox.path("out.csv")).unwrap() == expected);
        fs::remove_file(sandbox.path("out.csv")).unwrap();
    }
    assert_eq!(server.metric(&["iplocate_lookups_total"]), 100_000.0);
}

#[test]
fn failure_part_way_leaves_the_old_output() {
    let sandbox = with_table();
    let out = sandbox.write("out", "old");
    let rows = "1,1.0.1.1\n".repeat(60_000);
    sandbox.write("ragged", format!("{rows}1,2,3\n"));
    let packed = gzip(&rows);
    sandbox.write("cut.gz", &packed[..packed.len() - 9]);
    ip(&sandbox, "enrich ragged --out out --ip-table IP.csv").fails(1, "line 60001");
    ip(&sandbox, "enrich cut.gz --out out --ip-table IP.csv").fails(1, "cannot enrich cut.gz");

    let mut server = sandbox.serve(["iplocate", "--ip-table", "IP.csv"]);
    for (round, cause) in [(1.0, "interrupted"), (2.0, "the server is stopping")] {
        let mut command =
            sandbox.haulyard(["ip", "enrich", "--out", "out", "--server", &server.address]);
        let mut process = Process::spawn_with_input(&mut command, Stdio::piped());
        let mut input = process.take_input();
        input.write_all(rows.as_bytes()).unwrap();
        let answered = || server.metric(&["iplocate_lookups_total"]) == round * 60_000.0;
        wait_until("the rows so far to be answered", answered);
        match cause {
            "interrupted" => process.signal(Signal::INT),
            _ => drop(server.stop()),
        }
        process.wait().fails(1, cause);
    }
    assert_eq!(fs::read(out).unwrap(), b"old");
}

//! Whole commands, from the start of the process to its exit.

use std::{
    fmt::Write as _,
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter, Write},
    net::Ipv4Addr,
    path::Path,
    process::{Command, Stdio},
};

use xxhash_rust::xxh3::xxh3_64;

use super::{
    data::{ADDRESSES, Ranges, Spread, cleaned},
    seconds,
};
use crate::{
    report::{Report, Row, median},
    support::{Process, RunExt, Sandbox, tools_dir, wait_until},
};

/// The median of some runs, in seconds.
fn timed(command: &mut Command, runs: usize, mut before: impl FnMut()) -> f64 {
    let run = |_| {
        before();
        seconds(|| {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{output:?}");
        })
    };
    median((0..runs).map(run).collect())
}

/// Writes a file, and waits for the disk so that the wait does not fall into a measurement.
fn write_lines(path: &Path, header: &str, lines: impl Iterator<Item = String>) {
    let mut file = BufWriter::new(File::create(path).unwrap());
    file.write_all(header.as_bytes()).unwrap();
    lines.for_each(|line| writeln!(file, "{line}").unwrap());
    file.into_inner().unwrap().sync_all().unwrap();
}

/// The same for any order of the same lines. The file is then removed.
fn fingerprint(path: &Path) -> u64 {
    let lines = BufReader::new(File::open(path).unwrap()).split(b'\n');
    let sum = lines
        .map(|line| xxh3_64(&line.unwrap()))
        .fold(0, u64::wrapping_add);
    fs::remove_file(path).unwrap();
    sum
}

pub fn enrich(report: &mut Report, wide: bool) {
    let (sandbox, ranges) = (Sandbox::new(), Ranges::read(4));
    let (table, input, out) = (
        sandbox.path("table.csv"),
        sandbox.path("in.csv"),
        sandbox.path("out.csv"),
    );
    let rows = (0..ranges.starts.len()).map(|row| {
        let names = cleaned(&ranges.regions[ranges.region_of_row[row] as usize]).join(",");
        format!("{},{},{names}", ranges.starts[row], ranges.last_of(row))
    });
    write_lines(&table, "first,last,country,province,city,idc\n", rows);
    let visits = ranges
        .addresses(Spread::Skewed, ADDRESSES)
        .into_iter()
        .zip(0u32..)
        .map(|(a, n)| {
            let ip = Ipv4Addr::from(a as u32);
            match wide {
                true => format!(
                    "{n},2025-03-01 08:{:02}:{:02},{ip},/item/{},200",
                    n / 60 % 60,
                    n % 60,
                    n % 9973
                ),
                false => ip.to_string(),
            }
        });
    write_lines(
        &input,
        if wide {
            "id,time,ip,page,status\n"
        } else {
            "ip\n"
        },
        visits,
    );

    let enrich = ["ip", "enrich", "in.csv", "--out", "out.csv"];
    let remove = || drop(fs::remove_file(&out));
    let ours = timed(
        sandbox.haulyard(enrich).args(["--ip-table", "table.csv"]),
        5,
        remove,
    );
    let size = fs::metadata(&out).unwrap().len();
    let expected = fingerprint(&out);
    let server = sandbox.serve(["iplocate", "--ip-table", "table.csv"]);
    let remote = timed(
        sandbox.haulyard(enrich).args(["--server", &server.address]),
        3,
        remove,
    );
    assert_eq!(fingerprint(&out), expected);

    let mut duckdb = Command::new(tools_dir().join("duckdb/bin/python"));
    duckdb
        .arg("benches/iplocate/duckdb_enrich.py")
        .args([&table, &input, &out]);
    let theirs: f64 = duckdb.run().ok().text().trim().parse().unwrap();
    assert_eq!(fingerprint(&out), expected);

    let columns = if wide { "5 columns" } else { "1 column" };
    report.add(Row {
        work: format!(
            "Enrich 10,000,000 rows of {columns} into {} MB, table load included",
            size / 1_000_000
        ),
        ours: format!("{ours:.2} s ({remote:.2} s with `--server`)"),
        peers: format!("DuckDB {theirs:.1} s"),
        result: format!("{:.1}x", theirs / ours),
        target: Some(("5x".to_owned(), theirs / ours >= 5.0)),
    });
}

pub fn cold(report: &mut Report) {
    let sandbox = Sandbox::new();
    sandbox.write("ipv4.txt", super::data::public("ipv4_source.txt"));
    for (what, args) in [
        ("built-in table, IPv4", "1.0.1.1"),
        ("built-in table, IPv6", "240e:3b7::1"),
        ("683,843 rows of text", "1.0.1.1 --ip-table ipv4.txt"),
    ] {
        let mut command = sandbox.haulyard(["ip", "locate"]);
        assert!(
            command
                .args(args.split(' '))
                .run()
                .ok()
                .text()
                .contains("电信")
        );
        let time = timed(&mut command, 9, || ()) * 1e3;
        report.add(Row {
            work: format!("Cold `ip locate`, {what}"),
            ours: format!("{time:.0} ms"),
            peers: String::new(),
            result: String::new(),
            target: Some(("250 ms".to_owned(), time <= 250.0)),
        });
    }
}

/// Shows that time and memory follow the table's size, and that memory ignores the input's.
pub fn scale(report: &mut Report) {
    let sandbox = Sandbox::new();
    let mut add = |work, time: f64, memory: u64| {
        let ours = format!("{time:.2} s, {} MB", memory / 1_000_000);
        report.add(Row {
            work,
            ours,
            peers: String::new(),
            result: String::new(),
            target: None,
        });
    };
    for rows in [700_000u32, 7_000_000] {
        let width = u32::MAX / rows;
        let shuffled = (0..rows).map(|n| (u64::from(n) * 1_000_003 % u64::from(rows)) as u32);
        let lines =
            shuffled.map(|n| format!("{},{},p,c{}", n * width, n * width + width - 2, n % 50_000));
        write_lines(&sandbox.path("t.csv"), "start,end,province,city\n", lines);
        let mut server = None;
        let time = seconds(|| {
            let server = server.insert(sandbox.serve(["iplocate", "--ip-table", "t.csv"]));
            sandbox
                .haulyard(["ip", "locate", "1.0.1.1", "--server", &server.address])
                .run()
                .ok();
        });
        add(
            format!("Serve {rows} shuffled rows"),
            time,
            server.unwrap().process.peak_memory(),
        );
    }
    let mut million = String::new();
    for n in 0..1_000_000u32 {
        writeln!(million, "{}", Ipv4Addr::from(n.wrapping_mul(2_654_435_761))).unwrap();
    }
    for millions in [10, 100] {
        let mut command = sandbox.haulyard(["ip", "enrich", "--out", "/dev/null"]);
        let mut process = Process::spawn_with_input(&mut command, Stdio::piped());
        let (mut input, mut memory) = (process.take_input(), 0);
        let time = seconds(|| {
            (0..millions).for_each(|_| input.write_all(million.as_bytes()).unwrap());
            memory = process.peak_memory();
            drop(input);
            wait_until("enrich to end", || !process.is_running());
        });
        assert!(
            process
                .wait()
                .ok()
                .stderr
                .contains(&format!("{millions}000000 found"))
        );
        add(
            format!("Enrich {millions} million piped addresses"),
            time,
            memory,
        );
    }
}

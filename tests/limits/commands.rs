//! Limits on arguments and on the files that they name.

use std::{fs::File, io::Write};

use flate2::{Compression, write::GzEncoder};

use super::{MIB, capped, text};
use crate::support::{RunExt, Sandbox, free_port};

/// Each row is a command, its exit status and what it must say. All are run before any fails.
#[track_caller]
fn assert_refused(home: &Sandbox, rows: &[(&str, i32, &str)]) {
    let wrong = rows.iter().filter_map(|(words, status, saying)| {
        let ran = capped(home, words.split_whitespace()).run();
        let clear = ran.stderr.contains(saying);
        let shown = format!("{words:.80}: {:?}, {:.400}", ran.code, ran.stderr);
        (ran.code != Some(*status) || !clear).then_some(shown)
    });
    let wrong = Vec::from_iter(wrong);
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// `option` with each of `count` values, which are `value` and a number.
fn repeated(option: &str, value: &str, count: usize) -> String {
    String::from_iter((0..count).map(|n| format!(" {option}={n:04}{value}")))
}

#[test]
fn fetch() {
    let url = format!("ftp://127.0.0.1:{}/", free_port());
    let with = |options: &str| format!("fetch {url} out {options}");
    let globs = |option, value: &str, count| with(&repeated(option, value, count));
    #[rustfmt::skip]
    assert_refused(&Sandbox::new(), &[
        (&with("--connections 257"), 2, "256"),
        (&globs("--include", "", 1001), 2, "1,000 globs"),
        (&globs("--exclude", "", 1001), 2, "1,000 globs"),
        (&globs("--include", &text(1021), 1), 2, "1,024 bytes"),
        (&globs("--include", &"*a?".repeat(340), 500), 2, "64 KiB in all"),
        // The most that is allowed gets as far as the host.
        (&with(&format!("--timeout 1ms {}", repeated("--include", &"*a?".repeat(20), 1000))), 1, "cannot reach"),
        (&with("--settle 367d"), 2, "a year"),
        (&with("--watch --poll 367d"), 2, "a year"),
        (&with("--min-age 367d"), 2, "a year"),
        (&with("--timeout 367d"), 2, "a year"),
        (&with(&format!("--archive {}", text(2049))), 2, "2,048 bytes"),
        (&format!("fetch {url}{} out", text(8192)), 2, "8,192 bytes"),
        (&format!("fetch {url} {}", text(4097)), 2, "4,096 bytes"),
        (&format!("job show {}", text(129)), 2, "1 to 128"),
    ]);
}

#[test]
fn chunkstore() {
    let put = |options: &str| format!("chunk put k /dev/zero {options}");
    let s3 = format!("?endpoint=http://127.0.0.1:{}", free_port());
    #[rustfmt::skip]
    assert_refused(&Sandbox::new(), &[
        (&format!("chunk put {} /dev/zero", text(4097)), 1, "the limit is 4096"),
        (&format!("chunk ls {}", text(4097)), 1, "the limit is 4096"),
        (&put(&format!("--table {}", text(129))), 2, "up to 128"),
        (&put(&format!("--family {}", text(129))), 2, "up to 128"),
        (&put("--chunk-size 10000001"), 2, "10,000,000 bytes"),
        (&put(&format!("--content-type {}", text(257))), 1, "the limit is 256"),
        (&put(&repeated("--label", "=v", 33)), 1, "the limit is 32"),
        (&put(&format!("--label a={}", text(8192))), 1, "the limit is 8192"),
        (&put(&format!("--store s3://key:secret@bucket/{}{s3}", text(101))), 2, "100 bytes"),
    ]);
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(bytes).and_then(|()| gzip.finish()).unwrap()
}

/// A small file that unpacks to 5 GiB.
fn bomb(home: &Sandbox, name: &str, start: &str) {
    let pack = |text: &str| zstd::encode_all(text.as_bytes(), 1).unwrap();
    home.write(
        name,
        [pack(start), pack(&text(5 * MIB)).repeat(1024)].concat(),
    );
}

#[test]
fn kvsweep() {
    let home = Sandbox::new();
    home.write("keys", "a\nb\nc\n");
    home.write("long", text((64 << 10) + 1));
    bomb(&home, "bomb", "a\n");
    let url = format!("redis://127.0.0.1:{}", free_port());
    let with = |options: &str| format!("sweep {url} {options}");
    #[rustfmt::skip]
    assert_refused(&home, &[
        (&with("--keys long"), 1, "limit of 64 KiB"),
        (&with("--keys bomb"), 1, "key number 2 is longer than the limit of 64 KiB"),
        (&with(&format!("--match {}", text((64 << 10) + 1))), 2, "limit of 64 KiB"),
        (&with("--keys keys --max-sweep-keys 2"), 1, "more than 2 keys"),
        (&with("--keys keys --max-rounds 1001"), 2, "1000"),
        (&with("--keys keys --timeout 61m"), 2, "an hour"),
        (&with("--keys keys --max-value-size 2049MiB"), 2, "2 GiB"),
        (&format!("sweep {url}/{} --keys keys", text(8192)), 2, "8,192 bytes"),
    ]);
}

#[test]
fn iplocate() {
    let home = Sandbox::new();
    let table = |name, row: &str| home.write(name, format!("start,end,city\n1,2,a\n{row}\n"));
    table("long", &text(17 * MIB));
    table("cells", &format!("3,4,b{}", ",".repeat(15 * MIB)));
    table("name", &format!("3,4,{}", text(4097)));
    let sparse = File::create(home.path("sparse")).unwrap();
    sparse.set_len(4 << 30).unwrap();
    bomb(&home, "bomb", "ip,note\n1.0.1.1,");
    home.write("visits", format!("ip,n\n1.0.1.1{}\n", ",".repeat(15 * MIB)));
    home.write(
        "json",
        format!("{{\"ip\":\"1.0.1.1\"}}\n{{\"a\":\"{}", text(17 * MIB)),
    );
    let quote = format!("ip,note\n1.0.1.1,\"{}", "a\n".repeat(9 * MIB));
    home.write("quote", gzip(quote.as_bytes()));
    #[rustfmt::skip]
    assert_refused(&home, &[
        ("ip check --ip-table sparse", 1, "limit of 4 GiB"),
        ("ip check --ip-table bomb", 1, "limit of 4 GiB"),
        ("ip check --ip-table long", 1, "line 3 is longer than the limit of 16 MiB"),
        ("ip check --ip-table cells", 1, "line 3 has more than the limit of 100,000 cells"),
        ("ip check --ip-table name", 1, "limit of 4096 bytes"),
        (&format!("ip check --other-label {}", text(4097)), 2, "4096 bytes"),
        (&format!("ip export out --description {}", text(4097)), 1, "4096 bytes"),
        ("ip enrich bomb", 1, "line 2 is longer than the limit of 16 MiB"),
        ("ip enrich quote", 1, "line 2 is longer than the limit of 16 MiB"),
        ("ip enrich json", 1, "line 2 is longer than the limit of 16 MiB"),
        ("ip enrich visits", 1, "line 2 has more than the limit of 100,000 cells"),
    ]);
}

/// A snapshot of no ranges, with one name.
fn snapshot(name: &str, tunnels: usize) -> Vec<u8> {
    let count = |count: usize| (count as u32).to_le_bytes();
    let head = [&[0; 20][..], &count(tunnels), &vec![0; 17 * tunnels]].concat();
    let names = [&count(1)[..], &count(name.len()), name.as_bytes()].concat();
    let family = [count(1), count(0)].concat();
    let mut file = b"HYIPSNAP\x01\0\0\0".to_vec();
    for section in [&[&head[..], &names, &count(0)].concat(), &family, &family] {
        let packed = gzip(section);
        file.extend(count(packed.len()).into_iter().chain(packed));
    }
    file
}

#[test]
fn snapshot_is_held_to_the_limits_of_a_table() {
    let home = Sandbox::new();
    home.write("most", snapshot(&text(4096), 16));
    home.write("name", snapshot(&text(4097), 0));
    home.write("tunnels", snapshot("", 17));
    #[rustfmt::skip]
    assert_refused(&home, &[
        ("ip check --ip-table most", 0, ""),
        ("ip check --ip-table name", 1, "name is damaged"),
        ("ip check --ip-table tunnels", 1, "tunnels is damaged"),
    ]);
}

#[test]
fn overlaps_are_all_counted_and_a_thousand_listed() {
    let home = Sandbox::new();
    let rows = (0..5000).map(|n| format!("{n},{},city {n}\n", 20_000 - n));
    home.write("t", format!("start,end,city\n{}", String::from_iter(rows)));
    let mut check = capped(&home, ["ip", "check", "--json", "--ip-table", "t"]);
    let source = &check.run().ok().json()[0]["table"]["sources"][0];
    assert_eq!(source["overlap_count"], 4999);
    assert_eq!(source["overlaps"].as_array().unwrap().len(), 1000);
}

#[test]
fn settings() {
    let serve = |option| format!("serve --listen unix:socket {option} /dev/zero");
    let health = format!("health --server https://127.0.0.1:{}", free_port());
    #[rustfmt::skip]
    assert_refused(&Sandbox::new(), &[
        (&serve("--config"), 1, "limit of 16 MiB"),
        (&serve("--token-file"), 1, "limit of 16 MiB"),
        (&format!("{health} --ca-file /dev/zero"), 1, "limit of 16 MiB"),
    ]);
}

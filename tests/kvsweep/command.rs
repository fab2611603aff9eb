//! The command's inputs, outputs and exit statuses.

use std::{fs, io::Write, time::Instant};

use super::{Sweeper, job_id};
use crate::support::{RunExt, free_port, redis::Redis};

#[test]
fn key_file_gives_the_same_result_however_it_was_saved() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(0));
    redis::cmd("MSET")
        .arg(&["a", "1", " 福 建 ", "2"])
        .exec(&mut redis.connect())
        .unwrap();
    let clean = "a\n 福 建 \nabsent\na\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(clean.as_bytes()).unwrap();
    let files: [Vec<u8>; 8] = [
        clean.into(),
        clean.trim_end().into(),
        format!("\n{}", clean.replace('\n', "\n\n  \n")).into(),
        clean.replace('\n', "\r").into(),
        windows.clone().into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        gzip.finish().unwrap(),
    ];
    for file in files {
        let mut command = sweeper.haulyard(&format!(
            "sweep {} --keys - --format tsv --out out",
            redis.url()
        ));
        command.run_with_input(&file).ok();
        assert_eq!(sweeper.read("out"), "a\t1\n 福 建 \t2\na\t1\n");
        assert_eq!(
            (sweeper.read("out.missing"), sweeper.read("out.failed")),
            ("absent\n".into(), "".into())
        );
    }
}

#[test]
fn truncated_compressed_list_makes_no_job() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(300_000));
    let packed = zstd::encode_all(sweeper.read("keys.txt").as_bytes(), 1).unwrap();
    sweeper
        .sandbox
        .write("keys.txt", &packed[..packed.len() - 100]);
    sweeper
        .command(&redis.url(), "")
        .run()
        .fails(1, "cannot read the keys");
    assert!(
        sweeper
            .haulyard("job ls --json")
            .run()
            .ok()
            .json()
            .is_empty()
    );
}

#[test]
fn output_goes_to_standard_output_or_to_a_file_whose_name_gives_its_form() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(1));
    redis.fill(1);
    let sweep = |more| {
        sweeper
            .haulyard(&format!("sweep {} --keys keys.txt {more}", redis.url()))
            .run()
            .ok()
    };
    let line = "{\"key\":\"key:0\",\"status\":\"found\",\"type\":\"string\",\"value\":\"value:0\",\"round\":1}\n";
    let ran = sweep("");
    assert_eq!(ran.text(), line);
    assert!(ran.stderr.ends_with("1 found, 0 missing, 0 failed\n"));

    sweep("--out out.TSV");
    assert_eq!(sweeper.read("out.TSV"), "key:0\tvalue:0\n");
    sweep("--out out.tsv --format jsonl");
    assert_eq!(sweeper.read("out.tsv"), line);

    sweep("--out out.zst");
    let packed = fs::File::open(sweeper.sandbox.path("out.zst")).unwrap();
    assert_eq!(
        std::io::read_to_string(zstd::Decoder::new(packed).unwrap()).unwrap(),
        line
    );
}

#[test]
fn empty_list_and_pattern_without_matches_succeed_unless_keys_are_required() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(0));
    sweeper.sweep(&redis.url(), "");
    assert_eq!(sweeper.read("out"), "");
    let scan = |more| {
        sweeper
            .haulyard(&format!("sweep {} --match none:* {more}", redis.url()))
            .run()
    };
    assert_eq!(scan("").ok().text(), "");
    scan("--min-found 1").fails(1, "0 keys were found, and --min-found asks for 1");
}

#[test]
fn delivered_results_leave_nothing_large_behind_unless_kept() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(11_000));
    redis.fill(10_000);
    let id = job_id(&sweeper.command(&redis.url(), "").run().ok());
    let files = fs::read_dir(sweeper.sandbox.path("data/jobs/kvsweep").join(&id)).unwrap();
    assert!(
        files
            .map(|file| file.unwrap().metadata().unwrap().len())
            .sum::<u64>()
            < 5000
    );
    sweeper
        .haulyard(&format!("sweep --job {id}"))
        .run()
        .fails(1, "discarded");

    let id = job_id(
        &sweeper
            .command(&redis.url(), "--keep --format tsv")
            .run()
            .ok(),
    );
    sweeper
        .haulyard(&format!("sweep --job {id} --out out"))
        .run()
        .ok();
    sweeper.expect(10_000, 11_000);
}

#[test]
fn rate_is_a_ceiling() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(1000));
    redis.fill(1000);
    let began = Instant::now();
    sweeper.sweep(&redis.url(), "--rate 1000");
    assert!(began.elapsed().as_millis() >= 900);
    assert!(redis.calls("mget") >= 20);
}

#[test]
fn mistakes_get_one_sentence_and_the_right_status() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(3));
    let (url, closed) = (redis.url(), format!("redis://127.0.0.1:{}", free_port()));
    sweeper.sandbox.write("long.txt", "k".repeat(70_000));
    for (words, code, saying) in [
        (
            "http://127.0.0.1 --keys keys.txt".into(),
            2,
            "must start with",
        ),
        (
            format!("{url}/zero --keys keys.txt"),
            2,
            "database as a number",
        ),
        (
            format!("{url} --keys keys.txt --max-rounds 1001"),
            2,
            "1000",
        ),
        (
            format!("{url} --keys nothing.txt"),
            1,
            "cannot open nothing.txt",
        ),
        (
            format!("{url} --keys long.txt"),
            1,
            "key number 1 is longer",
        ),
        (
            format!("{url} --keys keys.txt --max-sweep-keys 2"),
            1,
            "more than 2 keys",
        ),
        (
            format!("{url} --keys keys.txt --out no/where"),
            1,
            "cannot write no/where",
        ),
        (
            format!("{closed} --keys keys.txt --out out"),
            1,
            "cannot reach 127.0.0.1",
        ),
    ] {
        let ran = sweeper
            .haulyard(&format!("sweep {words}"))
            .run()
            .fails(code, saying);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    }
    assert!(!sweeper.sandbox.path("out").exists());
    sweeper
        .haulyard(&format!("sweep {url}"))
        .run()
        .fails(2, "--keys");
}

#[test]
fn unmarked_wide_text_and_output_over_the_keys_are_refused() {
    let (sandbox, redis) = (crate::support::Sandbox::new(), Redis::start());
    let sweep = |out| {
        sandbox
            .haulyard(["sweep", &redis.url(), "--keys", "keys", "--out", out])
            .run()
    };
    for wide in [&b"a\0\r\0\n\0b\0"[..], b"\0a\0\n\0b", b"a\0\0\0\n\0\0\0"] {
        sandbox.write("keys", wide);
        sweep("out").fails(1, "save it as UTF-8");
    }
    sandbox.write("keys", "a\n");
    sweep("./keys").fails(2, "is also an input");
    assert_eq!(std::fs::read(sandbox.path("keys")).unwrap(), b"a\n");
}

//! The embedded store's files, damaged on purpose.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use haulyard::{base::Reason, client::chunkstore::Chunks};

use super::{MIB, assert_holds, commands::chunk, data, files_under, range, reason, store};
use crate::support::{RunExt, Sandbox};

const LOG: &str = "data/chunkstore/log/0000000000.log";
const END: &str = "data/chunkstore/log/END";

fn find(sandbox: &Sandbox, needle: &[u8]) -> (PathBuf, u64) {
    let files = files_under(&sandbox.path("data")).into_iter();
    let mut found = files.filter_map(|path| {
        let offset = memchr::memmem::find(&fs::read(&path).unwrap(), needle)?;
        Some((path, offset as u64))
    });
    found.next().expect("the bytes are on disk")
}

fn flip((path, offset): (PathBuf, u64)) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    let mut byte = [0];
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn flipped_byte_is_data_loss_for_that_object_alone() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    let (large, small) = (data(1, 3 * MIB), data(2, 5000));
    for (key, data) in [
        ("large", &large),
        ("sound", &data(3, 99)),
        ("small", &small),
    ] {
        store(&chunks, key, data).await.unwrap();
    }
    server.stop();
    flip(find(&sandbox, &large[MIB + 9..][..16]));
    flip(find(&sandbox, &small[100..116]));

    let verified = chunk(&sandbox, "verify").run().fails(1, "read 3 objects");
    let expected = "the object \"large\" is damaged: chunk 1 fails its checksum\n\
                    the object \"small\" is damaged: its data fails its checksum\n";
    assert_eq!(verified.text(), expected);
    chunk(&sandbox, "get large out")
        .run()
        .fails(1, "is damaged");
    assert!(!sandbox.path("out").exists());

    server.restart();
    for key in ["large", "small"] {
        assert_eq!(
            chunks.get(key).await.unwrap_err().code(),
            tonic::Code::DataLoss
        );
    }
    assert_eq!(
        reason(range(&chunks, "large", MIB, 1).await),
        Reason::DataDamaged
    );
    assert!(range(&chunks, "large", 2 * MIB, MIB).await.unwrap() == large[2 * MIB..]);
    assert_holds(&chunks, "sound", &data(3, 99)).await;
    store(&chunks, "large", &large).await.unwrap();
    assert_eq!(chunks.delete("small", None).await, Ok(true));
    server.stop();
    chunk(&sandbox, "verify").run().ok();
}

#[test]
fn missing_or_shortened_part_is_named() {
    let sandbox = Sandbox::new();
    for (seed, key) in [(1, "gone"), (2, "short")] {
        chunk(&sandbox, &format!("put {key}"))
            .run_with_input(&data(seed, 2 * MIB))
            .ok();
    }
    fs::remove_file(find(&sandbox, &data(1, 16)).0).unwrap();
    let short = File::options()
        .write(true)
        .open(find(&sandbox, &data(2, 16)).0);
    short.unwrap().set_len(MIB as u64 + 100).unwrap();
    let reports = chunk(&sandbox, "verify --json").run().fails(1, "").json();
    assert_eq!([&reports[0]["key"], &reports[1]["key"]], ["gone", "short"]);
    assert_eq!(reports[2]["damaged"], 2);
}

#[test]
fn damaged_manifest_is_named_hides_no_other_object_and_leaks_nothing() {
    let sandbox = Sandbox::new();
    let run = |line: &str| chunk(&sandbox, line).run();
    sandbox.write("large", data(1, 2 * MIB));
    for line in ["put a", "put k large --label in=the-manifest", "put z"] {
        run(line).ok();
    }
    flip(find(&sandbox, b"the-manifest"));
    run("get k").fails(1, "manifest fails its checksum");
    assert!(run("verify").text().contains("\"k\""));
    let listed = run("ls --json").fails(1, "\"k\" is damaged").json();
    assert_eq!([&listed[0]["key"], &listed[1]["key"]], ["a", "z"]);
    run("copy --to other").fails(1, "2 copied (0 B), 0 already there, 1 failed");

    let mut server = sandbox.serve(["chunkstore"]);
    let plain = server.grpcurl("haulyard.chunkstore.v1.ChunkStoreService/List", "{}");
    assert!(plain.stderr.contains("DataLoss"), "{}", plain.stderr);
    server.stop();

    run("rm --all").fails(0, "deleted 3 objects");
    assert!(files_under(&sandbox.path("data/chunkstore/parts")).is_empty());
    run("put k").ok();
}

/// Stores "old" and then more under "k". Returns the log's length, and its note, in between.
fn write_twice(sandbox: &Sandbox) -> (u64, Vec<u8>) {
    chunk(sandbox, "put k").run_with_input(b"old").ok();
    let len = fs::metadata(sandbox.path(LOG)).unwrap().len();
    let note = fs::read(sandbox.path(END)).unwrap();
    chunk(sandbox, "put k")
        .run_with_input(&data(1, 10_000))
        .ok();
    (len, note)
}

fn cut_log(sandbox: &Sandbox, len: u64) {
    let log = File::options().write(true).open(sandbox.path(LOG)).unwrap();
    log.set_len(len).unwrap();
}

#[test]
fn torn_last_write_is_dropped_and_the_object_before_it_returns() {
    for tear in [1, 40, 4096, 9000] {
        let sandbox = Sandbox::new();
        let (before, note) = write_twice(&sandbox);
        cut_log(&sandbox, before + tear);
        sandbox.write(END, note);

        assert_eq!(chunk(&sandbox, "get k").run().ok().stdout, b"old");
        chunk(&sandbox, "put later").run_with_input(b"new").ok();
        assert_eq!(chunk(&sandbox, "get later").run().ok().stdout, b"new");
    }
}

#[test]
fn log_that_has_lost_acknowledged_writes_is_refused_until_that_is_accepted() {
    let sandbox = Sandbox::new();
    let (before, _) = write_twice(&sandbox);
    let log = fs::read(sandbox.path(LOG)).unwrap();
    for len in [0, before + 9000, before] {
        sandbox.write(LOG, &log[..len as usize]);
        chunk(&sandbox, "get k")
            .run()
            .fails(1, "has lost acknowledged writes");
    }
    fs::remove_file(sandbox.path(END)).unwrap();
    assert_eq!(chunk(&sandbox, "get k").run().ok().stdout, b"old");
}

#[tokio::test(flavor = "multi_thread")]
async fn large_object_replaces_a_small_one_whose_segment_is_gone() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    let filler = data(1, MIB);
    store(&chunks, "k", &"small".into()).await.unwrap();
    // This fills the first segment, so that no start replays it.
    for n in 0..66 {
        store(&chunks, &n.to_string(), &filler).await.unwrap();
    }
    server.stop();
    fs::remove_file(sandbox.path(LOG)).unwrap();
    server.restart();
    assert_eq!(reason(chunks.get("k").await), Reason::DataDamaged);

    let large = data(2, 3 * MIB);
    store(&chunks, "k", &large).await.unwrap();
    assert_holds(&chunks, "k", &large).await;
}

#[test]
fn damage_to_the_log_never_passes_for_an_older_state() {
    let sandbox = Sandbox::new();
    chunk(&sandbox, "put the-key").run_with_input(b"old").ok();
    let start = fs::metadata(sandbox.path(LOG)).unwrap().len();
    chunk(&sandbox, "put the-key").run_with_input(b"new").ok();
    let log = fs::read(sandbox.path(LOG)).unwrap();
    for offset in (start..start + 160).step_by(5) {
        fs::write(sandbox.path(LOG), &log).unwrap();
        flip((sandbox.path(LOG), offset));
        let got = chunk(&sandbox, "get the-key").run();
        match got.code {
            Some(0) => assert_eq!(got.stdout, b"new"),
            _ => drop(got.fails(1, "is damaged")),
        }
    }
}

#[test]
fn store_that_is_newer_or_has_lost_files_is_left_alone() {
    let sandbox = Sandbox::new();
    chunk(&sandbox, "put k").run_with_input(b"kept").ok();
    for lost in [LOG, "data/chunkstore/index", "data/chunkstore/log"] {
        fs::rename(sandbox.path(lost), sandbox.path("aside")).unwrap();
        chunk(&sandbox, "ls").run().fails(1, "is missing");
        fs::rename(sandbox.path("aside"), sandbox.path(lost)).unwrap();
    }
    sandbox.write("data/chunkstore/FORMAT", b"HYCHUNKS\x02\0\0\0");
    chunk(&sandbox, "ls").run().fails(1, "upgrade Haulyard");
    sandbox.write("data/chunkstore/FORMAT", b"HYCHUNKS\x01\0\0\0");
    assert_eq!(chunk(&sandbox, "get k").run().ok().stdout, b"kept");
}

#[test]
fn damaged_index_is_reported() {
    let sandbox = Sandbox::new();
    chunk(&sandbox, "put k --label in=the-index").run().ok();
    // Enough dead space for the first segment to be indexed and deleted.
    for _ in 0..3 {
        chunk(&sandbox, "put filler")
            .run_with_input(&data(1, MIB))
            .ok();
    }
    assert!(!sandbox.path(LOG).exists());
    flip(find(&sandbox, b"the-index"));
    for command in ["get k", "verify"] {
        chunk(&sandbox, command).run().fails(1, "index is damaged");
    }
}

#[test]
fn wiped_block_never_passes_for_an_older_state() {
    let sandbox = Sandbox::new();
    for (line, data) in [("put k", "old"), ("put k", "NEWVALUE"), ("put other", "x")] {
        chunk(&sandbox, line).run_with_input(data.as_bytes()).ok();
    }
    let (path, offset) = find(&sandbox, b"NEWVALUE");
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[offset as usize / 4096 * 4096..][..4096].fill(0);
    std::fs::write(path, bytes).unwrap();
    assert_eq!(
        chunk(&sandbox, "get k").run().fails(1, "damaged").text(),
        ""
    );
}

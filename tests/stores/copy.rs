//! `haulyard chunk copy`.

use std::fs;

use serde_json::{Value, json};

use super::{MIB, Store, data};
use crate::support::{
    Ran, RunExt,
    proxy::CuttingProxy,
    stores::{Database, Minio},
};

fn copy(from: &Store, words: &str, to: &Store) -> Ran {
    from.chunk(format!("copy --json {words}").trim())
        .args(["--to", &to.url])
        .run()
}

fn totals(ran: &Ran) -> Value {
    let last = ran.json().pop().unwrap();
    json!([last["copied"], last["already_there"], last["failed"]])
}

#[test]
fn prefix_moves_to_s3_and_back_with_all_that_describes_it() {
    let minio = Minio::start();
    let (from, to, back) = (Store::embedded(), Store::at(minio.url()), Store::embedded());
    let objects = [
        ("mail/empty", 0),
        ("mail/large", 9 * MIB + 1),
        ("mail/small", 70_000),
    ];
    let described = "--chunk-size 300000 --content-type a/b --label 省=福建 --table t";
    for (key, len) in objects {
        from.put(&format!("{key} {described}"), &data(1, len));
    }
    from.put("other --table t", b"stays");
    assert_eq!(
        totals(&copy(&from, "mail/ --table t", &to).ok()),
        json!([3, 0, 0])
    );
    assert_eq!(
        totals(&copy(&from, "mail/ --table t", &to).ok()),
        json!([0, 3, 0])
    );
    copy(&to, "--table t --to-table u --to-family f", &back).ok();

    assert_eq!(
        back.keys("--table u --family f"),
        objects.map(|(key, _)| key)
    );
    for (key, len) in objects {
        let words = format!("{key} --table u --family f");
        back.assert_holds(&words, &data(1, len));
        let object = back
            .chunk(&format!("stat --json {words}"))
            .run()
            .ok()
            .json()
            .remove(0);
        let kept = json!([
            object["chunk_size"],
            object["content_type"],
            object["labels"]
        ]);
        assert_eq!(kept, json!([300_000, "a/b", {"省": "福建"}]));
    }
    assert_eq!(from.keys("--table t").len(), 4);
}

#[test]
fn objects_that_are_there_are_noticed_after_many_that_are_not() {
    let (from, to) = (Store::embedded(), Store::embedded());
    for n in 0..70 {
        from.put(&format!("{n:02}"), b"ours");
    }
    to.put("68", b"ours");
    to.put("69", b"theirs");
    assert_eq!(totals(&copy(&from, "", &to)), json!([68, 1, 1]));
    to.assert_holds("67", b"ours");
    to.assert_holds("69", b"theirs");
}

#[test]
fn other_object_in_the_way_is_kept_unless_told() {
    let (from, to) = (Store::embedded(), Store::embedded());
    from.put("a", b"ours");
    from.put("b", b"ours");
    to.put("a", b"theirs");
    let kept = from.chunk("copy").args(["--to", &to.url]).run();
    kept.fails(1, "not copied: \"a\": the destination has another object");
    to.assert_holds("a", b"theirs");
    assert_eq!(
        totals(&copy(&from, "--replace", &to).ok()),
        json!([1, 1, 0])
    );
    to.assert_holds("a", b"ours");

    from.chunk("copy --to-family spare").run().ok();
    from.assert_holds("b --family spare", b"ours");
    from.chunk("copy").run().fails(2, "--to");
}

#[test]
fn damaged_object_is_named_and_the_rest_are_copied() {
    let minio = Minio::start();
    let (from, to) = (Store::at(minio.url()), Store::embedded());
    let part = from.put("bad", &data(1, 10 * MIB));
    from.put("good", &data(2, 2 * MIB));
    let second_run = format!("store/parts/{part}/{:016x}", 8 * (MIB + 8));
    fs::remove_dir_all(minio.on_disk(&second_run)).unwrap();
    let ran = copy(&from, "", &to).fails(1, "");
    assert_eq!(
        (totals(&ran), &ran.json()[0]["key"]),
        (json!([1, 0, 1]), &json!("bad"))
    );
    assert_eq!(to.keys(""), ["good"]);
}

#[test]
fn killed_copy_between_servers_carries_on_inside_an_object() {
    let (from, to) = (Store::embedded(), Store::embedded());
    let whole = data(1, 200 * MIB);
    from.put("k", &whole);
    let [source, mut destination] =
        [&from, &to].map(|store| store.sandbox.serve(["chunkstore", "--store", &store.url]));
    let proxy = CuttingProxy::to(destination.port);
    let mut command =
        from.sandbox
            .haulyard(["chunk", "copy", "--json", "--server", &source.address]);
    command.args(["--to-server", &proxy.address]);

    // The client never runs more than 64 MiB ahead of what is durable.
    let mut first = command.start();
    while proxy.passed() < 70 * MIB as u64 {
        assert!(first.is_running());
        std::thread::yield_now();
    }
    first.kill();
    destination.restart();

    let second = command.run().ok();
    assert_eq!(totals(&second), json!([1, 0, 0]));
    let sent = second.json()[0]["bytes"].as_u64().unwrap();
    assert!(sent <= 168 * MIB as u64, "{sent}");
    destination.stop();
    to.assert_holds("k", &whole);
}

//! `haulyard chunk copy`.

use serde_json::{Value, json};

use super::{MIB, Store, data};
use crate::{
    chunkstore::commands::{stalling, written},
    support::{
        Ran, RunExt,
        stores::{Database, Minio},
        wait_until,
    },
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
fn killed_copy_between_servers_carries_on_inside_an_object() {
    let (from, to) = (Store::embedded(), Store::embedded());
    let whole = data(1, 64 * MIB);
    from.put("k", &whole);
    let [source, mut destination] =
        [&from, &to].map(|store| store.sandbox.serve(["chunkstore", "--store", &store.url]));
    let copy_to = |address: &str| {
        let mut command = from.sandbox.haulyard(["chunk", "copy", "--json"]);
        command.args(["--server", &source.address, "--to-server", address]);
        command
    };

    // A server makes an upload durable at least every 32 MiB.
    let mut first = copy_to(&stalling(destination.port, 48 * MIB)).start();
    wait_until("the data to arrive", || written(&destination) > 44 * MIB);
    first.kill();
    destination.restart();

    let second = copy_to(&destination.address).run().ok();
    assert_eq!(totals(&second), json!([1, 0, 0]));
    let sent = second.json()[0]["bytes"].as_u64().unwrap();
    assert!(sent <= 54 * MIB as u64, "{sent}");
    destination.stop();
    to.assert_holds("k", &whole);
}

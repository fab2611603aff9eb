//! ChunkStore as the destination.

use super::*;
use crate::support::{
    certs::Authority,
    ftp::{FtpServer, Scripted, count},
    wait_until,
};

const DEST: &str = "chunks://calls/raw/site";

/// The objects under the prefix, read back through `haulyard chunk`.
fn objects(home: &Sandbox, options: &[&str]) -> Tree {
    let chunk = |args: &[&str]| {
        home.haulyard(["chunk"])
            .args(args)
            .args(["--table", "calls", "--family", "raw"])
            .args(options)
            .run()
            .ok()
    };
    let read = |object: &Value| {
        let key = object["key"].as_str().unwrap();
        (
            key.strip_prefix("site/").unwrap().into(),
            chunk(&["get", key]).stdout,
        )
    };
    chunk(&["ls", "--json"]).json().iter().map(read).collect()
}

#[test]
fn files_become_objects_and_no_only_copy_is_replaced() {
    let (ftp, home) = (FtpServer::vsftpd(), Sandbox::new());
    let fetch = |options: &[&str]| {
        home.haulyard(["fetch", &ftp.url(), DEST, "-r"])
            .args(options)
            .run()
            .ok()
    };
    let mut expected = files(&[("a", "one"), ("sub/empty", "")]);
    expected.insert("large".into(), random_bytes(1, LARGE + 1));
    ftp.put_all(&expected);
    fetch(&[]);
    ftp.put("a", "longer");
    assert!(fetch(&[]).stderr.contains("2 unchanged"));
    fetch(&["--delete"]);
    assert_same(&tree(&ftp.root), &Tree::new());

    ftp.put("a", "second");
    fetch(&["--delete"]);
    ftp.put("a", "third");
    fetch(&[]);
    expected.extend(files(&[
        ("a", "longer"),
        ("a~1", "second"),
        ("a~2", "third"),
    ]));
    assert_same(&objects(&home, &[]), &expected);
}

#[test]
fn remote_store_that_goes_away_pauses_the_job() {
    let (ftp, home, store_home, all) = (
        FtpServer::vsftpd(),
        Sandbox::new(),
        Sandbox::new(),
        many(25),
    );
    let mut store = store_home.serve(["chunkstore"]);
    let server = home.serve(["fetch", "--chunk-server", &store.address]);
    ftp.put("first", "1");
    let mut watch = home.haulyard([
        "fetch",
        &ftp.url(),
        DEST,
        "--delete",
        "--watch",
        "--poll",
        "50ms",
        "--server",
        &server.address,
    ]);
    let watch = watch.start();
    wait_until("the first file", || count(&ftp.root) == 0);
    store.process.kill();
    ftp.put_all(&all);
    wait_until("the notice", || {
        watch.stderr().contains("paused, and removing nothing more")
    });
    assert_same(&tree(&ftp.root), &all);
    store.restart();
    wait_until("the other files", || count(&ftp.root) == 0);
    assert_same(
        &objects(&store_home, &["--server", &store.address]),
        &all.into_iter().chain(files(&[("first", "1")])).collect(),
    );
}

#[test]
fn killed_command_leaves_each_file_once_in_a_remote_store() {
    let (ftp, home, all) = (FtpServer::vsftpd(), Sandbox::new(), many(40));
    ftp.put_all(&all);
    let store = home.serve(["chunkstore"]);
    let mut fetch = home.haulyard([
        "fetch",
        &ftp.url(),
        DEST,
        "--delete",
        "--bandwidth",
        "20KB",
        "--chunk-server",
        &store.address,
    ]);
    for left in [35, 20] {
        let _killed = fetch.start();
        wait_until("some deletions", || count(&ftp.root) <= left);
    }
    fetch.run().ok();
    assert_same(&objects(&home, &["--server", &store.address]), &all);
    assert_same(&tree(&ftp.root), &Tree::new());
}

#[test]
fn each_store_has_its_own_ledger() {
    let (ftp, home, homes) = (
        FtpServer::vsftpd(),
        Sandbox::new(),
        [Sandbox::new(), Sandbox::new()],
    );
    ftp.put("a", "1");
    let servers = homes.each_ref().map(|home| home.serve(["chunkstore"]));
    for store in [
        ["--chunk-server", &servers[0].address],
        ["--chunk-server", &servers[1].address],
        ["--store", "one"],
        ["--store", "two"],
    ] {
        for expected in [1, 0] {
            let ran = home
                .haulyard(["fetch", &ftp.url(), DEST, "--json"])
                .args(store)
                .run()
                .ok();
            assert_eq!(
                ran.json()[0]["progress"]["files_done"],
                expected,
                "{store:?}"
            );
        }
    }
}

#[test]
fn retry_reaches_the_store_of_the_first_run_over_tls_and_no_other() {
    let ftp = Scripted::start(&[("a", b"1")], |client, verb, _| match verb {
        "PASS" if client.count(verb) == 1 => client.reply("530 Not today"),
        _ => Ok(false),
    });
    let (home, store_home) = (Sandbox::new(), Sandbox::new());
    let authority = Authority::new(&home.path("tls"));
    let issued = authority.issue("both");
    let [ca, certificate, key] =
        [&authority.file, &issued.certificate, &issued.key].map(|path| path.to_str().unwrap());
    let store = store_home.serve([
        "chunkstore",
        "--tls-cert",
        certificate,
        "--tls-key",
        key,
        "--client-ca",
        ca,
    ]);
    let address = format!("https://{}", store.address);
    let tls = [
        "--ca-file",
        ca,
        "--client-cert",
        certificate,
        "--client-key",
        key,
    ];

    let mut fetch = home.haulyard(["fetch", &ftp.url(), DEST, "--delete", "--json"]);
    let ran = fetch.args(["--chunk-server", &address]).args(tls).run();
    let job = ran.fails(1, "refused the login").json().remove(0);
    let mut retry = home.haulyard(["job", "retry", job["info"]["id"].as_str().unwrap()]);
    let ran = retry.args(tls).run();
    assert!(
        ran.code != Some(0) && ran.stderr.contains(&store.address),
        "{}",
        ran.stderr
    );
    assert_eq!(ftp.names(), ["a"]);
    retry.env("HAULYARD_CHUNK_SERVER", &address).run().ok();
    let options = [&["--server", &address], &tls[..]].concat();
    assert_same(&objects(&home, &options), &files(&[("a", "1")]));
}

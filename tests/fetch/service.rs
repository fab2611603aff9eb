//! Fetch on a server: gRPC, the journal, watches and feeds.

use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use super::*;
use crate::support::{
    ftp::{Brand, FtpServer, PASSWORD, count},
    process::Signal,
    tool, wait_until,
};

const SERVICE: &str = "haulyard.fetch.v1.FetchService";

#[test]
fn download_streams_progress_and_the_journal_pages() {
    let (ftp, home, all) = (FtpServer::vsftpd(), Sandbox::new(), many(30));
    ftp.put_all(&all);
    let server = home.serve(["fetch"]);
    let call = |method: &str, request: Value| {
        server.grpcurl(&format!("{SERVICE}/{method}"), &request.to_string())
    };

    let ran = call(
        "Download",
        json!({"url": ftp.url(), "destination": "in", "id": "one"}),
    )
    .ok();
    let replies = ran.json();
    assert_eq!(replies[0]["job"]["info"]["state"], "JOB_STATE_RUNNING");
    let last = &replies.last().unwrap()["job"];
    assert_eq!(
        (&last["info"]["state"], &last["progress"]["filesDone"]),
        (&json!("JOB_STATE_SUCCEEDED"), &json!("30"))
    );
    assert_same(&tree(&home.path("data/files/in")), &all);
    assert!(!ran.text().contains(PASSWORD) && !server.log().contains(PASSWORD));
    assert_eq!(server.metric(&["haulyard_fetch_files_total"]), 30.0);

    let first = call("ListFiles", json!({"name": "file-2?.dat", "page_size": 6}))
        .ok()
        .json()
        .remove(0);
    let second = call(
        "ListFiles",
        json!({"name": "file-2?.dat", "page_token": first["nextPageToken"]}),
    )
    .ok()
    .json()
    .remove(0);
    let records: Vec<_> = [&first, &second]
        .iter()
        .flat_map(|page| page["files"].as_array().unwrap())
        .collect();
    assert_eq!(records.len(), 10);
    for record in records {
        let contents = &all[record["storedAs"].as_str().unwrap().as_bytes()];
        assert_eq!(record["xxh128"], format!("{:032x}", xxh3_128(contents)));
    }
    call("DeleteJob", json!({"id": "one"})).ok();
    assert_eq!(call("ListFiles", json!({})).ok().json(), [json!({})]);
}

#[test]
fn server_keeps_callers_within_its_files_and_hosts() {
    let (ftp, home) = (FtpServer::vsftpd(), Sandbox::new());
    let server = home.serve(["fetch", "--allow-host", "127.0.0.2"]);
    let fetch = |destination| {
        home.haulyard([
            "fetch",
            &ftp.url(),
            destination,
            "--server",
            &server.address,
        ])
        .run()
    };
    fetch("../outside").fails(1, "leads outside");
    fetch("inside").fails(1, "--allow-host");
    fetch("chunks://a/b/c").fails(1, "ChunkStore");
}

#[test]
fn job_and_its_journal_carry_on_through_a_restart_of_the_server() {
    let (ftp, home, all) = (
        FtpServer::start(Brand::ProFtpd, "ftp", &[]),
        Sandbox::new(),
        many(200),
    );
    ftp.put_all(&all);
    let mut server = home.serve(["fetch"]);
    let address = server.address.clone();
    let remote = |args: &[&str]| {
        let mut command = home.haulyard(args);
        command.args(["--json", "--server", &address]);
        command
    };
    let mut fetch = remote(&[
        "fetch",
        &ftp.url(),
        "in",
        "--delete",
        "--bandwidth",
        "200KB",
    ])
    .start();
    wait_until("some files", || count(&home.path("data/files/in")) > 10);
    let id = remote(&["job", "ls"]).run().ok().json()[0]["info"]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut follower = remote(&["fetch", "journal", &id, "--follow"]).start();
    wait_until("some records", || !follower.stdout().is_empty());
    server.restart();
    fetch.wait().ok();
    assert_same(&tree(&home.path("data/files/in")), &all);

    let records = follower.wait().ok().json();
    let names: std::collections::BTreeSet<_> = records
        .iter()
        .map(|record| record["name"].as_str().unwrap().as_bytes())
        .collect();
    assert!(names.into_iter().eq(all.keys()));
    let cursor = records[99]["cursor"].to_string();
    assert_eq!(
        remote(&["fetch", "journal", &id, "--follow", "--cursor", &cursor])
            .run()
            .ok()
            .json(),
        records[100..]
    );
}

#[test]
fn watch_rides_through_a_restart_of_the_ftp_server() {
    let (mut ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.stop();
    let mut watch = user
        .command(
            &ftp.url(),
            &["--watch", "--poll", "50ms", "--settle", "100ms", "--delete"],
        )
        .start();
    for (outage, name) in [(1, "a"), (2, "b")] {
        wait_until("the notice", || {
            watch
                .stderr()
                .matches("waiting to connect: cannot reach")
                .count()
                >= outage
        });
        fs::write(ftp.path(name), name).unwrap();
        ftp.restart();
        wait_until("the file to move", || !ftp.path(name).exists());
        ftp.stop();
    }
    watch.signal(Signal::INT);
    watch.wait().fails(1, "2 files fetched and deleted");
    assert_same(&user.files(), &files(&[("a", "a"), ("b", "b")]));
}

#[test]
fn watch_closes_idle_connections_and_remakes_its_destination() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&many(200));
    let _watch = user
        .command(&ftp.url(), &["--watch", "--poll", "1h", "--delete"])
        .start();
    wait_until("the files", || count(&ftp.root) == 0);
    wait_until("the connections to close", || ftp.sessions().is_empty());
    ftp.put("a", "1");
    fs::remove_dir_all(&user.out).unwrap();
    wait_until("the file", || user.files() == files(&[("a", "1")]));
}

#[test]
fn feeds_follow_the_settings_file() {
    let (ftp, home) = (FtpServer::start(Brand::ProFtpd, "ftp", &[]), Sandbox::new());
    ftp.put_all(&files(&[("a/1", "1"), ("b/2", "2")]));
    let url = ftp.url().replace(&format!(":{PASSWORD}"), "");
    let secret = home.write("secret", "wrong\n");
    let feed = |name: &str, more: &str| {
        format!(
            "[[fetch.feed]]\nname = '{name}'\nurl = '{url}{name}'\npassword-file = {secret:?}\ndestination = '{name}'\npoll = '50ms'\n{more}\n"
        )
    };
    let configure = |text: String| home.write("settings.toml", text);
    configure(feed("a", "delet = true"));
    home.haulyard(["serve", "fetch", "--config", "settings.toml"])
        .run()
        .fails(2, "delet");

    configure(feed("a", ""));
    let mut server = home.serve(["fetch", "--config", "settings.toml"]);
    let mut ls = home.haulyard(["job", "ls", "--server", &server.address]);
    let mut shows = |text: &str| ls.run().ok().text().contains(text);
    wait_until("the refusal", || shows("refused the login"));
    home.write("secret", format!("{PASSWORD}\n"));
    server.reload();
    wait_until("the first file", || shows("(1)"));
    assert!(
        server.metric(&[
            "haulyard_fetch_feed_last_poll_timestamp_seconds",
            r#"feed="a""#
        ]) > 1e9
    );

    configure(feed("a", "delete = true\nshard = '0/1'\nbandwidth = '1MB'") + &feed("b", ""));
    server.reload();
    wait_until("both feeds", || {
        !ftp.path("a/1").exists() && home.path("data/files/b/2").exists()
    });
    server.stop();
    ftp.put_all(&files(&[("a/3", "3"), ("b/4", "4")]));
    configure(feed("b", ""));
    server.restart();
    wait_until("the remaining feed", || {
        home.path("data/files/b/4").exists()
    });
    assert!(ftp.path("a/3").exists() && !shows("feed-a"));
    assert!(
        tree(&home.path("data"))
            .values()
            .all(|bytes| !String::from_utf8_lossy(bytes).contains(PASSWORD))
    );
}

#[test]
fn terminal_gets_a_bar() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put("a", random_bytes(1, LARGE));
    let line = format!(
        "stty cols 150 rows 20; {} fetch {} out --data data --bandwidth 3MB",
        env!("CARGO_BIN_EXE_haulyard"),
        ftp.url()
    );
    let ran = tool("script")
        .args(["-qec", &line, "/dev/null"])
        .env("TERM", "xterm")
        .current_dir(user.home.path(""))
        .run()
        .ok();
    assert!(
        ran.text().contains("█░") && ran.text().contains("MiB/s"),
        "{}",
        ran.text()
    );
}

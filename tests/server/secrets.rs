//! Every service is given a marked password or token, succeeds and fails, and never shows the mark.

use std::process::Command;

use super::{DOWNLOAD, SWEEP};
use crate::support::{
    RunExt, Sandbox, Server, free_port, ftp::PASSWORD as MARK, redis::Redis, tool, wait_until,
};

#[test]
fn marked_secret_is_in_no_log_error_metric_reply_or_record() {
    let (sandbox, ftp) = (Sandbox::new(), super::ftp_that_checks_passwords());
    ftp.put("a", "one");
    let redis = Redis::with(&format!("user me on >{MARK} ~* +@all"));
    // Such a server answers "unknown command", and quotes the arguments.
    let echoing = Redis::with("rename-command AUTH \"\"\nrename-command HELLO \"\"");
    let redis_url = |port| format!("redis://me:{MARK}@127.0.0.1:{port}");
    let (token, wrong) = (format!("token-{MARK}"), format!("wrong-{MARK}"));
    sandbox.write("keys", "a\n");

    let feed = |name, url| {
        format!("[[fetch.feed]]\nname = '{name}'\nurl = '{url}'\ndestination = '{name}'\n")
    };
    let feeds = feed("good", ftp.url()) + &feed("refused", ftp.url().replace(MARK, &wrong));
    let settings = sandbox.write("settings.toml", &feeds);
    let mut command =
        sandbox.haulyard(["serve", "--log-level", "trace", "--config", "settings.toml"]);
    command.env("HAULYARD_TOKEN", &token);
    let mut server = Server::start(command);

    let mut seen = String::new();
    let mut expect = |command: &mut Command, succeeds: Option<bool>| {
        let ran = command.run();
        assert!(
            succeeds.is_none_or(|succeeds| succeeds == (ran.code == Some(0))),
            "{command:?}: {}",
            ran.stderr
        );
        seen += &format!("{}{}", ran.text(), ran.stderr);
    };
    let urls = |good: String, closed: String| {
        let scheme = good.split_once(':').unwrap().0.to_owned();
        let malformed = [
            format!("{scheme}://me:{MARK}/x@127.0.0.1"),
            format!("me:{MARK}@127.0.0.1"),
            format!("{scheme}://me:{MARK}@127.0.0.1:x"),
        ];
        let failing = [good.replace(MARK, &wrong), closed]
            .into_iter()
            .chain(malformed);
        [(good, true)]
            .into_iter()
            .chain(failing.map(|url| (url, false)))
            .collect::<Vec<_>>()
    };
    let fetches = urls(ftp.url(), ftp.url_at(free_port()));
    let mut sweeps = urls(redis_url(redis.port), redis_url(free_port()));
    sweeps.push((redis_url(echoing.port), false));

    for (place, local) in [
        (["--data", "local"], true),
        (["--server", &server.address], false),
    ] {
        let haulyard = |args: &[&str], token: &str| {
            let mut command = sandbox.haulyard(args);
            command
                .args(place)
                .args(["--log-level", "trace"])
                .env("HAULYARD_TOKEN", token);
            command
        };
        for (url, succeeds) in &fetches {
            expect(
                &mut haulyard(&["fetch", url, "in", "--json"], &token),
                Some(*succeeds),
            );
        }
        for (url, succeeds) in &sweeps {
            expect(
                &mut haulyard(&["sweep", url, "--keys", "keys", "--json"], &token),
                Some(*succeeds),
            );
        }
        for args in [
            &["chunk", "put", "a"][..],
            &["ip", "locate", "1.0.1.1"],
            &["job", "ls"],
            &["job", "ls", "--json"],
            &["fetch", "journal"],
        ] {
            expect(&mut haulyard(args, &token), Some(true));
            expect(&mut haulyard(args, &wrong), Some(local));
        }
    }
    let requests = fetches.iter().map(|(url, _)| {
        (
            DOWNLOAD,
            serde_json::json!({ "url": url, "destination": "raw" }),
        )
    });
    for (method, request) in requests.chain(
        sweeps
            .iter()
            .map(|(url, _)| (SWEEP, serde_json::json!({ "url": url, "keys": ["a"] }))),
    ) {
        let header = format!("authorization: Bearer {token}");
        expect(
            tool("grpcurl").args([
                "-plaintext",
                "-H",
                &header,
                "-d",
                &request.to_string(),
                &server.address,
                method,
            ]),
            None,
        );
    }
    expect(
        sandbox
            .haulyard(["serve", "--help"])
            .env("HAULYARD_TOKEN", &token)
            .env(
                "HAULYARD_STORE",
                format!("cassandra://me:{MARK}@127.0.0.1:1/b"),
            ),
        Some(true),
    );
    expect(
        &mut sandbox.haulyard([
            "serve",
            "chunkstore",
            "--listen",
            "127.0.0.1:0",
            "--store",
            &format!("nosuch://me:{MARK}@127.0.0.1"),
        ]),
        Some(false),
    );

    expect(
        &mut sandbox.haulyard([
            "job",
            "ls",
            "--server",
            &format!("http://me:{MARK}@127.0.0.1:1"),
        ]),
        Some(false),
    );
    expect(
        &mut sandbox.haulyard(["sweep", "--keys", "keys", "surplus", &redis_url(redis.port)]),
        Some(false),
    );

    wait_until("the feed's file", || {
        sandbox.path("data/files/good/a").exists()
    });
    for broken in [
        format!("{feeds}password = {MARK}"),
        format!("{feeds}pasword = '{MARK}'"),
        format!("{feeds}password = ['{MARK}']"),
        format!("otlp-endpoint = 'http://me:{MARK}@a:1'"),
        feed("bad", format!("ftp://me:{MARK}/x@a")),
    ] {
        sandbox.write(&settings, broken);
        server.reload();
    }
    seen += &server.metrics();
    seen += &server.stop().stderr;
    assert_eq!(
        seen.lines()
            .filter(|line| line.contains(MARK))
            .collect::<Vec<_>>(),
        [""; 0]
    );

    let holders = tool("grep")
        .args(["-rlF", "--exclude=settings.toml", MARK])
        .arg(sandbox.path(""))
        .run();
    assert_eq!(holders.text(), "");
}

//! The ways to reach a Redis, and the ways to be refused.

use std::{fs, path::Path};

use super::{Sweeper, job_id};
use crate::support::{
    RunExt,
    certs::Authority,
    free_port,
    redis::{Redis, Twemproxy},
};

/// Everything in the files under `dir`.
fn contents(dir: &Path) -> String {
    let read = |path: &Path| {
        if path.is_dir() {
            contents(path)
        } else {
            String::from_utf8_lossy(&fs::read(path).unwrap()).into()
        }
    };
    fs::read_dir(dir)
        .unwrap()
        .map(|entry| read(&entry.unwrap().path()))
        .collect()
}

#[test]
fn tls_needs_a_trusted_certificate() {
    let (sweeper, port) = (Sweeper::numbered(5100), free_port());
    let authority = Authority::new(&sweeper.sandbox.path("certs"));
    let issued = authority.issue("redis");
    let (certificate, key) = (issued.certificate.display(), issued.key.display());
    let redis = Redis::with(&format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no"
    ));
    redis.fill(5000);
    let url = format!("rediss://localhost:{port}");
    sweeper.command(&url, "").run().fails(1, "--ca-file");
    sweeper.sweep(&url, "--ca-file certs/ca.pem");
    sweeper.expect(5000, 5100);
}

#[test]
fn database_is_chosen_over_tcp_and_over_a_unix_socket() {
    let sweeper = Sweeper::numbered(20);
    let socket = sweeper.sandbox.path("redis.sock");
    let redis = Redis::with(&format!("unixsocket {}", socket.display()));
    redis.fill(10);
    redis.run("SWAPDB 0 3");
    for url in [
        format!("{}/3", redis.url()),
        format!("redis+unix://{}?db=3", socket.display()),
    ] {
        sweeper.sweep(&url, "");
        sweeper.expect(10, 20);
    }
    sweeper
        .command(&format!("{}/99", redis.url()), "")
        .run()
        .fails(1, "refused database 99");
}

#[test]
fn denied_key_fails_alone() {
    let (redis, sweeper) = (
        Redis::start(),
        Sweeper::of(["key:0", "secret", "key:1", "key:9"]),
    );
    redis.fill(2);
    redis.run("SET secret 1");
    redis.run("ACL SETUSER reader on >pw ~key:* +@read");
    let url = redis.url().replace("//", "//reader:pw@");
    sweeper
        .command(&url, "--format tsv")
        .run()
        .fails(1, "1 of 4 keys failed");
    assert_eq!(sweeper.read("out"), "key:0\tvalue:0\nkey:1\tvalue:1\n");
    assert_eq!(sweeper.read("out.missing"), "key:9\n");
    assert!(sweeper.read("out.failed").starts_with("secret\tdenied\t"));
}

#[test]
fn password_comes_from_the_url_the_environment_or_netrc_and_shows_nowhere() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(10));
    redis.fill(10);
    redis.run("ACL SETUSER me on >right-MARK ~* +@all");
    redis.run("CONFIG SET requirepass right-MARK");
    let (url, mut said) = (redis.url(), String::new());
    let mut run = |url: &str, password: &str, code, words| {
        let ran = sweeper
            .command(url, "")
            .env("HAULYARD_PASSWORD", password)
            .run()
            .fails(code, words);
        said += &format!("{}{}", ran.stderr, ran.text());
        ran
    };
    run(&url.replace("//", "//:right-MARK@"), "", 0, "");
    run(&format!("{url}?password=right-MARK"), "wrong", 0, "");
    run(&url, "right-MARK", 0, "");
    run(
        &url.replace("//", "//right-MARK@"),
        "",
        2,
        "redis://:PASSWORD@host",
    );
    let id = job_id(&run(
        &url,
        "wrong-MARK",
        1,
        "refused the user name or password",
    ));

    sweeper
        .sandbox
        .write(".netrc", "machine 127.0.0.1 login me password right-MARK");
    run(&url, "", 1, "needs a password");
    run(&url.replace("//", "//me@"), "", 0, "");
    sweeper
        .haulyard(&format!("job retry {id}"))
        .env("HAULYARD_PASSWORD", "right-MARK")
        .run()
        .ok();
    assert!(!(said + &contents(&sweeper.sandbox.path("data"))).contains("MARK"));
}

#[test]
fn twemproxy_is_swept_though_it_hangs_up_on_other_commands() {
    let (servers, sweeper) = ([Redis::start(), Redis::start()], Sweeper::numbered(5100));
    let proxy = Twemproxy::start(&sweeper.sandbox.path(""), &servers.each_ref());
    // Whichever server it picks has the key.
    for server in &servers {
        server.fill(5000);
        server.run("HSET hash f v");
    }
    sweeper.sweep(&proxy.url, "");
    sweeper.expect(5000, 5100);
    assert!(servers.iter().all(|server| server.calls("mget") > 0));
    let ran = sweeper
        .haulyard(&format!("sweep {} --keys - --format tsv --ttl", proxy.url))
        .run_with_input(b"hash");
    assert_eq!(ran.ok().text(), "hash\t{\"f\":\"v\"}\t-1\n");
    sweeper
        .haulyard(&format!("sweep {} --match *", proxy.url))
        .run()
        .fails(1, "hangs up on SCAN");
}

#[test]
fn server_dials_only_allowed_hosts() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(1));
    let server = sweeper
        .sandbox
        .serve(["kvsweep", "--allow-host", "127.0.0.2"]);
    sweeper
        .command(&redis.url(), &format!("--server {}", server.address))
        .run()
        .fails(1, "--allow-host");
    assert_eq!(redis.calls("ping"), 0);
}

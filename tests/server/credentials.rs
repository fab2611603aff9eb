//! TLS, client certificates and tokens, and renewing them while the server runs.

use std::fs;

use super::LOCATE;
use crate::support::{Ran, RunExt, Sandbox, Server, certs::Authority, tool, wait_until};

const TLS: [&str; 4] = ["--tls-cert", "a/server.pem", "--tls-key", "a/server.key"];

fn with_token(sandbox: &Sandbox, server: &Server, token: &str, args: &[&str]) -> Ran {
    sandbox
        .haulyard(args)
        .args(["--server", &server.address])
        .env("HAULYARD_TOKEN", token)
        .run()
}

fn over_tls(sandbox: &Sandbox, server: &Server, args: &[&str]) -> Ran {
    sandbox
        .haulyard(args)
        .args(["--server", &format!("https://localhost:{}", server.port)])
        .run()
}

#[test]
fn full_token_writes_read_token_reads_and_health_needs_neither() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "full",
        "\u{feff}# operators\r\n\r\nfull-1\r\n  full-2  \r\n",
    );
    sandbox.write("read", "read-1\n");
    let server = sandbox.serve(["--token-file", "full", "--read-token-file", "read"]);
    let run = |token, args: &[&str]| with_token(&sandbox, &server, token, args);

    run("full-2", &["chunk", "put", "a"]).ok();
    run("", &["chunk", "stat", "a", "--token-file", "full"]).ok();
    run("read-1", &["chunk", "get", "a"]).ok();
    run("read-1", &["job", "ls"]).ok();
    run("read-1", &["chunk", "rm", "a"]).fails(1, "read-only");
    run("read-1", &["fetch", "ftp://127.0.0.1:1/", "in"]).fails(1, "read-only");
    run("read-1", &["sweep", "redis://127.0.0.1:1", "--match", "*"]).fails(1, "read-only");
    run("", &["chunk", "get", "a"]).fails(1, "needs a token");
    for wrong in ["full-", "full-11", "FULL-1", "# operators"] {
        run(wrong, &["chunk", "get", "a"]).fails(1, "does not know that token");
    }
    run("", &["health"]).ok();

    assert!(
        server
            .grpcurl(LOCATE, "{}")
            .stderr
            .contains("needs a token")
    );
    let mut by_hand = tool("grpcurl");
    by_hand.args([
        "-plaintext",
        "-H",
        "authorization: bearer read-1",
        "-d",
        r#"{"ip":"1.0.1.1"}"#,
        &server.address,
        LOCATE,
    ]);
    assert!(by_hand.run().ok().text().contains("福州市"));
}

#[test]
fn only_methods_that_change_nothing_are_open_to_a_read_token() {
    let mut open: Vec<_> = haulyard::proto::DESCRIPTORS
        .services()
        .flat_map(|service| service.methods().collect::<Vec<_>>())
        .filter(|method| {
            method
                .method_descriptor_proto()
                .options
                .as_ref()
                .is_some_and(|options| options.idempotency_level == Some(1))
        })
        .map(|method| method.name().to_owned())
        .collect();
    open.sort();
    open.dedup();
    let expected = "BatchLocate Export Get GetJob GetTable List ListFiles ListJobs Locate LocatePacked QueryWrite Read ReadResults Stat Verify WatchFiles WatchJob";
    assert_eq!(open.join(" "), expected);
}

#[test]
fn tokens_are_renewed_without_a_restart_and_an_emptied_file_admits_nobody() {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", "old");
    sandbox.write("readers", "reader");
    let server = sandbox.serve([
        "kvsweep",
        "--token-file",
        "tokens",
        "--read-token-file",
        "readers",
    ]);
    // Trouble with one file does not hold up the other.
    fs::remove_file(sandbox.path("readers")).unwrap();
    let admitted = |token| with_token(&sandbox, &server, token, &["job", "ls"]).code == Some(0);

    sandbox.write("tokens", "new");
    wait_until("the new token", || admitted("new"));
    assert!(!admitted("old"));

    fs::remove_file(sandbox.path("tokens")).unwrap();
    wait_until("the warning", || {
        server.log().contains("cannot read tokens")
    });
    assert!(admitted("new") && !admitted(""));

    sandbox.write("tokens", "");
    wait_until("the token's end", || !admitted("new"));
    assert!(!admitted(""));
}

#[test]
fn token_file_without_a_usable_token_is_refused() {
    let sandbox = Sandbox::new();
    for (contents, cause) in [
        ("# none yet\n", "hold no token"),
        ("abc\ndef for ops\n", "line 2"),
    ] {
        sandbox.write("tokens", contents);
        sandbox
            .haulyard(["serve", "--listen", "127.0.0.1:0", "--token-file", "tokens"])
            .run()
            .fails(1, cause);
    }
}

#[test]
fn server_certificate_is_verified_and_renewed_without_a_restart() {
    let sandbox = Sandbox::new();
    Authority::new(&sandbox.path("a")).issue("server");
    let renewed = Authority::new(&sandbox.path("b")).issue("server");
    let server = sandbox.serve([&["kvsweep"][..], &TLS].concat());
    let trusting = |authority| over_tls(&sandbox, &server, &["health", "--ca-file", authority]);

    trusting("a/ca.pem").ok();
    trusting("b/ca.pem").fails(1, "certificate");
    over_tls(&sandbox, &server, &["health"]).fails(1, "certificate");
    sandbox
        .haulyard(["health", "--server", &server.address])
        .run()
        .fails(1, "https://");

    // Half renewed, the pair does not match, and the old one stays.
    fs::copy(renewed.certificate, sandbox.path("a/server.pem")).unwrap();
    wait_until("the warning", || {
        server.log().contains("keeping the credentials in use")
    });
    trusting("a/ca.pem").ok();
    fs::copy(renewed.key, sandbox.path("a/server.key")).unwrap();
    wait_until("the new certificate", || {
        trusting("b/ca.pem").code == Some(0)
    });
}

#[test]
fn client_certificate_is_needed_for_all_but_health() {
    let sandbox = Sandbox::new();
    let authority = Authority::new(&sandbox.path("a"));
    authority.issue("server");
    authority.issue("client");
    Authority::new(&sandbox.path("b")).issue("client");
    let server = sandbox.serve([&["kvsweep", "--client-ca", "a/ca.pem"][..], &TLS].concat());
    let run = |args: &[&str]| {
        over_tls(
            &sandbox,
            &server,
            &[args, &["--ca-file", "a/ca.pem"]].concat(),
        )
    };

    run(&[
        "job",
        "ls",
        "--client-cert",
        "a/client.pem",
        "--client-key",
        "a/client.key",
    ])
    .ok();
    run(&[
        "job",
        "ls",
        "--client-cert",
        "b/client.pem",
        "--client-key",
        "b/client.key",
    ])
    .fails(1, "Haulyard server");
    run(&["job", "ls"]).fails(1, "needs a client certificate");
    run(&["health"]).ok();
}

//! With no settings, a server lets nobody else in, and callers reach nothing that they should not.

use std::{fs, os::unix::fs::PermissionsExt};

use super::{DOWNLOAD, SWEEP, endless_fetch, redis_with_keys};
use crate::support::{
    RunExt, Sandbox, Server,
    ftp::{FtpServer, PASSWORD},
    wait_until,
};

fn download(server: &Server, url: &str, destination: &str) -> String {
    let ran = server.grpcurl(
        DOWNLOAD,
        &serde_json::json!({ "url": url, "destination": destination }).to_string(),
    );
    format!("{}{}", ran.text(), ran.stderr)
}

#[test]
fn it_listens_on_loopback_and_beyond_only_with_credentials() {
    let sandbox = Sandbox::new();
    assert!(
        sandbox
            .haulyard(["serve", "--help"])
            .run()
            .ok()
            .text()
            .contains("[default: 127.0.0.1:50051]")
    );
    for address in ["0.0.0.0:0", "[::]:0"] {
        sandbox
            .haulyard(["serve", "--listen", address])
            .run()
            .fails(2, "--token-file");
    }
    sandbox
        .haulyard(["serve", "--listen", "0.0.0.0:0"])
        .env("HAULYARD_TOKEN", " ")
        .run()
        .fails(2, "--token-file");
}

#[test]
fn server_that_others_can_call_dials_nowhere_until_told() {
    let sandbox = Sandbox::new();
    let (ftp, redis) = (FtpServer::vsftpd(), redis_with_keys(&sandbox, 1));
    let token = format!("{:032x}", rand::random::<u128>());
    let (wide, mesh) = (["--listen", "0.0.0.0:0"], ["--mesh-auth"]);
    for (settings, allowed) in [
        (&wide[..], None),
        (&mesh, None),
        (&mesh, Some(("127.0.0.2", false))),
        (&[], Some(("127.0.0.2", false))),
        (&mesh, Some(("localhost", true))),
        (&wide, Some(("127.0.0.0/8", true))),
    ] {
        let mut command = sandbox.haulyard(["serve", "fetch", "kvsweep"]);
        command
            .args(settings)
            .args(allowed.map(|(host, _)| format!("--allow-host={host}")))
            .env("HAULYARD_TOKEN", &token);
        let server = Server::start(command);
        for args in [
            &["fetch", &ftp.url(), "in"][..],
            &["sweep", &redis.url(), "--keys", "keys"],
        ] {
            let ran = sandbox
                .haulyard(args)
                .args(["--server", &server.address])
                .env("HAULYARD_TOKEN", &token)
                .run();
            match allowed {
                Some((_, true)) => ran.ok(),
                _ => ran.fails(1, "--allow-host"),
            };
        }
    }
}

#[test]
fn callers_files_stay_under_the_files_directory() {
    let sandbox = Sandbox::new();
    let ftp = FtpServer::vsftpd();
    ftp.put("a", "one");
    let server = sandbox.serve(["fetch"]);
    assert!(download(&server, &ftp.url(), "in").contains("JOB_STATE_SUCCEEDED"));
    assert_eq!(fs::read(sandbox.path("data/files/in/a")).unwrap(), b"one");

    let outside = sandbox.path("outside");
    fs::create_dir(&outside).unwrap();
    std::os::unix::fs::symlink(&outside, sandbox.path("data/files/link")).unwrap();
    for destination in [
        "../../outside",
        "in/../../../outside",
        outside.to_str().unwrap(),
        "link",
        "link/deeper",
    ] {
        let reply = download(&server, &ftp.url(), destination);
        assert!(
            reply.contains("ERROR_REASON_PATH_NOT_ALLOWED"),
            "{destination}: {reply}"
        );
    }
    assert_eq!(fs::read_dir(outside).unwrap().count(), 0);
}

#[test]
fn servers_own_password_goes_only_to_the_host_that_it_names() {
    let sandbox = Sandbox::new();
    let ftp = super::ftp_that_checks_passwords();
    let url = url::Url::parse(&ftp.url()).unwrap();
    let user = url.username();
    sandbox.write(".netrc", format!("machine localhost login {user} password {PASSWORD}\ndefault login {user} password {PASSWORD}\n"));
    let mut command = sandbox.haulyard(["serve", "fetch", "kvsweep"]);
    command.env("HAULYARD_PASSWORD", PASSWORD);
    let server = Server::start(command);

    assert!(
        download(&server, &format!("ftp://localhost:{}/", ftp.port), "a")
            .contains("JOB_STATE_SUCCEEDED")
    );
    let unnamed = download(
        &server,
        &format!("ftp://{user}@127.0.0.1:{}/", ftp.port),
        "b",
    );
    assert!(
        unnamed.contains("ERROR_REASON_REMOTE_LOGIN_REFUSED"),
        "{unnamed}"
    );

    let redis = crate::support::redis::Redis::with(&format!("user {user} on >{PASSWORD} ~* +@all"));
    let sweep = |host| {
        let ran = server.grpcurl(
            SWEEP,
            &format!(
                r#"{{"url":"redis://{user}@{host}:{}","keys":["a"]}}"#,
                redis.port
            ),
        );
        format!("{}{}", ran.text(), ran.stderr)
    };
    assert!(sweep("localhost").contains("JOB_STATE_SUCCEEDED"));
    assert!(sweep("127.0.0.1").contains("no password is given"));
}

#[test]
fn job_keeps_its_password_in_a_private_file_until_it_ends() {
    let sandbox = Sandbox::new();
    let ftp = FtpServer::vsftpd();
    let server = sandbox.serve(["fetch"]);
    let (_command, id) = endless_fetch(&sandbox, &ftp, &["--server", &server.address]);
    assert_eq!(
        fs::metadata(sandbox.path("data"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o700
    );
    let file = sandbox.path(format!("data/jobs/fetch/{id}/password"));
    assert_eq!(
        fs::metadata(&file).unwrap().permissions().mode() & 0o777,
        0o600
    );

    sandbox
        .haulyard(["job", "cancel", &id, "--server", &server.address])
        .run()
        .ok();
    wait_until("the password to go", || !file.exists());
}

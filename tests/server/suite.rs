//! The suite as a new user meets it.

use std::net::TcpListener;

use super::redis_with_keys;
use crate::support::{RunExt, Sandbox, Server, free_port, ftp::FtpServer, tool};

const SERVICES: [(&str, &str); 4] = [
    ("chunkstore", "haulyard.chunkstore.v1.ChunkStoreService"),
    ("fetch", "haulyard.fetch.v1.FetchService"),
    ("iplocate", "haulyard.iplocate.v1.IpLocateService"),
    ("kvsweep", "haulyard.kvsweep.v1.KvSweepService"),
];

fn grpcurl(server: &Server, args: &[&str]) -> String {
    tool("grpcurl")
        .args(["-plaintext", &server.address])
        .args(args)
        .run()
        .ok()
        .text()
        .to_owned()
}

fn listed(server: &Server) -> Vec<String> {
    grpcurl(server, &["list"])
        .lines()
        .filter(|name| !name.starts_with("grpc."))
        .map(str::to_owned)
        .collect()
}

#[test]
fn grpcurl_lists_describes_and_checks_all_four() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve([""; 0]);
    assert_eq!(listed(&server), SERVICES.map(|(_, name)| name));
    for (_, name) in SERVICES {
        let description = grpcurl(&server, &["describe", name]);
        assert!(
            description.lines().nth(1).unwrap().starts_with("// "),
            "{description}"
        );
        let health = server
            .grpcurl(
                "grpc.health.v1.Health/Check",
                &format!(r#"{{"service":"{name}"}}"#),
            )
            .ok();
        assert_eq!(health.json()[0]["status"], "SERVING");
    }
    for version in ["v1", "v1alpha"] {
        let method = format!("grpc.reflection.{version}.ServerReflection/ServerReflectionInfo");
        assert!(
            server
                .grpcurl(&method, r#"{"list_services":""}"#)
                .ok()
                .text()
                .contains("FetchService")
        );
    }
}

#[test]
fn readme_calls_work_as_written() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    ftp.put("outbox/a", "one");
    let redis = redis_with_keys(&sandbox, 0);
    redis.run("SET user:1 Fuzhou");
    let server = sandbox.serve([""; 0]);

    let readme = include_str!("../../README.md")
        .replace("\\\n", "")
        .replace("127.0.0.1:50051", &server.address)
        .replace("ftp://user:password@ftp.example.com/", &ftp.url())
        .replace("redis://127.0.0.1:6379", &redis.url());
    let calls: Vec<_> = readme
        .lines()
        .filter_map(|line| line.strip_prefix("grpcurl "))
        .collect();
    let expected = ["福州市", r#""size": "5""#, "JOB_STATE_SUCCEEDED", "Fuzhou"];
    assert_eq!(calls.len(), expected.len());
    for (call, expected) in calls.into_iter().zip(expected) {
        let ran = tool("sh")
            .args(["-c", &format!("\"$0\" {call}")])
            .arg(tool("grpcurl").get_program())
            .run()
            .ok();
        assert!(ran.text().contains(expected), "{call}: {}", ran.text());
    }
    assert!(sandbox.path("data/files/inbox/a").exists());
}

#[test]
fn four_processes_share_a_data_directory_and_each_lists_only_itself() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    ftp.put("a", "one");
    let redis = redis_with_keys(&sandbox, 1);
    let servers = SERVICES.map(|(service, _)| sandbox.serve([service]));
    let commands = [
        &["chunk", "put", "a"][..],
        &["fetch", &ftp.url(), "in"],
        &["ip", "locate", "1.0.1.1"],
        &["sweep", &redis.url(), "--keys", "keys"],
    ];
    for (n, (server, (_, name))) in servers.iter().zip(SERVICES).enumerate() {
        assert_eq!(listed(server), [name]);
        sandbox
            .haulyard(commands[n])
            .args(["--server", &server.address])
            .run()
            .ok();
        let elsewhere = sandbox
            .haulyard(commands[(n + 1) % 4])
            .args(["--server", &server.address])
            .run();
        elsewhere.fails(1, "this server does not run");
    }
}

#[test]
fn common_mistakes_get_one_sentence_and_the_right_status() {
    let sandbox = Sandbox::new();
    sandbox.write("keys", "a\n");
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let (taken, closed) = (
        taken.local_addr().unwrap().to_string(),
        format!("127.0.0.1:{}", free_port()),
    );
    for (args, status, cause) in [
        (
            &["fetch", "http://127.0.0.1/", "in"][..],
            2,
            "must start with one of ftp://",
        ),
        (
            &["sweep", "localhost", "--keys", "keys"],
            2,
            "must start with one of redis://",
        ),
        (
            &["fetch", &format!("ftp://{closed}/"), "in"],
            1,
            "cannot reach",
        ),
        (
            &["sweep", &format!("redis://{closed}"), "--keys", "keys"],
            1,
            "cannot reach",
        ),
        (
            &["ip", "locate", "1.0.1.1", "--server", &closed],
            1,
            "cannot reach a Haulyard server",
        ),
        (
            &["chunk", "put", "a", "keys", "--server", &closed],
            1,
            "cannot reach a Haulyard server",
        ),
        (
            &["chunk", "get", "a", "--server", &closed],
            1,
            "cannot reach a Haulyard server",
        ),
        (
            &["job", "ls", "--server", &closed],
            1,
            "cannot reach a Haulyard server",
        ),
        (
            &[
                "fetch",
                &format!("ftp://{closed}/"),
                "in",
                "--server",
                &closed,
            ],
            1,
            "cannot reach a Haulyard server",
        ),
        (
            &[
                "sweep",
                &format!("redis://{closed}"),
                "--keys",
                "keys",
                "--server",
                &closed,
            ],
            1,
            "cannot reach a Haulyard server",
        ),
        (&["chunk", "put", "a", "absent"], 1, "absent: No such file"),
        (
            &["sweep", &format!("redis://{closed}"), "--keys", "absent"],
            1,
            "absent: No such file",
        ),
        (
            &["ip", "locate", "1.0.1.1", "--ip-table", "absent"],
            1,
            "absent: No such file",
        ),
        (
            &["serve", "--listen", &taken],
            1,
            "another program has that address",
        ),
    ] {
        let ran = sandbox.haulyard(args).run().fails(status, cause);
        assert_eq!(
            (ran.stderr.lines().count(), ran.text()),
            (1, ""),
            "{args:?}: {}",
            ran.stderr
        );
    }
}

#[test]
fn every_command_has_an_example_and_completes_in_bash() {
    let sandbox = Sandbox::new();
    let completions = sandbox.haulyard(["completions", "bash"]).run().ok();
    tool("bash")
        .arg("-n")
        .run_with_input(&completions.stdout)
        .ok();

    let mut commands = vec![Vec::new()];
    while let Some(command) = commands.pop() {
        let help = sandbox.haulyard(&command).arg("-h").run().ok();
        assert!(help.text().contains("Example"), "{command:?}");
        let inner = help
            .text()
            .lines()
            .skip_while(|line| *line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        for name in inner
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !["", "help"].contains(name))
        {
            assert!(completions.text().contains(name), "{name}");
            commands.push([&command[..], &[name.to_owned()]].concat());
        }
    }
}

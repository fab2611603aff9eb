//! Haulyard behind nginx and HAProxy, set up by the files in `deploy/`.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use haulyard::{
    client::{Connection, Credentials, Fault, Reason},
    proto::{
        chunkstore::v1::StatRequest,
        common::v1::JobState,
        fetch::v1::{WatchFilesRequest, WatchJobRequest},
    },
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic_health::pb::HealthCheckRequest;

use super::{DOWNLOAD, SWEEP, city, data, endless_fetch, header, redis_with_keys};
use crate::support::{
    Process, RunExt, Sandbox, Server, free_port, ftp::FtpServer, random_bytes, tool, wait_for_port,
    wait_until,
};

const IDLE_TIMEOUT: Duration = Duration::from_secs(6);

struct Proxy {
    address: String,
    _process: Process,
}

type Start = fn(&Sandbox, [&Server; 2]) -> Proxy;

impl Proxy {
    fn nginx(sandbox: &Sandbox, servers: [&Server; 2]) -> Self {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"));
        let settings = include_str!("../../deploy/nginx.conf")
            .replace("http {", &format!("http {{ {}", temporary.concat()));
        let mut command = tool("nginx");
        command
            .args([
                "-e",
                "stderr",
                "-g",
                "daemon off; master_process off; pid nginx.pid;",
                "-p",
            ])
            .arg(sandbox.path(""))
            .arg("-c");
        Self::start(sandbox, servers, &settings, command)
    }

    fn haproxy(sandbox: &Sandbox, servers: [&Server; 2]) -> Self {
        let mut command = tool("haproxy");
        command.args(["-db", "-f"]);
        Self::start(
            sandbox,
            servers,
            include_str!("../../deploy/haproxy.cfg"),
            command,
        )
    }

    fn start(
        sandbox: &Sandbox,
        [one, two]: [&Server; 2],
        settings: &str,
        mut command: std::process::Command,
    ) -> Self {
        let port = free_port();
        let settings = settings
            .replace("50060", &port.to_string())
            .replace("50061", &one.port.to_string())
            .replace("50062", &two.port.to_string())
            .replace("60s", &format!("{}s", IDLE_TIMEOUT.as_secs()));
        let process = command.arg(sandbox.write("proxy.conf", settings)).start();
        wait_for_port(port);
        Self {
            address: format!("127.0.0.1:{port}"),
            _process: process,
        }
    }

    fn connection(&self) -> Connection {
        Connection::open(&self.address.parse().unwrap(), &Credentials::default()).unwrap()
    }
}

fn every_streaming_call_works(start: Start) {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    ftp.put("a", "one");
    let redis = redis_with_keys(&sandbox, 50_000);
    let server = sandbox.serve([""; 0]);
    let second = sandbox.serve(["iplocate"]);
    let proxy = start(&sandbox, [&server, &second]);
    let run = |args: &[&str]| {
        sandbox
            .haulyard(args)
            .args(["--server", &proxy.address])
            .run()
            .ok()
    };
    let by_hand = |method, request: serde_json::Value| {
        tool("grpcurl")
            .args([
                "-plaintext",
                "-d",
                &request.to_string(),
                &proxy.address,
                method,
            ])
            .run()
            .ok()
    };

    let contents = random_bytes(1, 20 << 20);
    sandbox.write("big", &contents);
    run(&["chunk", "put", "big", "big"]);
    assert!(run(&["chunk", "get", "big"]).stdout == contents);
    run(&["chunk", "verify"]);

    sandbox.write("addresses", "1.0.1.1\n".repeat(300_000));
    assert_eq!(
        run(&["ip", "enrich", "addresses"])
            .text()
            .matches("福州市")
            .count(),
        300_000
    );
    run(&["ip", "export", "table"]);
    assert!(fs::metadata(sandbox.path("table")).unwrap().len() > 1 << 20);

    assert_eq!(
        run(&["sweep", &redis.url(), "--keys", "keys"])
            .text()
            .matches("found")
            .count(),
        50_000
    );
    assert!(
        by_hand(
            SWEEP,
            serde_json::json!({ "url": redis.url(), "keys": ["key:7"] })
        )
        .text()
        .contains("value:7")
    );
    let download = by_hand(
        DOWNLOAD,
        serde_json::json!({ "url": ftp.url(), "destination": "in", "id": "one" }),
    );
    assert!(download.text().contains("JOB_STATE_SUCCEEDED"));
    run(&["job", "watch", "one"]);
    assert!(
        run(&["fetch", "journal", "one", "--follow"])
            .text()
            .contains("delivered")
    );

    // No call was cut and quietly made again.
    let page = server.metrics();
    let unwell = |line: &&str| {
        line.starts_with("haulyard_calls_total")
            && ["Cancelled", "Aborted", "Internal", "Unknown"]
                .iter()
                .any(|code| line.contains(code))
    };
    assert_eq!(
        page.lines()
            .filter(unwell)
            .filter(|line| line.contains("\"Write\""))
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

async fn quiet_watches_outlive_the_idle_timeout(start: Start) {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let server = sandbox.serve(["fetch"]);
    let proxy = start(&sandbox, [&server, &server]);
    let (_command, id) = endless_fetch(
        &sandbox,
        &ftp,
        &["--server", &server.address, "--poll", "1h"],
    );

    // Plain calls on connections of their own, which nothing makes again or keeps alive.
    let job = proxy
        .connection()
        .fetch()
        .watch_job(WatchJobRequest { id: id.clone() })
        .await
        .unwrap()
        .into_inner();
    let files = proxy
        .connection()
        .fetch()
        .watch_files(WatchFilesRequest {
            job_id: id,
            cursor: 0,
        })
        .await
        .unwrap()
        .into_inner();
    let health = proxy
        .connection()
        .health()
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    let job = job.map(|reply| {
        assert_eq!(
            reply.unwrap().job.unwrap().info.unwrap().state(),
            JobState::Running
        )
    });
    let watches = [
        job.boxed(),
        files.map(|reply| drop(reply.unwrap())).boxed(),
        health
            .map(|reply| assert_eq!(reply.unwrap().status, 1))
            .boxed(),
    ];

    let until = Instant::now() + IDLE_TIMEOUT.mul_f32(1.25);
    futures::future::join_all(watches.map(async |mut watch| {
        while Instant::now() < until {
            watch.next().await.expect("the watch goes on");
        }
    }))
    .await;
}

async fn errors_arrive_whole(start: Start) {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "fetch"]);
    let proxy = start(&sandbox, [&server, &server]);
    let (direct, proxied) = (server.connection(), proxy.connection());

    let stat = async |via: &Connection| {
        Fault::from(
            via.chunkstore()
                .stat(StatRequest {
                    key: "键 100%".into(),
                    ..Default::default()
                })
                .await
                .unwrap_err(),
        )
    };
    assert_eq!(stat(&direct).await.reason, Reason::ObjectNotFound);
    assert_eq!(stat(&proxied).await, stat(&direct).await);
    let longest = async |via: &Connection| {
        Fault::from(
            via.fetch()
                .watch_job(WatchJobRequest {
                    id: "键".repeat(9000),
                })
                .await
                .unwrap_err(),
        )
    };
    assert_eq!(longest(&proxied).await, longest(&direct).await);

    // An upload that is refused at its first message, while the rest is still being sent.
    for _ in 0..10 {
        let messages = stream::iter([header("")]).chain(stream::repeat(data(1 << 20)).take(64));
        let refusal = Fault::from(
            proxy
                .connection()
                .chunkstore()
                .write(messages)
                .await
                .unwrap_err(),
        );
        assert_eq!(refusal.reason, Reason::BadRequest, "{refusal}");
    }
}

async fn servers_restart_in_turn_with_no_failed_call(start: Start) {
    let sandbox = Sandbox::new();
    let mut servers = [(); 2].map(|()| sandbox.serve(["iplocate"]));
    let proxy = start(&sandbox, servers.each_ref());
    let (stop, answered, mut callers) = (
        CancellationToken::new(),
        Arc::new(AtomicUsize::new(0)),
        JoinSet::new(),
    );
    for _ in 0..8 {
        let (connection, stop, answered) = (proxy.connection(), stop.clone(), answered.clone());
        callers.spawn(async move {
            while !stop.is_cancelled() {
                assert_eq!(city(&connection).await.unwrap(), "福州市");
                answered.fetch_add(1, SeqCst);
            }
        });
    }
    for turn in 0..4 {
        let server = &mut servers[turn % 2];
        wait_until("the server to have load", || {
            server.metric(&["haulyard_calls_total", "\"Locate\""]) > 100.0
        });
        server.stop();
        server.restart();
    }
    stop.cancel();
    callers.join_all().await;
    assert!(answered.load(SeqCst) > 400);
}

macro_rules! behind {
    ($($proxy:ident),*) => {$(
        mod $proxy {
            use super::Proxy;

            #[test]
            fn every_streaming_call_works() {
                super::every_streaming_call_works(Proxy::$proxy);
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn quiet_watches_outlive_the_idle_timeout() {
                super::quiet_watches_outlive_the_idle_timeout(Proxy::$proxy).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn errors_arrive_whole() {
                super::errors_arrive_whole(Proxy::$proxy).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn servers_restart_in_turn_with_no_failed_call() {
                super::servers_restart_in_turn_with_no_failed_call(Proxy::$proxy).await;
            }
        }
    )*};
}

behind!(nginx, haproxy);

//! What the server costs, and how it bears ten times the load that it can serve.

use std::{
    process::Command,
    time::{Duration, Instant},
};

use clap::Parser;
use futures::{StreamExt, stream};
use haulyard::{
    client::{Connection, Credentials, Fault, Reason, Secret},
    iplocate,
    proto::{
        chunkstore::v1::{Finish, WriteHeader, WriteRequest, write_request::Step},
        iplocate::v1::LocateRequest,
    },
    server::{self, Context},
    suite::{Selection, Suite},
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::HealthCheckRequest;

use crate::{
    report::{Report, Row, median},
    support::{Process, RunExt, Sandbox, free_port, wait_for_port},
};

// As in the `haulyard` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Makes this program the bare server, at the address that it holds.
const BARE: &str = "BENCH_BARE_SERVER";
const TOKEN: &str = "0123456789abcdef0123456789abcdef";

pub fn run(report: &mut Report) {
    if let Ok(address) = std::env::var(BARE) {
        return tokio::runtime::Runtime::new()
            .unwrap()
            .block_on(serve_bare(&address));
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    if report.wants("middleware") {
        report.add(runtime.block_on(middleware()));
    }
    if report.wants("overload") {
        report.add(runtime.block_on(overload()));
    }
}

#[derive(Parser)]
struct Settings {
    #[command(flatten)]
    server: server::Config,
    #[command(flatten)]
    shared: server::Shared,
    #[command(flatten)]
    iplocate: iplocate::Config,
}

/// IpLocate on tonic with the same HTTP/2 settings, and nothing between them.
async fn serve_bare(address: &str) {
    let settings = Settings::parse_from([""]);
    let selection = Selection {
        iplocate: Some(settings.iplocate),
        ..Selection::default()
    };
    let suite = Suite::new(selection, &Context::for_command(&settings.shared).unwrap());
    suite.start().await.unwrap();
    let incoming = TcpIncoming::bind(address.parse().unwrap())
        .unwrap()
        .with_nodelay(Some(true));
    server::transport(&settings.server)
        .serve_with_incoming(suite.router().clone(), incoming)
        .await
        .unwrap();
}

fn connect(address: &str) -> Connection {
    let credentials = Credentials {
        token: Secret::new(TOKEN),
        ..Credentials::default()
    };
    Connection::open(&address.parse().unwrap(), &credentials).unwrap()
}

/// Calls a second, and the server's CPU time for each in microseconds.
async fn locate_for_a_second(address: &str, server: &Process) -> (f64, f64) {
    let (connection, cpu, start) = (connect(address), server.cpu_time(), Instant::now());
    let mut callers = JoinSet::new();
    for _ in 0..64 {
        let mut client = connection.iplocate();
        callers.spawn(async move {
            let mut calls = 0.0;
            while start.elapsed() < Duration::from_secs(1) {
                let reply = client
                    .locate(LocateRequest {
                        ip: "1.0.1.1".into(),
                    })
                    .await
                    .unwrap();
                assert_eq!(reply.get_ref().city, "福州市");
                calls += 1.0;
            }
            calls
        });
    }
    let calls: f64 = callers.join_all().await.into_iter().sum();
    (
        calls / start.elapsed().as_secs_f64(),
        (server.cpu_time() - cpu).as_micros() as f64 / calls,
    )
}

async fn middleware() -> Row {
    let sandbox = Sandbox::new();
    sandbox.write("tokens", TOKEN);
    let full = sandbox.serve(["iplocate", "--token-file", "tokens"]);
    let port = free_port();
    let address = format!("127.0.0.1:{port}");
    let bare = Command::new(std::env::current_exe().unwrap())
        .arg("server")
        .env(BARE, &address)
        .start();
    wait_for_port(port);

    let mut runs = Vec::new();
    for _ in 0..9 {
        runs.push([
            locate_for_a_second(&full.address, &full.process).await,
            locate_for_a_second(&address, &bare).await,
        ]);
    }
    let [ours, peers] = [0, 1].map(|side| {
        let (rates, cpu) = runs.iter().map(|run| run[side]).unzip();
        format!(
            "{:.0} calls/s, {:.1} µs of server CPU each",
            median(rates),
            median(cpu)
        )
    });
    let cost = median(
        runs.iter()
            .map(|[full, bare]| 100.0 * (1.0 - full.0 / bare.0))
            .collect(),
    );
    Row {
        work: "Unary Locate with a token, 64 in flight".into(),
        ours,
        peers: format!("bare tonic {peers}"),
        result: format!("{cost:.1}% fewer calls"),
        target: Some(("under 10%".into(), cost < 10.0)),
    }
}

/// Default settings serve 512 uploads of 1 MiB messages at once. This brings 5,120.
async fn overload() -> Row {
    const CONNECTIONS: u64 = 20;
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let idle = server.process.memory();
    let (release, mut uploads) = (CancellationToken::new(), JoinSet::new());
    let data = Step::Data(vec![7; 1 << 20].into());
    for _ in 0..CONNECTIONS {
        let connection = server.connection();
        for _ in 0..256 {
            let header = Step::Header(WriteHeader {
                key: uploads.len().to_string(),
                ..Default::default()
            });
            let finish = stream::once(release.clone().cancelled_owned())
                .map(|()| Step::Finish(Finish::default()));
            let steps = stream::iter([header, data.clone()])
                .chain(finish)
                .map(|step| WriteRequest { step: Some(step) });
            let mut client = connection.chunkstore();
            uploads.spawn(async move { client.write(steps).await.map_err(Fault::from) });
        }
    }

    // From a thread of its own, so that the load's client does not delay it.
    let address = server.address.clone();
    let slowest = tokio::task::spawn_blocking(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut slowest = Duration::ZERO;
            for _ in 0..100 {
                let start = Instant::now();
                assert_eq!(
                    connect(&address)
                        .health()
                        .check(HealthCheckRequest::default())
                        .await
                        .unwrap()
                        .get_ref()
                        .status,
                    1
                );
                slowest = slowest.max(start.elapsed());
                tokio::time::sleep(Duration::from_millis(80)).await;
            }
            slowest
        })
    });
    let slowest = slowest.await.unwrap();
    release.cancel();
    let results = uploads.join_all().await;
    let refused = results
        .iter()
        .filter_map(|result| result.as_ref().err())
        .inspect(|fault| assert_eq!(fault.reason, Reason::Overloaded, "{fault}"))
        .count();
    sandbox
        .haulyard(["chunk", "put", "after", "--server", &server.address])
        .run_with_input(&[1; 1 << 20])
        .ok();

    let (peak, bound) = (
        server.process.peak_memory() >> 20,
        (idle >> 20) + 3 * 512 + 12 * CONNECTIONS + 1024 / 2,
    );
    Row {
        work: format!("{} uploads of 1 MiB held open", results.len()),
        ours: format!(
            "{refused} refused, the rest stored; slowest health check {} ms",
            slowest.as_millis()
        ),
        peers: String::new(),
        result: format!("peak {peak} MiB"),
        target: Some((format!("under {bound} MiB"), peak < bound)),
    }
}

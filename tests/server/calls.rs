//! How a call ends when its handler panics, its deadline passes or its caller leaves.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use clap::Parser;
use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::{Connection, Credentials, Fault, Reason},
    proto::{
        chunkstore::v1::{PutRequest, ReadRequest},
        iplocate::v1::{ip_locate_service_server::*, *},
    },
    server::{self, Replies, Router},
};
use prost::Message;
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Response, Status, Streaming, codec::CompressionEncoding};

use super::{LOCATE, city, data, header};
use crate::support::{RunExt, Sandbox, tool, wait_until};

/// A service with the bugs that no real one will show on demand. It counts its calls that are alive.
#[derive(Clone, Default)]
struct Faulty(Arc<AtomicUsize>);

struct Alive(Arc<AtomicUsize>);

impl Drop for Alive {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Faulty {
    async fn misbehave(&self, how: &str) {
        self.0.fetch_add(1, SeqCst);
        let _alive = Alive(self.0.clone());
        match how {
            "panic" => panic!("a bug, on purpose"),
            "hang" => std::future::pending().await,
            _ => {}
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl IpLocateService for Faulty {
    type ExportStream = Replies<ExportResponse>;
    type LocatePackedStream = Replies<LocatePackedResponse>;

    async fn locate(&self, request: Request<LocateRequest>) -> Reply<LocateResponse> {
        self.misbehave(&request.get_ref().ip).await;
        Ok(Response::new(LocateResponse {
            city: "well".into(),
            ..Default::default()
        }))
    }

    async fn export(&self, request: Request<ExportRequest>) -> Reply<Self::ExportStream> {
        let this = self.clone();
        Ok(Response::new(Box::pin(async_stream::stream! {
            yield Ok(ExportResponse::default());
            this.misbehave(&request.get_ref().description).await;
        })))
    }

    async fn batch_locate(&self, _: Request<BatchLocateRequest>) -> Reply<BatchLocateResponse> {
        unreachable!()
    }

    async fn locate_packed(
        &self,
        _: Request<Streaming<LocatePackedRequest>>,
    ) -> Reply<Self::LocatePackedStream> {
        unreachable!()
    }

    async fn get_table(&self, _: Request<GetTableRequest>) -> Reply<GetTableResponse> {
        unreachable!()
    }

    async fn reload(&self, _: Request<ReloadRequest>) -> Reply<ReloadResponse> {
        unreachable!()
    }
}

#[derive(Parser)]
struct Settings {
    #[command(flatten)]
    config: server::Config,
    #[command(flatten)]
    shared: server::Shared,
}

/// The real server, with a place for IpLocate and nothing in it yet.
async fn empty_server() -> (Router, String, DropGuard) {
    let Settings { config, shared } = Settings::parse_from(["", "--listen", "127.0.0.1:0"]);
    let server = server::Server::bind(&config, &shared).await.unwrap();
    let (address, router, stop) = (
        server.addresses().remove(0),
        Router::new([SERVICE_NAME]),
        CancellationToken::new(),
    );
    server.context().for_service(SERVICE_NAME);
    let (services, stopped) = (router.clone(), stop.clone());
    tokio::spawn(async move { server.serve(&services, &stopped).await });
    (router, address, stop.drop_guard())
}

fn connect(address: &str) -> Connection {
    Connection::open(&address.parse().unwrap(), &Credentials::default()).unwrap()
}

async fn export(
    connection: &Connection,
    request: Request<ExportRequest>,
) -> Result<Vec<ExportResponse>, Fault> {
    Ok(connection
        .iplocate()
        .export(request)
        .await?
        .into_inner()
        .try_collect()
        .await?)
}

#[tokio::test(flavor = "multi_thread")]
async fn panic_is_internal_and_the_server_lives_on() {
    let (router, address, _stop) = empty_server().await;
    router.mount(IpLocateServiceServer::new(Faulty::default()));
    let connection = connect(&address);

    let unary = connection
        .iplocate()
        .locate(LocateRequest { ip: "panic".into() })
        .await;
    assert_eq!(Fault::from(unary.unwrap_err()).reason, Reason::Internal);
    let streamed = export(
        &connection,
        Request::new(ExportRequest {
            description: "panic".into(),
        }),
    )
    .await;
    assert_eq!(streamed.unwrap_err().reason, Reason::Internal);
    assert_eq!(city(&connection).await.unwrap(), "well");
}

#[tokio::test(flavor = "multi_thread")]
async fn deadline_is_exceeded_and_stops_the_work() {
    let (router, address, _stop) = empty_server().await;
    let faulty = Faulty::default();
    router.mount(IpLocateServiceServer::new(faulty.clone()));

    // tonic's client has no timer on a reply stream, so this end comes from the server.
    let mut request = Request::new(ExportRequest {
        description: "hang".into(),
    });
    request.set_timeout(Duration::from_millis(300));
    assert_eq!(
        export(&connect(&address), request)
            .await
            .unwrap_err()
            .reason,
        Reason::DeadlineExceeded
    );

    // Nor has curl, which shows what the server itself answers to a unary call.
    let body = [
        &[0, 0, 0, 0, 6][..],
        &LocateRequest { ip: "hang".into() }.encode_to_vec(),
    ]
    .concat();
    let reply = tool("curl")
        .args([
            "-si",
            "--noproxy",
            "*",
            "--http2-prior-knowledge",
            "--data-binary",
            "@-",
        ])
        .args([
            "-H",
            "content-type: application/grpc",
            "-H",
            "grpc-timeout: 100m",
        ])
        .arg(format!("http://{address}/{LOCATE}"))
        .run_with_input(&body);
    assert!(
        reply.text().contains("grpc-status: 4\r\n"),
        "{}",
        reply.text()
    );
    wait_until("the work to stop", || faulty.0.load(SeqCst) == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn starting_service_is_alive_but_not_ready_and_an_early_call_waits_for_it() {
    let (router, address, _stop) = empty_server().await;
    let sandbox = Sandbox::new();
    let connection = connect(&address);
    let early = tokio::spawn(async move { city(&connection).await });

    for service in [&[][..], &["iplocate"]] {
        let health = sandbox
            .haulyard(["health", "--server", &address])
            .args(service)
            .run();
        assert_eq!((health.code, health.text()), (Some(1), "NOT_SERVING\n"));
    }
    sandbox
        .haulyard(["health", "--live", "--server", &address])
        .run()
        .ok();
    router.mount(IpLocateServiceServer::new(Faulty::default()));
    assert_eq!(early.await.unwrap().unwrap(), "well");
}

#[tokio::test(flavor = "multi_thread")]
async fn upload_that_is_cancelled_or_just_ends_commits_nothing() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let mut client = server.connection().chunkstore();

    let ended = client.write(stream::iter([header("a"), data(100)])).await;
    assert_eq!(
        Fault::from(ended.unwrap_err()).reason,
        Reason::UnfinishedStream
    );

    let writes = || server.metric(&["haulyard_calls_in_flight", "\"Write\""]);
    let mut grpcurl = tool("grpcurl");
    grpcurl.args([
        "-plaintext",
        "-max-time",
        "1",
        "-d",
        "@",
        &server.address,
        "haulyard.chunkstore.v1.ChunkStoreService/Write",
    ]);
    let mut cancelled =
        crate::support::Process::spawn_with_input(&mut grpcurl, std::process::Stdio::piped());
    let mut input = cancelled.take_input();
    std::io::Write::write_all(&mut input, br#"{"header":{"key":"b"}} {"data":"AAAA"} "#).unwrap();
    wait_until("the second upload to end", || {
        server.metric(&["haulyard_calls_total", "\"Write\""]) == 2.0 && writes() == 0.0
    });

    let listed = sandbox
        .haulyard(["chunk", "ls", "--server", &server.address])
        .run()
        .ok();
    assert_eq!(listed.text(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn large_messages_come_in_compressed_and_go_out_in_pieces() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let client = server.connection().chunkstore();
    let put = |length| PutRequest {
        key: "a".into(),
        data: vec![7; length].into(),
        ..Default::default()
    };

    for encoding in [CompressionEncoding::Gzip, CompressionEncoding::Zstd] {
        let stored = client
            .clone()
            .send_compressed(encoding)
            .put(put(3 << 20))
            .await
            .unwrap();
        assert_eq!(stored.into_inner().object.unwrap().size, 3 << 20);
    }
    let too_large = Fault::from(client.clone().put(put(17 << 20)).await.unwrap_err());
    assert_eq!(too_large.reason, Reason::LimitExceeded);
    assert!(too_large.message.contains("16777216"), "{too_large}");

    sandbox.write("big", vec![7; 20 << 20]);
    sandbox
        .haulyard([
            "chunk",
            "put",
            "big",
            "big",
            "--chunk-size",
            "10000000",
            "--server",
            &server.address,
        ])
        .run()
        .ok();
    let replies = client
        .clone()
        .read(ReadRequest {
            key: "big".into(),
            ..Default::default()
        })
        .await
        .unwrap();
    let sizes: Vec<_> = replies
        .into_inner()
        .map(|reply| reply.unwrap().encoded_len())
        .collect()
        .await;
    assert!(sizes.iter().sum::<usize>() > 20 << 20);
    assert!(sizes.iter().all(|size| *size < 1_100_000), "{sizes:?}");
}

#[test]
fn long_user_text_is_cut_from_an_error() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["fetch"]);
    let request = serde_json::json!({ "id": "键".repeat(10_000) }).to_string();
    let refusal = server
        .grpcurl("haulyard.fetch.v1.FetchService/GetJob", &request)
        .stderr;
    assert!(refusal.len() < 1500, "{}", refusal.len());
    assert!(
        refusal.contains("is not a job id") && refusal.contains("ERROR_REASON_BAD_REQUEST"),
        "{refusal}"
    );
}

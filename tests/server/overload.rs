//! Ten times what the server can serve: it refuses, stays small, answers health checks and recovers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use futures::{StreamExt, stream};
use haulyard::{
    client::{Fault, Reason},
    proto::chunkstore::v1::GetRequest,
};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{data, finish, header};
use crate::support::{RunExt, Sandbox, Server, wait_until};

const CONNECTIONS: usize = 4;

/// Starts uploads that each send one message and then wait. Once `served` are left, checks on the
/// server and lets them finish.
async fn flood(sandbox: &Sandbox, server: &Server, uploads: usize, size: usize, served: usize) {
    let connections = [(); CONNECTIONS].map(|()| server.connection());
    let (release, refused) = (CancellationToken::new(), Arc::new(AtomicUsize::new(0)));
    let mut calls = JoinSet::new();
    for n in 0..uploads {
        let (mut client, refused) = (connections[n % CONNECTIONS].chunkstore(), refused.clone());
        let last = stream::once(release.clone().cancelled_owned()).map(|()| finish());
        let messages = stream::iter([header(&n.to_string()), data(size)]).chain(last);
        calls.spawn(async move {
            let Err(status) = client.write(messages).await else {
                return true;
            };
            assert_eq!(status.code(), tonic::Code::ResourceExhausted, "{status}");
            assert_eq!(Fault::from(status).reason, Reason::Overloaded);
            refused.fetch_add(1, SeqCst);
            false
        });
    }
    wait_until("the refusals", || refused.load(SeqCst) >= uploads - served);
    sandbox
        .haulyard(["health", "--server", &server.address])
        .run()
        .ok();

    release.cancel();
    assert!(calls.join_all().await.contains(&true));
    wait_until("the server to be idle", || {
        server.metric(&["haulyard_calls_in_flight"])
            + server.metric(&["haulyard_message_memory_bytes"])
            == 0.0
    });
    sandbox
        .haulyard(["chunk", "put", "after", "--server", &server.address])
        .run_with_input(&vec![1; size])
        .ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_past_the_limit_are_refused() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--max-calls", "20"]);
    flood(&sandbox, &server, 200, 100, 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_past_the_memory_limit_are_refused_within_the_stated_bound() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--max-message-memory", "32MiB"]);
    let idle = server.process.memory();
    flood(&sandbox, &server, 160, 2 << 20, 16).await;
    let bound = idle + ((3 * 32 + 12 * CONNECTIONS as u64 + 160 / 2) << 20);
    assert!(
        server.process.peak_memory() < bound,
        "{} of {bound}",
        server.process.peak_memory()
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn call_counts_its_largest_message_at_its_real_size() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--max-message-memory", "4MiB"]);
    let mut client = server
        .connection()
        .chunkstore()
        .send_compressed(tonic::codec::CompressionEncoding::Zstd);
    let held = stream::iter([header("a"), data(15 << 20), data(4)]).chain(stream::pending());
    let mut first = client.clone();
    let _first =
        tokio_util::task::AbortOnDropHandle::new(tokio::spawn(
            async move { first.write(held).await },
        ));
    wait_until("the data", || {
        server.metric(&["chunkstore_written_bytes"]) >= f64::from(14 << 20)
    });

    let second = client
        .write(stream::iter([header("b"), data(15 << 20), finish()]))
        .await;
    assert_eq!(Fault::from(second.unwrap_err()).reason, Reason::Overloaded);
    let too_large = client
        .write(stream::iter([header("b"), data(64 << 20), finish()]))
        .await;
    assert_eq!(
        Fault::from(too_large.unwrap_err()).reason,
        Reason::LimitExceeded
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn replies_that_nobody_reads_are_refused_past_the_memory_limit() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--max-message-memory", "16MiB"]);
    sandbox
        .haulyard(["chunk", "put", "a", "--server", &server.address])
        .run_with_input(&vec![1; 1 << 20])
        .ok();
    let connection = server.connection();
    let request = GetRequest {
        key: "a".into(),
        ..Default::default()
    };

    // The raw transport gives each reply's head, and leaves its body unread.
    let mut unread = Vec::new();
    for _ in 0..160 {
        let message = prost::Message::encode_to_vec(&request);
        let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let call = http::Request::post("/haulyard.chunkstore.v1.ChunkStoreService/Get")
            .header("content-type", "application/grpc")
            .body(tonic::body::Body::new(http_body_util::Full::new(
                bytes::Bytes::from(body),
            )));
        unread.push(
            tower::ServiceExt::oneshot(connection.clone(), call.unwrap())
                .await
                .unwrap(),
        );
    }
    assert!(server.metric(&["haulyard_message_memory_bytes"]) < (19 << 20) as f64);
    wait_until("the refusals", || {
        server.metric(&["haulyard_calls_total", "ResourceExhausted"]) > 100.0
    });

    drop(unread);
    wait_until("the memory to come back", || {
        server.metric(&["haulyard_message_memory_bytes"]) == 0.0
    });
    assert_eq!(
        connection
            .chunkstore()
            .get(request)
            .await
            .unwrap()
            .into_inner()
            .data
            .len(),
        1 << 20
    );
}

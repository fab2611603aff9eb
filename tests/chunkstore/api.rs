//! The gRPC methods, as a caller without our client meets them.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    base::Reason,
    client::chunkstore::Chunks,
    proto::chunkstore::v1::{write_request::Step, *},
};
use prost::Message;

use super::{
    MIB, assert_holds, chunked,
    conformance::EMBEDDED,
    data, disk_use, reason,
    rig::{Call, Rig, until},
    store,
};
use crate::support::Sandbox;

#[test]
fn main_calls_can_be_typed_into_grpcurl() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let call = |method, request| {
        let method = format!("haulyard.chunkstore.v1.ChunkStoreService/{method}");
        server.grpcurl(&method, request)
    };
    let put = call("Put", r#"{"key": "hello", "data": "MTIzNDU2Nzg5"}"#).ok();
    assert_eq!(put.json()[0]["object"]["crc32c"], 0xE306_9283_u32);
    let write = r#"{"header": {"key": "hi"}} {"data": "aGk="} {"finish": {}}"#;
    assert_eq!(call("Write", write).ok().json()[0]["object"]["size"], "2");
    assert_eq!(
        call("Get", r#"{"key": "hi"}"#).ok().json()[0]["data"],
        "aGk="
    );
    let read = call("Read", r#"{"key": "hello", "offset": 6}"#).ok().json();
    assert_eq!(read[1]["data"], "Nzg5");
    assert_eq!(read[2]["end"]["offset"], "3");
    assert_eq!(call("List", "{}").ok().json()[0]["objects"][1]["key"], "hi");
    assert_eq!(server.metric(&["chunkstore_objects_written"]), 2.0);
    assert_eq!(server.metric(&["chunkstore_read_bytes"]), 5.0);
}

#[tokio::test]
async fn requests_past_a_limit_are_refused_and_those_at_it_are_not() {
    let rig = Rig::new(EMBEDDED);
    let labels = |count: usize, len: usize| -> HashMap<_, _> {
        (0..count)
            .map(|n| (format!("{n:02}"), "v".repeat(len - 2)))
            .collect()
    };
    let put = async |edit: &dyn Fn(&mut PutRequest, &mut WriteOptions)| {
        let (mut request, mut options) = (PutRequest::default(), WriteOptions::default());
        request.key = "k".into();
        edit(&mut request, &mut options);
        request.options = Some(options);
        rig.connection.chunkstore().put(request).await
    };
    for past in [0, 1] {
        let outcomes = [
            put(&|request, _| request.key = "k".repeat(4096 + past)).await,
            put(&|request, _| request.upload_id = "u".repeat(128 + past)).await,
            put(&|_, options| options.chunk_size = 10_000_000 + past as u32).await,
            put(&|_, options| options.content_type = "t".repeat(256 + past)).await,
            put(&|_, options| options.labels = labels(32 + past, 2)).await,
            put(&|_, options| options.labels = labels(1, 8192 + past)).await,
        ];
        for outcome in outcomes {
            match past {
                0 => drop(outcome.unwrap()),
                _ => assert_eq!(reason(outcome), Reason::LimitExceeded),
            }
        }
    }
    for outcome in [
        put(&|request, _| request.key.clear()).await,
        put(&|request, _| request.key_raw = "also".into()).await,
        put(&|request, _| request.table = "a\0b".into()).await,
        put(&|request, _| request.family = "f".repeat(129)).await,
        put(&|_, options| options.labels = [(String::new(), "v".into())].into()).await,
        put(&|_, options| (options.if_absent, options.if_generation) = (true, "g".into())).await,
    ] {
        assert_eq!(reason(outcome), Reason::BadRequest);
    }
}

#[tokio::test]
async fn write_must_have_one_header_and_have_it_first() {
    let rig = Rig::new(EMBEDDED);
    let step = Some(Step::Data("x".into()));
    let headless = stream::iter([WriteRequest { step }]);
    let refused = rig.connection.chunkstore().write(headless).await;
    assert_eq!(reason(refused), Reason::BadRequest);

    let call = Call::open(&rig.connection, "k", "", chunked(1), None).await;
    call.send(Step::Header(WriteHeader::default())).await;
    assert_eq!(reason(call.finish().await), Reason::BadRequest);
    assert_eq!(rig.chunks.stat("k").await, Ok(None));
}

#[tokio::test]
async fn get_takes_ranges_and_sends_larger_reads_to_read() {
    let rig = Rig::new(EMBEDDED);
    let whole = data(1, 5 * MIB);
    store(&rig.chunks, "k", &whole).await.unwrap();
    let get = async |length, if_generation: &str| {
        let request = GetRequest {
            key: "k".into(),
            offset: 7,
            length,
            if_generation: if_generation.into(),
            ..GetRequest::default()
        };
        rig.connection.chunkstore().get(request).await
    };
    let reply = get(Some(4_000_000), "").await.unwrap().into_inner();
    assert!(reply.data == whole[7..4_000_007]);
    assert_eq!(reply.crc32c, Position::after(&reply.data).crc32c);
    assert_eq!(reason(get(None, "").await), Reason::LimitExceeded);
    assert_eq!(
        reason(get(Some(1), "old").await),
        Reason::PreconditionFailed
    );
}

#[tokio::test]
async fn repeated_put_returns_what_the_first_stored() {
    let rig = Rig::new(EMBEDDED);
    for (key, len) in [("small", 10), ("large", 2 * MIB)] {
        let request = PutRequest {
            key: key.into(),
            data: data(1, len),
            upload_id: "once".into(),
            options: Some(WriteOptions {
                if_absent: true,
                ..WriteOptions::default()
            }),
            ..PutRequest::default()
        };
        let put = async |request| rig.connection.chunkstore().put(request).await;
        let first = put(request.clone()).await.unwrap().into_inner();
        assert_eq!(put(request.clone()).await.unwrap().into_inner(), first);
        let data = data(2, len);
        let other = put(PutRequest { data, ..request }).await;
        assert_eq!(reason(other), Reason::PreconditionFailed);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn listing_pages_stay_small_and_miss_nothing() {
    let rig = Rig::new(EMBEDDED);
    let key = |n: u16| [&[0xff; 4000][..], &n.to_be_bytes()].concat();
    let options = WriteOptions {
        labels: [("name".into(), "v".repeat(8000))].into(),
        ..WriteOptions::default()
    };
    let puts = (0..1100).map(|n| rig.chunks.put(key(n), "x".into(), options.clone()));
    let puts = stream::iter(puts).buffer_unordered(50);
    puts.try_collect::<Vec<_>>().await.unwrap();
    let elsewhere = rig.chunks.clone().family("default", "default2");
    elsewhere.put(key(0), "y".into(), options).await.unwrap();

    let list = async |request| rig.connection.chunkstore().list(request).await;
    let page = list(ListRequest::default()).await.unwrap().into_inner();
    assert!(page.encoded_len() < 4 * MIB);
    let keys = rig
        .chunks
        .list([0xff])
        .map_ok(|object| object.key().to_vec());
    let keys: Vec<_> = keys.try_collect().await.unwrap();
    assert!(keys == Vec::from_iter((0..1100).map(key)));

    for page_token in ["?".to_owned(), page.next_page_token] {
        let request = ListRequest {
            prefix: "other".into(),
            page_token,
            ..ListRequest::default()
        };
        assert_eq!(reason(list(request).await), Reason::BadRequest);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replacing_an_object_a_hundred_times_leaves_about_one_copy() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let chunks = Chunks::new(server.connection());
    store(&chunks, "bystander", &data(0, 1000)).await.unwrap();
    for len in [2 * MIB, MIB] {
        let source = data(1, len + 100);
        for round in 0..100 {
            store(&chunks, "k", &source.slice(round..round + len))
                .await
                .unwrap();
        }
        let small = async || disk_use(&sandbox.path("data")) < len + 3 * MIB / 2;
        until("the space to come back", small).await;
        assert_holds(&chunks, "k", &source[99..99 + len]).await;
    }
    assert_holds(&chunks, "bystander", &data(0, 1000)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn small_objects_stay_readable_while_their_neighbours_are_compacted_away() {
    let rig = Rig::new(EMBEDDED);
    let contents = |n: u64| data(n, 50_000);
    let put = async |n: u64| {
        drop(
            store(&rig.chunks, &n.to_string(), &contents(n))
                .await
                .unwrap(),
        )
    };
    stream::iter(0..2000).for_each_concurrent(32, put).await;
    let delete_or_read = async |n: u64| match n % 4 {
        0 => assert_holds(&rig.chunks, &n.to_string(), &contents(n)).await,
        _ => assert_eq!(rig.chunks.delete(n.to_string(), None).await, Ok(true)),
    };
    stream::iter(0..2000)
        .for_each_concurrent(32, delete_or_read)
        .await;
    until("compaction", async || {
        delete_or_read(rand::random_range(0..500) * 4).await;
        disk_use(rig.directory.path()) < 500 * 50_000 * 3 / 2
    })
    .await;

    let rig = rig.reopen().await;
    let report = rig
        .chunks
        .verify()
        .try_collect::<Vec<_>>()
        .await
        .unwrap()
        .pop()
        .unwrap();
    assert_eq!((report.objects, report.damaged), (500, 0));
}

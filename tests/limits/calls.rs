//! Limits on calls. The server is capped, and must go on serving.

use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::{
        Fault, Reason,
        chunkstore::{Chunks, Position, WriteOptions, crc32c},
    },
    proto::{
        chunkstore::v1::{ListRequest, PutRequest, WriteHeader, WriteRequest, write_request::Step},
        fetch::v1::{FileRecord, ListFilesRequest, ListJobsRequest},
        iplocate::v1::{BatchLocateRequest, LocatePackedRequest, locate_packed_request::Addresses},
        kvsweep::v1::CreateJobRequest,
    },
};
use prost::Message;
use tokio::task::JoinSet;
use tonic::codec::CompressionEncoding;

use super::{MIB, capped, text};
use crate::support::{PATIENCE, RunExt, Sandbox, Server, free_port};

fn serve(home: &Sandbox, words: &str) -> Server {
    Server::start(capped(home, format!("serve {words}").split(' ')))
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, tonic::Status>, saying: &str) {
    let fault = Fault::from(outcome.err().expect("a refusal"));
    assert!(fault.message.contains(saying), "{fault}");
    assert_eq!(fault.reason, Reason::LimitExceeded);
}

#[tokio::test(flavor = "multi_thread")]
async fn requests_that_are_too_large() {
    let home = Sandbox::new();
    home.write("t", format!("network,city\n::/0,{}\n", text(4096)));
    let mut server = serve(&home, "--ip-table t");
    let connection = server.connection();

    let put = |length| PutRequest {
        key: "k".into(),
        data: vec![0; length].into(),
        ..PutRequest::default()
    };
    assert_refused(connection.chunkstore().put(put(16 * MIB)).await, "16777216");
    let packing = connection
        .chunkstore()
        .max_encoding_message_size(usize::MAX);
    let mut packing = packing.send_compressed(CompressionEncoding::Zstd);
    assert_refused(packing.put(put(520 * MIB)).await, "16777216");

    let mut locator = connection.iplocate();
    for (count, saying) in [(10_001, "the limit is 10000"), (1100, "limit of 4 MiB")] {
        let ips = vec!["::1".to_owned(); count];
        assert_refused(
            locator.batch_locate(BatchLocateRequest { ips }).await,
            saying,
        );
    }
    let packed = LocatePackedRequest {
        addresses: Some(Addresses::Lines(vec![b'\n'; 15 * MIB].into())),
        ..LocatePackedRequest::default()
    };
    let replies = locator.locate_packed(stream::iter([packed])).await.unwrap();
    let replies: Result<Vec<_>, _> = replies.into_inner().try_collect().await;
    assert_refused(replies, "the limit is 262144");

    let sweep = CreateJobRequest {
        url: format!("redis://127.0.0.1:{}", free_port()),
        keys: vec![text((64 << 10) + 1)],
        ..CreateJobRequest::default()
    };
    assert_refused(connection.kvsweep().create_job(sweep).await, "64 KiB");
    server.stop();
}

#[tokio::test(flavor = "multi_thread")]
async fn page_of_objects_holds_a_thousand_or_three_megabytes() {
    let home = Sandbox::new();
    let server = serve(&home, "chunkstore");
    for (family, label, lengths) in [("short", 0, 1000..1001), ("long", 8000, 300..400)] {
        let chunks = Chunks::new(server.connection()).family("", family);
        let options = WriteOptions {
            labels: [("a".into(), text(label))].into(),
            ..WriteOptions::default()
        };
        let put = |n: usize| chunks.put(n.to_string(), "".into(), options.clone());
        let puts = stream::iter(0..=lengths.end).map(put).buffer_unordered(200);
        puts.try_collect::<Vec<_>>().await.unwrap();
        let request = ListRequest {
            family: family.into(),
            page_size: u32::MAX,
            ..ListRequest::default()
        };
        let page = server.connection().chunkstore().list(request).await;
        let page = page.unwrap().into_inner();
        assert!(lengths.contains(&page.objects.len()) && !page.next_page_token.is_empty());
        assert!(page.encoded_len() < 3 * MIB + (64 << 10));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn page_of_jobs_holds_a_thousand() {
    let home = Sandbox::new();
    // A job that cannot be read is listed too.
    (0..=1000).for_each(|n| drop(home.write(format!("data/jobs/fetch/{n}/record"), "")));
    let server = serve(&home, "fetch");
    let request = ListJobsRequest {
        page_size: u32::MAX,
        ..ListJobsRequest::default()
    };
    let page = server.connection().fetch().list_jobs(request).await;
    let page = page.unwrap().into_inner();
    assert_eq!((page.jobs.len(), &*page.next_page_token), (1000, "999"));
}

#[tokio::test(flavor = "multi_thread")]
async fn page_of_the_journal_holds_ten_thousand() {
    let home = Sandbox::new();
    let record = FileRecord {
        name: "a".into(),
        ..FileRecord::default()
    };
    let body = record.encode_to_vec();
    let head = [body.len() as u32, crc32c(&body)].map(u32::to_le_bytes);
    let frames = [head.as_flattened(), &body].concat().repeat(10_001);
    let segment = format!("data/fetch/journals/job/{:020}", 0);
    home.write(segment, [&b"HYFJOURN\x01\0\0\0"[..], &frames].concat());
    let server = serve(&home, "fetch");
    let request = ListFilesRequest {
        page_size: u32::MAX,
        ..ListFilesRequest::default()
    };
    let page = server.connection().fetch().list_files(request).await;
    let page = page.unwrap().into_inner();
    assert!(page.files.len() == 10_000 && !page.next_page_token.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn write_past_a_thousand_at_once_is_refused() {
    let home = Sandbox::new();
    let server = serve(&home, "chunkstore --max-streams 2000");
    let (connection, mut calls) = (server.connection(), JoinSet::new());
    for n in 0..=1000 {
        let header = WriteHeader {
            key: n.to_string(),
            ..WriteHeader::default()
        };
        let step = Some(Step::Header(header));
        let messages = stream::iter([WriteRequest { step }]).chain(stream::pending());
        let mut client = connection.chunkstore();
        calls.spawn(async move { client.write(messages).await.map(drop) });
    }
    let first = tokio::time::timeout(PATIENCE, calls.join_next()).await;
    let fault = Fault::from(first.unwrap().unwrap().unwrap().unwrap_err());
    assert_eq!(fault.reason, Reason::Overloaded);
    assert!(fault.message.contains("1000 uploads"), "{fault}");
    let mut health = home.haulyard(["health", "--server", &server.address]);
    health.run().ok();
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_upload_past_256_of_one_key_drops_the_quietest() {
    let home = Sandbox::new();
    let server = serve(&home, "chunkstore");
    let chunks = Chunks::new(server.connection());
    for n in 0..=256 {
        let (options, start) = (WriteOptions::default(), Position::default());
        let mut writer = chunks.resumable_writer("k", options, n.to_string(), start);
        writer.sync().await.unwrap();
        writer.stop().await;
    }
    assert_eq!(chunks.query_write("k", "0").await, Ok(None));
    assert!(chunks.query_write("k", "1").await.unwrap().is_some());
}

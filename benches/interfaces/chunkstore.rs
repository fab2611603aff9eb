//! ChunkStore, on one large object and on many small ones of mixed sizes.

use std::fs;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::Connection,
    proto::chunkstore::v1::{
        DeleteRequest, Finish, GetRequest, ListRequest, PutRequest, ReadRequest, VerifyRequest,
        WriteHeader, WriteRequest, read_response, write_request::Step,
    },
};

use super::rig::{Output, Rig, mixed_size};
use crate::support::{ftp::Tree, random_bytes};

const IN_FLIGHT: usize = 64;

pub fn object(rig: &mut Rig) {
    let data = Bytes::from(random_bytes(1, rig.size(1, 100_000) * 1000));
    let home = rig.home.clone();
    home.write("input", &data);
    let (offset, length) = (data.len() / 3, data.len() / 10);

    rig.each_way("", |rig| {
        let (work, arguments) = ("Put an object: kB", "chunk put object input");
        rig.time(work, arguments, async |to| write(to, data.clone()).await);
        let (work, arguments) = ("Get it; the command syncs a file", "chunk get object copy");
        let got = match rig.time(work, arguments, async |from| read(from, 0, None).await) {
            Output::Printed(_) => fs::read(home.path("copy")).unwrap(),
            Output::Returned(pieces) => pieces.concat(),
        };
        assert!(got == data);
        let _ = fs::remove_file(home.path("copy"));
        let arguments = format!("chunk get object --offset {offset} --length {length}");
        let range = async |from| read(from, offset as u64, Some(length as u64)).await;
        let got = match rig.time("Get a tenth of it", &arguments, range) {
            Output::Printed(printed) => printed,
            Output::Returned(pieces) => pieces.concat(),
        };
        assert!(got == data[offset..][..length]);
    });
}

pub fn objects(rig: &mut Rig) {
    let object = |n| {
        let key = format!("mail/{}/{n}.eml", n % 97);
        let data = random_bytes(n as u64, mixed_size(n, 100, 100_000));
        (key.into_bytes(), data)
    };
    let objects: Tree = (0..rig.size(1, 3000)).map(object).collect();
    rig.call(async |connection| {
        let puts = stream::iter(&objects).for_each_concurrent(IN_FLIGHT, |(key, data)| {
            let key = String::from_utf8(key.clone()).unwrap();
            put(&connection, "default", key, data.clone().into())
        });
        puts.await;
    });

    rig.each_way("", |rig| {
        let listing = async |connection| keys(&connection, "default").await;
        let listed = match rig.time("List objects", "chunk ls", listing) {
            Output::Printed(lines) => lines.split_inclusive(|byte| *byte == b'\n').count(),
            Output::Returned(keys) => keys.len(),
        };
        assert_eq!(listed, objects.len());
        let verified = match rig.time("Verify them", "chunk verify --json", verify) {
            Output::Printed(summary) => {
                let summary: serde_json::Value = serde_json::from_slice(&summary).unwrap();
                summary["objects"].as_u64().unwrap()
            }
            Output::Returned(count) => count,
        };
        assert_eq!(verified, objects.len() as u64);
        rig.time("Copy them", "chunk copy --to-family copy", copy);
        assert!(rig.call(async |from| contents(from, "copy").await) == objects);
        rig.time("Delete them", "chunk rm --all --family copy", delete);
        assert!(rig.call(async |from| keys(&from, "copy").await).is_empty());
    });
}

/// Every object of a family.
pub async fn contents(connection: Connection, family: &str) -> Tree {
    let gets = stream::iter(keys(&connection, family).await).map(async |key| {
        let data = get(&connection, family, key.clone()).await;
        (key.into_bytes(), data.to_vec())
    });
    gets.buffer_unordered(IN_FLIGHT).collect().await
}

async fn write(connection: Connection, data: Bytes) {
    let header = Step::Header(WriteHeader {
        key: "object".into(),
        ..WriteHeader::default()
    });
    let pieces = data.chunks(256 << 10).map(|piece| data.slice_ref(piece));
    let steps = [header].into_iter().chain(pieces.map(Step::Data));
    let steps = steps.chain([Step::Finish(Finish::default())]);
    let requests: Vec<_> = steps
        .map(|step| WriteRequest { step: Some(step) })
        .collect();
    let mut client = connection.chunkstore();
    client.write(stream::iter(requests)).await.unwrap();
}

async fn read(connection: Connection, offset: u64, length: Option<u64>) -> Vec<Bytes> {
    let request = ReadRequest {
        key: "object".into(),
        offset,
        length,
        ..ReadRequest::default()
    };
    let replies = connection.chunkstore().read(request).await.unwrap();
    let pieces = replies
        .into_inner()
        .filter_map(async |reply| match reply.unwrap().step {
            Some(read_response::Step::Data(piece)) => Some(piece),
            _ => None,
        });
    pieces.collect().await
}

async fn put(connection: &Connection, family: &str, key: String, data: Bytes) {
    let request = PutRequest {
        family: family.into(),
        key,
        data,
        ..PutRequest::default()
    };
    connection.chunkstore().put(request).await.unwrap();
}

async fn get(connection: &Connection, family: &str, key: String) -> Bytes {
    let request = GetRequest {
        family: family.into(),
        key,
        ..GetRequest::default()
    };
    let reply = connection.chunkstore().get(request).await.unwrap();
    reply.into_inner().data
}

async fn keys(connection: &Connection, family: &str) -> Vec<String> {
    let (mut keys, mut page_token) = (Vec::new(), String::new());
    loop {
        let request = ListRequest {
            family: family.into(),
            page_token,
            ..ListRequest::default()
        };
        let page = connection
            .chunkstore()
            .list(request)
            .await
            .unwrap()
            .into_inner();
        keys.extend(page.objects.into_iter().map(|object| object.key));
        page_token = page.next_page_token;
        if page_token.is_empty() {
            return keys;
        }
    }
}

async fn verify(connection: Connection) -> u64 {
    let replies = connection.chunkstore().verify(VerifyRequest {}).await;
    let replies: Vec<_> = replies.unwrap().into_inner().try_collect().await.unwrap();
    let last = replies.last().unwrap();
    assert!(last.done && last.damaged == 0);
    last.objects
}

async fn copy(connection: Connection) {
    let keys = stream::iter(keys(&connection, "default").await);
    let copies = keys.for_each_concurrent(IN_FLIGHT, async |key| {
        let data = get(&connection, "default", key.clone()).await;
        put(&connection, "copy", key, data).await;
    });
    copies.await;
}

async fn delete(connection: Connection) {
    let keys = stream::iter(keys(&connection, "copy").await);
    let deletes = keys.for_each_concurrent(IN_FLIGHT, async |key| {
        let request = DeleteRequest {
            family: "copy".into(),
            key,
            ..DeleteRequest::default()
        };
        connection.chunkstore().delete(request).await.unwrap();
    });
    deletes.await;
}

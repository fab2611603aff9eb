//! The embedded store, and the records, manifests and cells of a shared one.

use std::{collections::HashMap, fs};

use futures::TryStreamExt;
use haulyard::{
    base::{remote::Remote, s3::Bucket},
    client::chunkstore::{Chunks, Position, WriteOptions, crc32c},
};
use object_store::{ObjectStore, ObjectStoreExt, path::Path};

use super::{assert_newer_is_refused, files_in, from_the_future, haulyard, pattern, samples};
use crate::support::{
    RunExt, Sandbox, Server,
    ftp::tree,
    stores::{Database, Minio},
};

const EMBEDDED: &str = "data/chunkstore";
const CHUNKED: &str = "chunked --table mail --family body";
/// Each key and its length. The first is in a part, the second in two, and the others are inline.
const OBJECTS: [(&[u8], usize); 4] = [
    (b"chunked", 2500),
    (b"resumed", 3500),
    (b"size 0", 0),
    (b"small/\xff\0", 100),
];

fn options() -> WriteOptions {
    WriteOptions {
        chunk_size: 1000,
        content_type: "message/rfc822".into(),
        labels: HashMap::from([("from".into(), "福建".into())]),
        ..WriteOptions::default()
    }
}

fn serve(home: &Sandbox, store: &str) -> Server {
    home.serve(["chunkstore", "--store", store, "--upload-expiry", "36500d"])
}

/// Uploads `pattern(end)` from where it stood. Only its full chunks are kept unless it `finishes`.
async fn upload(chunks: &Chunks, key: &str, end: usize, finishes: bool) {
    let state = chunks.query_write(key, "id").await.unwrap();
    let from = state.and_then(|state| state.durable).unwrap_or_default();
    let mut writer = chunks.resumable_writer(key, options(), "id", from);
    let rest = pattern(end).split_off(from.offset as usize);
    writer.send(rest.into()).await.unwrap();
    writer.sync().await.unwrap();
    if finishes {
        writer.finish().await.unwrap();
    } else {
        writer.stop().await;
    }
}

/// `filler` is how many MiB pass through the store halfway.
#[tokio::main]
async fn fill(home: &Sandbox, store: &str, filler: usize) {
    let mut server = serve(home, store);
    let chunks = Chunks::new(server.connection()).family("mail", "body");
    let put = async |key: &[u8], data: Vec<u8>| {
        drop(chunks.put(key, data.into(), options()).await.unwrap())
    };
    put(OBJECTS[3].0, b"replaced".to_vec()).await;
    upload(&chunks, "chunked", 2500, true).await;
    upload(&chunks, "resumed", 1500, false).await;
    upload(&chunks, "unfinished", 2500, false).await;
    for _ in 0..filler {
        put(b"deleted", vec![0; 1 << 20]).await;
    }
    chunks.delete("deleted", None).await.unwrap();
    upload(&chunks, "resumed", 3500, true).await;
    for (key, length) in &OBJECTS[2..] {
        put(key, pattern(*length)).await;
    }
    server.stop();
}

#[tokio::main]
async fn check(home: &Sandbox, store: &str) {
    let mut server = serve(home, store);
    let chunks = Chunks::new(server.connection()).family("mail", "body");
    let listed: Vec<_> = chunks.list("").try_collect().await.unwrap();
    assert_eq!(listed.len(), OBJECTS.len());
    for (listed, (key, length)) in listed.into_iter().zip(OBJECTS) {
        let (object, data) = chunks.get(key).await.unwrap();
        assert_eq!((&object, &data[..]), (&listed, &pattern(length)[..]));
        assert_eq!((object.chunk_size, object.crc32c), (1000, crc32c(&data)));
        assert_eq!(object.content_type, options().content_type);
        assert_eq!(object.labels, options().labels);
    }

    let state = chunks.query_write("unfinished", "id").await.unwrap();
    assert_eq!(
        state.unwrap().durable,
        Some(Position::after(&pattern(2000)))
    );
    upload(&chunks, "unfinished", 4500, true).await;
    assert_eq!(chunks.get("unfinished").await.unwrap().1, pattern(4500));
    server.stop();
}

/// The filler ends a segment, so that some objects are in the index and some only in the log.
fn write_embedded(home: &Sandbox) {
    fill(home, EMBEDDED, 65);
}

#[test]
fn embedded_store_holds_its_objects_and_resumes_its_upload() {
    for home in samples("embedded-store", write_embedded) {
        check(&home, EMBEDDED);
    }
}

#[test]
fn newer_embedded_store_is_refused() {
    for home in samples("embedded-store", write_embedded) {
        let store = home.path(EMBEDDED);
        let commands = || ["chunk ls", "chunk rm k"].map(|words| haulyard(&home, words));
        let files = || {
            let mut files = tree(&store);
            files.remove(&b"lock"[..]);
            files
        };
        let before = files();
        assert_newer_is_refused(&store.join("FORMAT"), b"HYCHUNKS", &mut commands());
        assert!(files() == before);

        let [.., segment, end] = &files_in(store.join("log"))[..] else {
            panic!("the log has lost files");
        };
        assert_newer_is_refused(segment, b"HYCHLOG\0", &mut commands());
        assert_newer_is_refused(end, b"HYCHLEND", &mut commands());

        let mut stat = haulyard(&home, &format!("chunk stat {CHUNKED} --json"));
        let object = &stat.run().ok().json()[0];
        let id = object["generation"].as_str().unwrap();
        let mut parts = files_in(store.join("parts")).into_iter().flat_map(files_in);
        let part = parts.find(|path| path.ends_with(id)).unwrap();
        let get = haulyard(&home, &format!("chunk get {CHUNKED}"));
        assert_newer_is_refused(&part, b"HYCHPART", &mut [get]);
    }
}

fn bucket(minio: &Minio) -> impl ObjectStore {
    let remote = Remote::parse(&minio.url(), &["s3"]).unwrap();
    Bucket::open(&remote, None).unwrap().client
}

/// The sample has a file for each object in the bucket.
fn write_s3(home: &Sandbox) {
    #[tokio::main]
    async fn download(minio: &Minio, home: &Sandbox) {
        let bucket = bucket(minio);
        let objects: Vec<_> = bucket.list(None).try_collect().await.unwrap();
        for object in objects {
            let bytes = bucket.get(&object.location).await.unwrap().bytes().await;
            home.write(format!("data/{}", object.location), bytes.unwrap());
        }
    }
    let minio = Minio::start();
    fill(&Sandbox::new(), &minio.url(), 1);
    download(&minio, home);
}

/// Gives the object `name` these bytes, and returns what it held.
#[tokio::main]
async fn exchange(minio: &Minio, name: &str, bytes: Vec<u8>) -> Option<Vec<u8>> {
    let (bucket, name) = (bucket(minio), Path::parse(name).unwrap());
    let old = async { bucket.get(&name).await?.bytes().await }.await;
    bucket.put(&name, bytes.into()).await.unwrap();
    old.ok().map(Vec::from)
}

#[test]
fn s3_store_holds_its_objects_and_newer_records_are_refused() {
    for home in samples("s3-store", write_s3) {
        let minio = Minio::start();
        for (name, bytes) in tree(&home.path("data")) {
            exchange(&minio, str::from_utf8(&name).unwrap(), bytes);
        }
        let name = "store/objects/mail!00body!00chunked!";
        let record = fs::read(home.path("data").join(name)).unwrap();
        check(&home, &minio.url());

        // The manifest starts with a version of its own, and ends with its checksum.
        let mut newer_manifest = record[..record.len() - 4].to_vec();
        newer_manifest[32] = 200;
        newer_manifest.extend(crc32c(&newer_manifest[32..]).to_le_bytes());
        for newer in [from_the_future(record, b"HAULYOBJ"), newer_manifest] {
            exchange(&minio, name, newer.clone());
            for verb in ["get", "put", "rm"] {
                let mut command = haulyard(&home, &format!("chunk {verb} {CHUNKED}"));
                command.args(["--store", &minio.url()]);
                let ran = command.run_with_input(b"other data");
                ran.fails(1, "\"chunked\"").fails(1, "upgrade");
            }
            assert_eq!(exchange(&minio, name, Vec::new()), Some(newer));
        }
    }
}

//! A fetch's job record, journal, ledger, partial download and note of its store.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use haulyard::{
    client::chunkstore::crc32c,
    proto::fetch::v1::{CreateJobRequest, Spec},
};
use prost::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{assert_newer_is_refused, files_in, haulyard, pattern, samples};
use crate::support::{
    RunExt, Sandbox,
    ftp::{Scripted, Tree, tree},
    wait_until,
};

const DEST: &str = "data/files/inbox";
const RECORD: &str = "data/jobs/fetch/sample/record";
/// How much of the large file had come.
const ARRIVED: usize = 200 << 10;

fn files() -> [(&'static str, Vec<u8>); 3] {
    [("a.csv", 10), ("b.csv", 0), ("large", 1_100_000)].map(|(name, size)| (name, pattern(size)))
}

/// If it `breaks`, it sends the start of the large file once, and then nothing of it.
fn host(breaks: bool) -> Scripted {
    let files = files();
    let files = files.each_ref().map(|(name, bytes)| (*name, &bytes[..]));
    Scripted::start(&files, move |client, verb, name| match (verb, name) {
        ("RETR", "large") if breaks && client.count("RETR ./large") == 1 => {
            client.accept()?.write_all(&pattern(ARRIVED))?;
            client.reply("426 Cut short")
        }
        _ => Ok(breaks && (verb, name) == ("RETR", "large")),
    })
}

/// The name, size and checksum of each delivered file in the journal.
fn journal(home: &Sandbox) -> Vec<(String, u64, String)> {
    let records = haulyard(home, "fetch journal --json").run().ok().json();
    let mut records = Vec::from_iter(records.iter().map(|record| {
        assert_eq!(record["outcome"], "FILE_OUTCOME_DELIVERED");
        assert_eq!(record["modify_time"], "2020-01-01T00:00:00Z");
        let text = |name| record[name].as_str().unwrap().to_owned();
        (
            text("name"),
            record["size"].as_u64().unwrap(),
            text("xxh128"),
        )
    }));
    records.sort();
    records
}

#[tokio::main]
async fn write(home: &Sandbox) {
    let (host, server) = (host(true), home.serve(["fetch"]));
    let request = CreateJobRequest {
        id: "sample".into(),
        url: host.url(),
        destination: "inbox".into(),
        ..CreateJobRequest::default()
    };
    let mut client = server.connection().fetch();
    client.create_job(request).await.unwrap();
    wait_until("the small files, and a second try of the large", || {
        journal(home).len() == 2 && host.received("RETR ./large").len() > 1
    });
}

/// As docs/jobs.md has it.
#[derive(Message)]
struct Record {
    #[prost(bytes, tag = 1)]
    info: Vec<u8>,
    #[prost(message, required, tag = 2)]
    spec: Spec,
    #[prost(bytes, tag = 3)]
    progress: Vec<u8>,
}

/// The folder in DEST that is named for the source.
fn own_folder(home: &Sandbox, url: &str) -> PathBuf {
    let port = url::Url::parse(url).unwrap().port().unwrap();
    let source = xxh3_64(format!("127.0.0.1\0{port}\0\0").as_bytes());
    home.path(format!("{DEST}/.haulyard/{source:016x}"))
}

/// The sample's host had another port. Returns the URL that the record had.
fn readdress(path: &Path, host: &Scripted) -> String {
    let stored = fs::read(path).unwrap();
    let mut record = Record::decode(&stored[12..stored.len() - 4]).unwrap();
    let old_url = std::mem::replace(&mut record.spec.url, host.url());
    let mut moved = [&stored[..12], &record.encode_to_vec()].concat();
    moved.extend(crc32c(&moved).to_le_bytes());
    fs::write(path, moved).unwrap();
    old_url
}

fn move_to(host: &Scripted, home: &Sandbox) -> PathBuf {
    let old_url = readdress(&home.path(RECORD), host);
    let folder = own_folder(home, &host.url());
    fs::rename(own_folder(home, &old_url), &folder).unwrap();
    folder
}

#[test]
fn killed_fetch_asks_only_for_the_bytes_that_it_lacks() {
    let summary = |(name, bytes): (&str, Vec<u8>)| {
        let checksum = format!("{:032x}", xxh3_128(&bytes));
        (name.to_owned(), bytes.len() as u64, checksum)
    };
    for home in samples("fetch-killed", write) {
        let job = &haulyard(&home, "job show sample --json").run().ok().json()[0];
        assert_eq!(job["info"]["state"], "JOB_STATE_INTERRUPTED");
        assert_eq!(job["spec"]["destination"], "inbox");
        assert_eq!(journal(&home), files().map(summary)[..2]);

        let host = host(false);
        move_to(&host, &home);
        let server = home.serve(["fetch"]);
        let mut watch = haulyard(&home, "job watch sample --server");
        watch.arg(&server.address).run().ok();
        // Each end of what it has is compared first.
        assert_eq!(host.received("RETR"), ["./large"; 2]);
        let last_edge = (ARRIVED - (64 << 10)).to_string();
        assert_eq!(host.received("REST").last(), Some(&last_edge));
        let expected = Tree::from(files().map(|(name, bytes)| (name.into(), bytes)));
        assert!(tree(&home.path(DEST)) == expected);
        assert_eq!(journal(&home), files().map(summary));
    }
}

#[test]
fn newer_files_of_a_fetch_are_refused() {
    for home in samples("fetch-killed", write) {
        let on_job = |words| haulyard(&home, &format!("{words} sample"));
        let all = &mut ["job show", "job retry", "job cancel", "job rm"].map(on_job);
        assert_newer_is_refused(&home.path(RECORD), b"HYJOBREC", all);
        let segment = &files_in(home.path("data/fetch/journals/sample"))[0];
        assert_newer_is_refused(segment, b"HYFJOURN", &mut [on_job("fetch journal")]);

        let host = host(false);
        let folder = move_to(&host, &home);
        let fetch = &mut [haulyard(&home, &format!("fetch {} {DEST}", host.url()))];
        assert_newer_is_refused(&folder.join("ledger"), b"HYFLEDGR", fetch);
        let partial = &files_in(folder.join("staging"))[0];
        assert_newer_is_refused(partial, b"HYFPARTL", fetch);
    }
}

fn write_refused(home: &Sandbox) {
    let host = Scripted::start(&[], |client, verb, _| match verb {
        "PASS" => client.reply("530 No"),
        _ => Ok(false),
    });
    let mut fetch = home.haulyard(["fetch", &host.url(), "chunks://default/default"]);
    fetch.run().fails(1, "530 No");
}

#[test]
fn failed_fetch_into_chunks_is_retried_only_into_the_store_that_it_noted() {
    for home in samples("fetch-into-chunks", write_refused) {
        let (host, dir) = (host(false), &files_in(home.path("data/jobs/fetch"))[0]);
        readdress(&dir.join("record"), &host);
        let retry = || {
            let id = dir.file_name().unwrap().display();
            haulyard(&home, &format!("job retry {id}"))
        };
        assert_newer_is_refused(&dir.join("store"), b"HYFSTORE", &mut [retry()]);
        let elsewhere = retry().env("HAULYARD_STORE", "other").run();
        assert!(elsewhere.stderr.contains("the store in the data directory"));
        retry().run().ok();
        for (name, bytes) in files() {
            assert!(home.haulyard(["chunk", "get", name]).run().ok().stdout == bytes);
        }
    }
}

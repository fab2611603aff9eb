//! ChunkStore on MinIO.

use std::{
    fs,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
};

use haulyard::base::{remote::Remote, s3::Bucket};
use object_store::{ObjectStoreExt, path::Path};

use super::{MIB, Store, conformance, data, faults, sharing};
use crate::support::{
    RunExt,
    disk::Disk,
    stores::{Database, Minio},
};

#[tokio::test(flavor = "multi_thread")]
async fn conformance_suite_passes() {
    conformance::passes(&Minio::start()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_servers_share_a_bucket_and_its_space_comes_back() {
    let minio = Minio::start();
    let parts = sharing::two_servers_share_it(&minio).await;
    collect(&minio, &parts);
}

fn collect(minio: &Minio, parts: &[String]) {
    let is_gone = |part| !minio.on_disk(&format!("store/parts/{part}")).exists();
    sharing::collect_until(minio, || parts.iter().all(is_gone));
}

#[tokio::test(flavor = "multi_thread")]
async fn damage_is_data_loss_for_that_object_alone() {
    let minio = Minio::start();
    let remote = Remote::parse(&minio.url(), &["s3"]).unwrap();
    let client = Bucket::open(&remote, None).unwrap().client;
    let path = |name: String| Path::parse(format!("store/{name}")).unwrap();
    let object = |key| path(format!("objects/default!00default!00{key}!"));
    let only_run = |part| path(format!("parts/{part}/{:016x}", 3 * MIB / 2 + 16 * 8));
    let parts = faults::damage_is_data_loss_for_that_object_alone(&minio, async |harm| {
        let run = only_run(harm.flip_cell.clone());
        for path in [run, object(harm.flip_inline), object(harm.flip_record)] {
            let found = client.get(&path).await.unwrap();
            let mut bytes = found.bytes().await.unwrap().to_vec();
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            client.put(&path, bytes.into()).await.unwrap();
        }
        client
            .delete(&only_run(harm.remove_cell.clone()))
            .await
            .unwrap();
    });
    collect(&minio, &parts.await);

    client.put(&object("emptied"), "".into()).await.unwrap();
    let store = Store::at(minio.url());
    store.chunk("ls").run().fails(1, "\"emptied\" is damaged");
    store.chunk("rm emptied").run().ok();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn full_disk_refuses_writes_and_tears_nothing() {
    let disk = Disk::tmpfs(128);
    let (minio, filler) = (
        Minio::on(&disk.path().join("minio")),
        disk.path().join("filler"),
    );
    faults::full_database_refuses_writes_and_tears_nothing(&minio.url(), |full| {
        let mut file = fs::File::create(&filler).unwrap();
        if full {
            io::copy(&mut io::repeat(1), &mut file).unwrap_err();
        }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn crash_mid_write_tears_nothing() {
    sharing::a_crash_mid_write_tears_nothing(&mut Minio::start()).await;
}

#[test]
fn extremes_fit_and_a_longer_key_is_refused() {
    let minio = Minio::start();
    sharing::extremes_fit(&minio, 871);
    let put = Store::at(minio.url())
        .chunk(&format!("put {}", "k".repeat(872)))
        .run();
    put.fails(1, "the limit is 896; use a shorter key");
}

#[test]
fn lost_run_is_damage() {
    let minio = Minio::start();
    let store = Store::at(minio.url());
    let part = store.put("k", &data(1, 10 * MIB));
    let second_run = format!("store/parts/{part}/{:016x}", 8 * (MIB + 8));
    fs::remove_dir_all(minio.on_disk(&second_run)).unwrap();
    store
        .chunk("get k")
        .run()
        .fails(1, "some of its chunks are missing");
    store.assert_holds("k --offset 9000000", &data(1, 10 * MIB)[9_000_000..]);
}

#[test]
fn keys_and_tls_are_checked_and_no_secret_is_shown() {
    let minio = Minio::with_scheme("https");
    let store = Store::at("S3://bucket/a%20b/");
    let chunk = |words: &str| {
        let mut command = store.chunk(words);
        command
            .envs(minio.variables())
            .env("AWS_CA_BUNDLE", &minio.authority.file);
        command
    };
    chunk("put k").run_with_input(&data(1, 3 * MIB)).ok();
    assert!(chunk("get k").run().ok().stdout == data(1, 3 * MIB));
    assert!(minio.on_disk("a b/objects/default!00default!00k!").exists());

    let untrusted = chunk("ls").env_remove("AWS_CA_BUNDLE").run();
    let wrong = chunk("ls").env("AWS_SECRET_ACCESS_KEY", "MARK-wrong").run();
    let mut refusals = vec![
        untrusted.fails(1, "--ca-file"),
        wrong.fails(1, "SignatureDoesNotMatch"),
    ];
    for (url, code, saying) in [
        (minio.url().replace("@bucket", "@other"), 1, "NoSuchBucket"),
        (minio.url() + "&layout=james", 2, "takes only the options"),
        (
            minio.url().replace("https://", ""),
            2,
            "needs an endpoint of the form",
        ),
        (minio.url_of("a//b"), 2, "an empty part"),
    ] {
        let store = Store::at(url);
        refusals.push(
            store
                .chunk("ls --help")
                .env("HAULYARD_STORE", &store.url)
                .run()
                .ok(),
        );
        let listed = store
            .chunk("ls")
            .env("HAULYARD_CA_FILE", &minio.authority.file)
            .run();
        refusals.push(listed.fails(code, saying));
    }
    for refusal in refusals {
        assert!(!refusal.stderr.contains("MARK") && !refusal.text().contains("MARK"));
    }
}

/// MinIO honours conditions, so this takes a fake: it has no objects, and accepts every put.
#[test]
fn server_that_ignores_conditions_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!(
        "s3://a:b@bucket?endpoint=http://{}",
        listener.local_addr().unwrap()
    );
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten().map(BufReader::new) {
            let lines = stream.by_ref().lines().map_while(Result::ok);
            let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
            let length = head
                .iter()
                .find_map(|line| line.strip_prefix("content-length: "));
            let _ = stream.read_exact(&mut vec![0; length.map_or(0, |n| n.parse().unwrap())]);
            let is_put = head.first().is_some_and(|line| line.starts_with("PUT"));
            let status = if is_put { "200 OK" } else { "404 Not Found" };
            let reply = format!(
                "HTTP/1.1 {status}\r\netag: \"1\"\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            );
            let _ = stream.get_mut().write_all(reply.as_bytes());
        }
    });
    Store::at(url)
        .chunk("put k")
        .run()
        .fails(1, "does not honour If-Match");
}

//! IP tables at URLs.

use std::{io::Write, process::Command};

use flate2::{Compression, write::GzEncoder};
use haulyard::base::{remote::Remote, s3::Bucket};
use object_store::ObjectStoreExt;

use crate::support::{RunExt, Sandbox, Server, stores::Minio, wait_until};

/// An `IP.csv` of over 2 MiB, whose last row holds 1.0.1.1.
pub fn table(idc: &str) -> Vec<u8> {
    let row = |n: u32, first: u32, idc: &str| {
        let (last, dotted) = (first + 255, std::net::Ipv4Addr::from);
        format!(
            "{n},{first},{last},福建省,福州市,{idc},{},{}\n",
            dotted(first),
            dotted(last)
        )
    };
    let rows = (1..40_000).map(|n| row(n, (2 << 24) + n * 256, "联通"));
    String::from_iter(rows.chain([row(40_000, 16_777_472, idc)])).into()
}

pub fn idc(mut locate: Command) -> String {
    let answer = locate
        .args(["ip", "locate", "--json", "1.0.1.1"])
        .run()
        .ok()
        .json();
    answer[0]["idc"].as_str().unwrap().to_owned()
}

pub fn served_idc(sandbox: &Sandbox, server: &Server) -> String {
    idc(sandbox.haulyard(["--server", &server.address]))
}

#[tokio::test(flavor = "multi_thread")]
async fn table_on_s3_answers_and_is_reloaded_when_it_changes() {
    let (minio, sandbox) = (Minio::with_scheme("https"), Sandbox::new());
    let remote = Remote::parse(&minio.url_of("geo/IP.csv"), &["s3"]).unwrap();
    let bucket = Bucket::open(&remote, Some(&minio.authority.file)).unwrap();
    let upload =
        async |bytes: Vec<u8>| bucket.client.put(&bucket.path, bytes.into()).await.unwrap();
    let haulyard = |words: &[&str], url: &str| {
        let mut command = sandbox.haulyard(words);
        command
            .envs(minio.variables())
            .env("HAULYARD_IP_TABLE", url);
        command.env("HAULYARD_CA_FILE", &minio.authority.file);
        command
    };
    let url = "s3://bucket/geo/IP.csv";
    haulyard(&["ip", "check"], url).run().fails(
        1,
        "s3://bucket/geo/IP.csv: the S3 bucket bucket answered 404",
    );
    let with_secret = haulyard(
        &["ip", "check"],
        remote.url.as_str().replace("@", ":MARK@").as_str(),
    )
    .run();
    assert!(
        !with_secret
            .fails(2, "cannot hold a password")
            .stderr
            .contains("MARK")
    );

    upload(table("电信")).await;
    assert_eq!(idc(haulyard(&[], url)), "电信");
    let server = Server::start(haulyard(&["serve", "iplocate"], url));
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(&table("移动")).unwrap();
    upload(packed.finish().unwrap()).await;
    wait_until("the new table", || served_idc(&sandbox, &server) == "移动");

    bucket.client.delete(&bucket.path).await.unwrap();
    wait_until("the refusal", || {
        server.log().contains("the old table is still serving")
    });
    assert_eq!(served_idc(&sandbox, &server), "移动");
}

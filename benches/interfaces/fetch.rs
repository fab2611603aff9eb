//! Fetch, on a deep tree of files of mixed sizes.

use std::fs;

use futures::TryStreamExt;
use haulyard::{
    client::Connection,
    proto::fetch::v1::{DownloadRequest, Options},
};

use super::{
    chunkstore,
    rig::{Rig, mixed_size},
};
use crate::support::{
    ftp::{self, Brand, FtpServer, Tree},
    random_bytes,
};

/// Five files to a directory, up to seven directories deep, of 100 bytes to 1 MB.
fn files(count: usize) -> Tree {
    let file = |n: usize| {
        let digits = format!("{:o}", n / 5);
        let path: String = digits.chars().map(|digit| format!("d{digit}/")).collect();
        let name = format!("logs/2027/01/{path}访问 {n}.log");
        let contents = random_bytes(n as u64, mixed_size(n, 100, 1_000_000));
        (name.into_bytes(), contents)
    };
    (0..count).map(file).collect()
}

pub fn tree(rig: &mut Rig) {
    let files = files(rig.size(1, 300));
    let plain = FtpServer::vsftpd();
    let secured = FtpServer::start(Brand::Vsftpd, "ftpes", &[]);
    let trusted = [&rig.authority.file, &secured.ca_file].map(|file| fs::read(file).unwrap());
    fs::write(&rig.authority.file, trusted.concat()).unwrap();
    plain.put_all(&files);
    let home = rig.home.clone();

    rig.each_way("", |rig| {
        let mut fetch = |work, host: &FtpServer, destination: &str, delete| {
            let url = host.url();
            let path = match rig.is_hosted() && !destination.contains("://") {
                true => format!("files/{destination}"),
                false => destination.to_owned(),
            };
            let removal = if delete { "--delete" } else { "" };
            let arguments = format!("fetch {url} {path} --recursive --settle 0 {removal}");
            rig.time(work, &arguments, async |connection| {
                download(connection, url, destination, delete).await;
            });
        };
        fetch("Fetch a tree: files", &plain, "copy", false);
        fetch("Find it unchanged", &plain, "copy", false);
        secured.put_all(&files);
        fetch("Move it over FTPS", &secured, "moved", true);
        assert!(ftp::tree(&secured.root).is_empty());
        for destination in ["files/copy", "files/moved"].map(|name| home.path(name)) {
            assert!(ftp::tree(&destination) == files);
            fs::remove_dir_all(destination).unwrap();
        }
        let family = format!("f{}", rand::random::<u32>());
        let destination = format!("chunks://default/{family}");
        fetch("Fetch it to `chunks://`", &plain, &destination, false);
        let stored = rig.call(async |connection| chunkstore::contents(connection, &family).await);
        assert!(stored == files);
    });
}

async fn download(connection: Connection, url: String, destination: &str, delete: bool) {
    let request = DownloadRequest {
        url,
        destination: destination.to_owned(),
        options: Some(Options {
            delete,
            recursive: true,
            settle: Some(Default::default()),
            ..Options::default()
        }),
        ..DownloadRequest::default()
    };
    let updates = connection.fetch().download(request).await.unwrap();
    let _: Vec<_> = updates.into_inner().try_collect().await.unwrap();
}

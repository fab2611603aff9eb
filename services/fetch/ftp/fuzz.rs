//! Fuzzes what an FTP server says.

use jiff::Timestamp;
use suppaftp::{Status, types::Response};

use super::{
    control::Reply,
    data,
    lines::{self, Splitter},
    listing::strip_directory,
    session::unquote,
};
use crate::fetch::name::{RemotePath, tagged};

/// Reads each line as an entry of every kind of listing, and as a reply.
pub fn ftp(bytes: &[u8]) {
    let mut splitter = Splitter::default();
    for piece in bytes.chunks(61).chain([&[][..]]) {
        splitter.feed(piece, |line| {
            entry(line);
            reply(line);
        });
    }
    reply(bytes);
}

fn entry(line: &[u8]) {
    let now = Timestamp::from_second(1_800_000_000).unwrap();
    let entries = [
        Some(lines::bare(line)),
        lines::facts(line),
        lines::long(line, now),
    ];
    for entry in entries.into_iter().flatten() {
        assert!(entry.name == b"." || memchr::memmem::find(line, entry.name).is_some());
        let name = strip_directory(entry.name, b"/srv/in");
        if let Ok(path) = RemotePath::default().join(name) {
            let local = path.local(Some(encoding_rs::GBK));
            assert!(!local.contains(&b'/') && *local != *b"..");
            assert!(tagged(&local, u32::MAX).len() <= 255);
        }
    }
}

fn reply(text: &[u8]) {
    let reply = Reply::from(Response::new(Status::Unknown, text.to_vec()));
    assert_ne!(data::port(&reply), Some(0));
    assert!(!reply.to_string().contains(['\r', '\n', '\x1b']));
    unquote(&reply.body);
    lines::number(reply.value());
    lines::universal_time(reply.value());
}

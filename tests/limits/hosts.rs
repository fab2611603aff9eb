//! Limits on what a remote host sends.

use std::{
    io::{self, Read, Write},
    net::TcpListener,
};

use super::{MIB, capped, text};
use crate::support::{
    Ran, RunExt, Sandbox,
    ftp::{FtpServer, Scripted, tree},
};

fn fetch(home: &Sandbox, url: &str) -> Ran {
    capped(
        home,
        ["fetch", url, "out", "--recursive", "--timeout", "2s"],
    )
    .run()
}

fn pour(mut socket: impl Write, bytes: &[u8]) -> io::Result<bool> {
    loop {
        socket.write_all(bytes)?;
    }
}

#[test]
fn file_past_the_longest_or_deepest_path_is_named_and_the_others_come() {
    let (home, host) = (Sandbox::new(), FtpServer::vsftpd());
    let long = format!("{}/", text(249)).repeat(8);
    let within = [format!("{long}{}", text(48)), "d/".repeat(64) + "file"];
    let past = [format!("{long}{}", text(49)), "d/".repeat(65) + "file"];
    within
        .iter()
        .chain(&past)
        .for_each(|name| host.put(name, "x"));
    fetch(&home, &host.url())
        .fails(1, "longer than 2,048 bytes")
        .fails(1, "more than 64 directories deep");
    let fetched = Vec::from_iter(tree(&home.path("out")).into_keys());
    assert_eq!(fetched, [within[1].as_bytes(), within[0].as_bytes()]);
}

#[test]
fn endless_line_of_a_listing_is_refused() {
    let host = Scripted::start(&[], |client, verb, _| match verb {
        "LIST" => pour(client.accept()?, text(MIB).as_bytes()),
        _ => Ok(false),
    });
    fetch(&Sandbox::new(), &host.url()).fails(1, "a line over 16 KiB");
}

#[test]
fn endless_ftp_reply_is_refused() {
    let host = Scripted::start(&[], |client, _, _| pour(&client.control, b"331-more\r\n"));
    fetch(&Sandbox::new(), &host.url()).fails(1, "reply");
}

#[test]
fn endless_thrift_reply_is_refused() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("hbase://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept()?;
        socket.read_exact(&mut [0; 4])?;
        // A reply whose field 0 is a list of 2^28 strings.
        socket.write_all(b"\x80\x01\0\x02\0\0\0\0\0\0\0\0\x0f\0\0\x0b\x10\0\0\0")?;
        pour(socket, &[&4096_u32.to_be_bytes()[..], &[0; 4096]].concat())
    });
    let home = Sandbox::new();
    let mut list = capped(&home, ["chunk", "ls", "--store", &url]);
    list.run().fails(1, "its reply is too long");
}

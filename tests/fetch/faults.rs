//! Connections that stall, break or lie.

use std::{
    io::{self, Read, Write},
    sync::LazyLock,
};

use super::*;
use crate::support::ftp::{Client, Scripted};

static WHOLE: LazyLock<Vec<u8>> = LazyLock::new(|| random_bytes(7, LARGE + 1234));

/// Serves one large file whose first transfer goes wrong, and returns the offsets that were resumed from.
#[track_caller]
fn survives(resumable: bool, first: fn(&mut Client) -> io::Result<bool>) -> Vec<usize> {
    let ftp = Scripted::start(&[("a", &WHOLE)], move |client, verb, _| match verb {
        "RETR" if client.count(verb) == 1 => first(client),
        "REST" if !resumable => client.reply("502 Not here"),
        _ => Ok(false),
    });
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete", "--timeout", "2s"])
        .ok();
    assert_same(&user.files(), &Tree::from([("a".into(), WHOLE.clone())]));
    assert_eq!((ftp.names(), user.staged()), (vec![], vec![]));
    ftp.received("REST")
        .iter()
        .map(|offset| offset.parse().unwrap())
        .collect()
}

#[test]
fn stalled_data_connection_times_out_and_is_resumed() {
    let offsets = survives(true, |client| {
        let mut data = client.accept()?;
        data.write_all(&WHOLE[..(2 << 20) + 5000])?;
        data.read(&mut [0]).map(|_| true)
    });
    assert_eq!(offsets, [(2 << 20) + 4096 - 65536]);
}

#[test]
fn data_without_its_confirmation_does_not_count() {
    let offsets = survives(true, |client| {
        client.accept()?.write_all(&WHOLE)?;
        client.hang_up()
    });
    assert_eq!(offsets, [LARGE - 65536]);
}

#[test]
fn confirmation_without_all_the_data_does_not_count() {
    assert_eq!(
        survives(true, |client| client.send(&WHOLE[..1 << 20])),
        [(1 << 20) - 65536]
    );
}

#[test]
fn download_starts_again_where_it_cannot_be_resumed() {
    assert_eq!(
        survives(false, |client| client.send(&WHOLE[..1 << 20])).len(),
        1
    );
}

#[test]
fn confirmation_may_come_before_the_data() {
    let offsets = survives(true, |client| {
        let mut data = client.accept()?;
        client.reply("226 Done")?;
        data.write_all(&WHOLE).map(|()| true)
    });
    assert!(offsets.is_empty());
}

#[test]
fn server_that_ignores_the_offset_cannot_cause_a_splice() {
    let ftp = Scripted::start(&[("a", &WHOLE)], |client, verb, _| match verb {
        "RETR" if client.count(verb) == 1 => client.send(&WHOLE[..1 << 20]),
        "REST" => client.reply("350 Yes"),
        _ => Ok(false),
    });
    let user = User::new();
    user.fetch(&ftp.url(), &[]).ok();
    assert_same(&user.files(), &Tree::from([("a".into(), WHOLE.clone())]));
}

#[test]
fn file_that_never_has_its_stated_length_is_neither_stored_nor_deleted() {
    let ftp = Scripted::start(
        &[("long", b"1234"), ("short", b"1234")],
        |client, verb, name| match (verb, name) {
            ("RETR", "long") => client.send(b"12345"),
            ("RETR", "short") => client.send(b"123"),
            _ => Ok(false),
        },
    );
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete"])
        .fails(1, "only 3 of its 4 bytes arrived");
    assert_eq!((user.files(), ftp.names().len()), (Tree::new(), 2));
}

#[test]
fn name_that_kills_its_connection_fails_alone() {
    let served = [("a", &b"1"[..]), ("poison", b"2"), ("z", b"3")];
    let ftp = Scripted::start(&served, |client, _, name| {
        if name == "poison" {
            client.hang_up()
        } else {
            Ok(false)
        }
    });
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete", "--pipelining", "true"])
        .fails(1, "poison was left");
    assert_same(&user.files(), &files(&[("a", "1"), ("z", "3")]));
}

#[test]
fn broken_listing_is_made_again() {
    let ftp = Scripted::start(
        &[("aa", b"1"), ("bb", b"2")],
        |client, verb, _| match verb {
            "NLST" if client.count(verb) == 1 => {
                client.accept()?.write_all(b"aa\r\nb")?;
                client.reply("426 Cut short")
            }
            _ => Ok(false),
        },
    );
    let user = User::new();
    assert_eq!(user.progress(&ftp.url(), &["--delete"])["files_listed"], 2);
    assert_same(&user.files(), &files(&[("aa", "1"), ("bb", "2")]));
}

#[test]
fn wrong_password_is_tried_once_and_never_echoed() {
    let ftp = Scripted::start(&[], |client, verb, password| match verb {
        "PASS" => client.reply(&format!("530 {password} is wrong")),
        _ => Ok(false),
    });
    let (url, user) = (ftp.url().replace("//", "//me@"), User::new());
    let ran = user
        .command(&url, &["--log-level", "trace"])
        .env("HAULYARD_PASSWORD", "MARK")
        .run();
    assert!(!ran.fails(1, "530 *** is wrong").stderr.contains("MARK"));
    assert_eq!(ftp.received("PASS"), ["MARK"]);
}

#[test]
fn password_may_come_from_netrc() {
    let (ftp, user) = (Scripted::start(&[], |_, _, _| Ok(false)), User::new());
    user.home
        .write(".netrc", "machine 127.0.0.1 login me password filed\n");
    user.fetch(&ftp.url(), &[]).ok();
    assert_eq!(
        [ftp.received("USER"), ftp.received("PASS")],
        [["me"], ["filed"]]
    );
}

#[test]
fn host_that_goes_away_fails_a_one_off_run() {
    let ftp = Scripted::start(&[("a", b"1")], |client, _, _| match client.count("RETR") {
        0 => Ok(false),
        _ => client.hang_up(),
    });
    User::new()
        .fetch(&ftp.url(), &["--timeout", "1s"])
        .fails(1, "the connection to the FTP server broke");
}

#[test]
fn file_larger_than_the_disk_fails_alone() {
    let ftp = Scripted::start(&[("a", b"1"), ("huge", b"")], |client, verb, name| {
        match (verb, name) {
            ("SIZE", "huge") => client.reply(&format!("213 {}", i64::MAX)),
            _ => Ok(false),
        }
    });
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete"])
        .fails(1, "more than the whole disk holds");
    assert_same(&user.files(), &files(&[("a", "1")]));
}

#[test]
fn second_look_for_a_vanished_file_does_not_hide_a_truncated_listing() {
    let ftp = Scripted::start(&[], |client, verb, _| match verb {
        "NLST" if client.count(verb) == 1 => {
            client.accept()?.write_all(b"vanished\r\n")?;
            client.reply("226 Output truncated to 1 matches")
        }
        _ => Ok(false),
    });
    User::new()
        .fetch(&ftp.url(), &[])
        .fails(1, "cuts its listing short");
}

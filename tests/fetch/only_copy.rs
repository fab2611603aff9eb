//! Nothing that may be an only copy is removed or replaced, at either end.

use std::{
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use super::*;
use crate::support::{
    ftp::{Brand, FtpServer, Scripted},
    wait_until,
};

#[test]
fn growing_file_arrives_whole() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    let (whole, mut file) = (
        random_bytes(1, 40_000),
        fs::File::create(ftp.path("log")).unwrap(),
    );
    let mut fetch = user
        .command(&ftp.url(), &["--delete", "--settle", "2s"])
        .start();
    for piece in whole.chunks(1000) {
        file.write_all(piece).unwrap();
        thread::sleep(Duration::from_millis(50));
    }
    fetch.wait().ok();
    assert_same(&user.files(), &Tree::from([("log".into(), whole)]));
    assert_same(&tree(&ftp.root), &Tree::new());
}

#[test]
fn file_that_never_settles_is_left_and_reported() {
    let ftp = Scripted::start(&[("calm", b"1"), ("log", b"")], |client, verb, name| {
        if (verb, name) == ("SIZE", "log") {
            client.state.files.lock().get_mut(name).unwrap().push(b'.');
        }
        Ok(false)
    });
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete", "--settle", "50ms"])
        .fails(1, "log was left on the host: it kept changing");
    assert_same(&user.files(), &files(&[("calm", "1")]));
    assert_eq!(ftp.names(), ["log"]);
}

/// The first look is before the download, the second after it, and the third before the removal.
#[test]
fn change_at_any_look_is_noticed_even_without_size_and_mdtm() {
    for (look, only_list) in [(2, false), (3, false), (2, true), (3, true)] {
        let ftp = Scripted::start(&[("a", b"half")], move |client, verb, name| {
            if (verb, name) == ("SIZE", "a") && client.count("SIZE ./a") == look {
                client
                    .state
                    .files
                    .lock()
                    .insert("a".into(), "half and half".into());
            }
            match verb {
                "SIZE" | "MDTM" if only_list => client.reply("502 Not here"),
                _ => Ok(false),
            }
        });
        let user = User::new();
        user.fetch(&ftp.url(), &["--delete", "--settle", "50ms"])
            .ok();
        let expected = if look == 2 {
            &[("a", "half and half")][..]
        } else {
            &[("a", "half"), ("a~1", "half and half")]
        };
        assert_same(&user.files(), &files(expected));
        assert_eq!(ftp.received("DELE").len(), 1);
    }
}

#[test]
fn name_that_comes_back_with_the_same_size_and_time_is_kept_too() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    for contents in ["one", "two", "two", "six"] {
        ftp.put("a.csv", contents);
        user.fetch(&ftp.url(), &["--delete"]).ok();
        assert!(!ftp.path("a.csv").exists());
    }
    assert_same(
        &user.files(),
        &files(&[("a.csv", "one"), ("a~1.csv", "two"), ("a~2.csv", "six")]),
    );
}

#[test]
fn lost_reply_to_a_deletion_is_never_answered_with_another() {
    let ftp = Scripted::start(&[("a", b"one")], |client, verb, _| match verb {
        "DELE" if client.count(verb) == 1 => {
            client.state.files.lock().insert("a".into(), "two".into());
            client.hang_up()
        }
        _ => Ok(false),
    });
    let user = User::new();
    user.fetch(&ftp.url(), &["--delete"]).ok();
    assert_same(&user.files(), &files(&[("a", "one"), ("a~1", "two")]));
}

#[test]
fn ledger_of_an_earlier_copy_is_no_reason_to_delete() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("taken", "one"), ("swapped", "one")]));
    user.fetch(&ftp.url(), &[]).ok();
    fs::remove_file(user.out.join("taken")).unwrap();
    ftp.put("swapped", "two");
    user.fetch(&ftp.url(), &["--delete"]).ok();
    assert_same(
        &user.files(),
        &files(&[("taken", "one"), ("swapped", "one"), ("swapped~1", "two")]),
    );
}

#[test]
fn copy_is_replaced_only_while_it_is_ours_and_its_source_stays() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    user.home.write("out/theirs", "mine");
    ftp.put_all(&files(&[("theirs", "1"), ("edited", "1"), ("moved", "1")]));
    user.fetch(&ftp.url(), &[]).ok();
    user.home.write("out/edited", "mine");
    user.fetch(&(ftp.url() + "moved"), &["--delete"]).ok();
    ftp.put_all(&files(&[
        ("theirs", "22"),
        ("edited", "22"),
        ("moved", "22"),
    ]));
    user.fetch(&ftp.url(), &[]).ok();
    let expected = [
        ("theirs", "mine"),
        ("theirs~1", "22"),
        ("edited", "mine"),
        ("edited~1", "22"),
        ("moved", "1"),
        ("moved~1", "22"),
    ];
    assert_same(&user.files(), &files(&expected));
}

#[test]
fn watch_delivers_a_file_that_it_may_not_delete_only_once() {
    let allowed = std::sync::Arc::new(AtomicBool::new(false));
    let ftp = Scripted::start(&[("a", b"1")], {
        let allowed = allowed.clone();
        move |client, verb, _| {
            if verb == "DELE" && !allowed.load(Relaxed) {
                client.reply("550 Denied")
            } else {
                Ok(false)
            }
        }
    });
    let user = User::new();
    let watch = user
        .command(&ftp.url(), &["--delete", "--watch", "--poll", "50ms"])
        .start();
    wait_until("the complaint", || {
        watch
            .stderr()
            .contains("left a: it was fetched, but the FTP server would not delete it")
    });
    fs::remove_file(user.out.join("a")).unwrap();
    allowed.store(true, Relaxed);
    wait_until("the deletion", || ftp.names().is_empty());
    assert_same(&user.files(), &Tree::new());
}

#[test]
fn one_bad_file_stops_no_other_and_a_retry_takes_it_up() {
    let (ftp, user, all) = (FtpServer::vsftpd(), User::new(), many(20));
    ftp.put_all(&all);
    let set_mode = |mode| {
        fs::set_permissions(ftp.path("file-7.dat"), fs::Permissions::from_mode(mode)).unwrap()
    };
    set_mode(0);
    let ran = user.fetch(&ftp.url(), &["--delete", "--json"]).fails(
        1,
        "file-7.dat was left on the host: the FTP server would not send it",
    );
    assert_eq!(user.files().len(), 19);
    set_mode(0o644);
    let id = ran.json()[0]["info"]["id"].as_str().unwrap().to_owned();
    assert!(
        user.home
            .haulyard(["fetch", "journal", &id, "--failed"])
            .run()
            .ok()
            .text()
            .contains("\tfailed\t0\tfile-7.dat\t")
    );
    user.home
        .haulyard(["job", "retry", &id])
        .current_dir("/")
        .run()
        .ok();
    assert_same(&user.files(), &all);
}

#[test]
fn second_job_on_one_source_and_destination_is_refused() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put("a", "1");
    let _watch = user.command(&ftp.url(), &["--watch"]).start();
    wait_until("the file", || user.out.join("a").exists());
    user.fetch(&ftp.url(), &["--delete"])
        .fails(1, "is already fetching this source");
}

#[test]
fn destination_that_is_the_source_is_refused() {
    let (ftp, mut user, all) = (
        FtpServer::start(Brand::ProFtpd, "ftp", &[]),
        User::new(),
        files(&[("a", "1")]),
    );
    ftp.put_all(&all);
    user.out = ftp.root.clone();
    // The host cannot see into our own folder, as under a strict umask.
    fs::DirBuilder::new()
        .mode(0o700)
        .create(ftp.path(".haulyard"))
        .unwrap();
    user.fetch(&ftp.url(), &["--delete"])
        .fails(2, "the very directory");
    assert_same(&tree(&ftp.root), &all);
}

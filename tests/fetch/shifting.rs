//! Sources and destinations that change between runs or during one, or that overlap.

use std::{
    io::Read,
    os::unix::fs::{PermissionsExt, symlink},
    time::Duration,
};

use super::*;
use crate::support::{
    ftp::{FtpServer, Scripted},
    wait_until,
};

#[test]
fn every_file_with_the_newest_time_is_left() {
    let (ftp, user, tied) = (
        FtpServer::vsftpd(),
        User::new(),
        files(&[("app.log", "1"), ("app.log.1", "2")]),
    );
    ftp.put_all(&tied);
    assert_eq!(
        user.progress(&ftp.url(), &["--delete", "--skip-newest"])["skipped"]["too_new"],
        2
    );
    assert_same(&tree(&ftp.root), &tied);
}

#[test]
fn directory_that_becomes_forbidden_has_not_gone() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put("sub/old", "1");
    fs::write(ftp.path("sub/settling"), "2").unwrap();
    let mut fetch = user
        .command(&ftp.url(), &["-r", "--delete", "--settle", "4s"])
        .start();
    wait_until("the old file to move", || !ftp.path("sub/old").exists());
    let set_mode =
        |mode| fs::set_permissions(ftp.path("sub"), fs::Permissions::from_mode(mode)).unwrap();
    set_mode(0);
    let ran = fetch.wait();
    set_mode(0o755);
    ran.fails(1, "sub was left on the host");
}

#[test]
fn delivered_file_that_cannot_be_reached_is_not_counted_as_deleted() {
    let ftp = Scripted::start(&[("a", b"1")], |client, verb, name| {
        match name == "a" && client.count("SIZE ./a") > 2 {
            true if verb != "CWD" => client.reply("550 Denied"),
            _ => Ok(false),
        }
    });
    let ran = User::new()
        .fetch(&ftp.url(), &["--delete"])
        .fails(1, "a was left on the host");
    assert!(
        ran.stderr.contains("0 files fetched and deleted"),
        "{}",
        ran.stderr
    );
}

#[test]
fn watch_follows_its_path_when_the_directory_is_renamed_away() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put("w/a", "1");
    let _watch = user
        .command(
            &(ftp.url() + "w"),
            &["--watch", "--poll", "50ms", "--delete"],
        )
        .start();
    wait_until("the first file", || !ftp.path("w/a").exists());
    fs::rename(ftp.path("w"), ftp.path("old")).unwrap();
    ftp.put("w/b", "2");
    wait_until("the second file", || !ftp.path("w/b").exists());
    ftp.put_all(&files(&[("old/c", "3"), ("w/d", "4")]));
    wait_until("the third file", || !ftp.path("w/d").exists());
    assert_same(&user.files(), &files(&[("a", "1"), ("b", "2"), ("d", "4")]));
}

#[test]
fn copy_that_two_sources_share_is_replaced_by_neither() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("a/x", "same"), ("b/x", "same")]));
    let fetch = |source| user.fetch(&(ftp.url() + source), &[]).ok();
    fetch("a");
    fetch("b");
    ftp.put("a/x", "changed");
    fetch("a");
    assert_same(&user.files(), &files(&[("x", "same"), ("x~1", "changed")]));
}

#[test]
fn copy_of_a_file_that_has_left_the_host_is_not_replaced() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("leaves", "1"), ("stays", "1")]));
    user.fetch(&ftp.url(), &[]).ok();
    fs::remove_file(ftp.path("leaves")).unwrap();
    user.fetch(&ftp.url(), &[]).ok();
    ftp.put_all(&files(&[("leaves", "22"), ("stays", "22")]));
    user.fetch(&ftp.url(), &[]).ok();
    assert_same(
        &user.files(),
        &files(&[("leaves", "1"), ("leaves~1", "22"), ("stays", "22")]),
    );
}

#[test]
fn change_of_filters_does_not_hide_that_a_file_has_left() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put("a.csv", "1");
    user.fetch(&ftp.url(), &["--include", "*.csv"]).ok();
    fs::remove_file(ftp.path("a.csv")).unwrap();
    user.fetch(&ftp.url(), &[]).ok();
    ftp.put("a.csv", "22");
    user.fetch(&ftp.url(), &[]).ok();
    assert_same(&user.files(), &files(&[("a.csv", "1"), ("a~1.csv", "22")]));
}

#[test]
fn forbidden_subdirectory_does_not_hide_that_a_file_has_left() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("leaves", "1"), ("stays", "1"), ("sub/a", "1")]));
    let set_mode =
        |mode| fs::set_permissions(ftp.path("sub"), fs::Permissions::from_mode(mode)).unwrap();
    let fetch = || user.fetch(&ftp.url(), &["-r"]).fails(1, "sub was left");
    set_mode(0);
    fetch();
    fs::remove_file(ftp.path("leaves")).unwrap();
    fetch();
    ftp.put_all(&files(&[("leaves", "22"), ("stays", "22")]));
    fetch();
    set_mode(0o755);
    assert_same(
        &user.files(),
        &files(&[("leaves", "1"), ("leaves~1", "22"), ("stays", "22")]),
    );
}

#[test]
fn watch_that_is_never_idle_notices_that_a_file_has_left_and_remembers_it_when_killed() {
    let served = [
        ("leaves", &b"1"[..]),
        ("stays", b"1"),
        ("stuck", &[0; LARGE]),
    ];
    let ftp = Scripted::start(&served, |client, verb, name| match (verb, name) {
        ("RETR", "stuck") => client.accept()?.read(&mut [0]).map(|_| true),
        _ => Ok(false),
    });
    let user = User::new();
    let options = [
        "--watch",
        "--poll",
        "50ms",
        "--settle",
        "0",
        "--timeout",
        "10m",
    ];
    let mut watch = user.command(&ftp.url(), &options).start();
    wait_until("the files", || user.files().len() == 2);
    ftp.state.files.lock().remove("leaves");
    // An absence counts once it has lasted four seconds.
    std::thread::sleep(Duration::from_secs(4));
    let polls = ftp.received("NLST").len();
    wait_until("more polls", || ftp.received("NLST").len() > polls + 10);
    watch.kill();
    for name in ["leaves", "stays"] {
        ftp.state.files.lock().insert(name.into(), "22".into());
    }
    let _watch = user.command(&ftp.url(), &options).start();
    let expected = files(&[("leaves", "1"), ("leaves~1", "22"), ("stays", "22")]);
    wait_until("the new files", || {
        user.files()
            .values()
            .filter(|contents| *contents == b"22")
            .count()
            == 2
    });
    assert_same(&user.files(), &expected);
}

#[test]
fn destination_inside_the_source_is_not_fetched() {
    let (ftp, mut user) = (FtpServer::vsftpd(), User::new());
    user.out = ftp.path("sub/out");
    ftp.put_all(&files(&[("a", "1"), ("out/b", "2")]));
    for expected in [2, 0] {
        assert_eq!(
            user.progress(&ftp.url(), &["-r", "--delete"])["files_done"],
            expected
        );
    }
    assert_same(
        &tree(&ftp.root),
        &files(&[("sub/out/a", "1"), ("sub/out/out/b", "2")]),
    );
}

#[test]
fn link_that_leads_nowhere_is_skipped() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    symlink("a", ftp.path("latest")).unwrap();
    assert_eq!(
        user.progress(&ftp.url(), &["--delete"])["skipped"]["not_files"],
        1
    );
}

#[test]
fn watch_does_not_hammer_a_refused_login() {
    let ftp = Scripted::start(&[], |client, verb, _| {
        if verb == "PASS" {
            client.reply("530 No")
        } else {
            Ok(false)
        }
    });
    let user = User::new();
    let mut watch = user
        .command(&ftp.url(), &["--watch", "--poll", "10ms"])
        .start();
    wait_until("the notice", || {
        watch.stderr().contains("refused the login")
    });
    // Any other error would have been tried again by now.
    std::thread::sleep(Duration::from_secs(2));
    assert!(watch.is_running());
    assert_eq!(ftp.received("PASS").len(), 1);
}

//! Which files a run takes.

use std::time::{Duration, Instant, SystemTime};

use xxhash_rust::xxh3::xxh3_64;

use super::*;
use crate::support::ftp::FtpServer;

#[test]
fn uploads_in_progress_are_left_unless_named() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    let all = files(&[("a", "1"), ("a.tmp", "2"), ("b.part", "3"), (".in.c", "4")]);
    ftp.put_all(&all);
    assert_eq!(user.progress(&ftp.url(), &[])["skipped"]["uploading"], 3);
    user.fetch(
        &ftp.url(),
        &["--delete", "--include", "*", "--include", "*.tmp"],
    )
    .ok();
    assert_same(&user.files(), &files(&[("a", "1"), ("a.tmp", "2")]));
    assert_same(&tree(&ftp.root), &files(&[("b.part", "3"), (".in.c", "4")]));
}

#[test]
fn globs_choose_files_and_prune_directories() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[
        ("a.csv", "1"),
        ("b.txt", "2"),
        ("old/c.csv", "3"),
        ("new/d.csv", "4"),
        ("new/e.csv", "5"),
    ]));
    user.fetch(
        &ftp.url(),
        &[
            "-r",
            "--include",
            "*.csv",
            "--exclude",
            "old/",
            "--exclude",
            "new/e*",
        ],
    )
    .ok();
    assert_same(&user.files(), &files(&[("a.csv", "1"), ("new/d.csv", "4")]));
}

#[test]
fn url_may_name_one_file_or_an_absolute_path() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("d/a b.tmp", "1"), ("d/b", "2"), ("e/c", "3")]));
    user.fetch(&(ftp.url() + "d/a%20b.tmp"), &["--delete"]).ok();
    user.fetch(
        &format!("{}{}/e/", ftp.url(), ftp.root.display()),
        &["--delete"],
    )
    .ok();
    assert_same(&user.files(), &files(&[("a b.tmp", "1"), ("c", "3")]));
    assert_same(&tree(&ftp.root), &files(&[("d/b", "2")]));
}

#[test]
fn shards_side_by_side_split_the_files_by_their_hash() {
    let (ftp, user, all) = (FtpServer::vsftpd(), User::new(), many(90));
    ftp.put_all(&all);
    user.fetch(&ftp.url(), &["--delete", "--shard", "0/3"]).ok();
    assert_same(
        &user.files(),
        &all.clone()
            .into_iter()
            .filter(|(name, _)| xxh3_64(name).is_multiple_of(3))
            .collect(),
    );
    let others = ["1/3", "2/3"].map(|shard| {
        user.command(&ftp.url(), &["--delete", "--shard", shard])
            .start()
    });
    others
        .into_iter()
        .for_each(|mut other| drop(other.wait().ok()));
    assert_same(&user.files(), &all);
}

#[test]
fn second_run_fetches_only_what_changed_even_after_a_consumer() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("taken", "1"), ("grows", "2")]));
    user.fetch(&ftp.url(), &[]).ok();
    fs::remove_file(user.out.join("taken")).unwrap();
    ftp.put_all(&files(&[("grows", "22"), ("new", "3")]));
    let ran = user.fetch(&ftp.url(), &[]).ok();
    assert!(
        ran.stderr.contains("1 unchanged since an earlier run"),
        "{}",
        ran.stderr
    );
    assert_same(&user.files(), &files(&[("grows", "22"), ("new", "3")]));
    user.fetch(&ftp.url(), &["--fresh"]).ok();
    assert_same(&user.files(), &tree(&ftp.root));
}

#[test]
fn dry_run_prints_names_and_changes_nothing() {
    let (ftp, user, all) = (
        FtpServer::vsftpd(),
        User::new(),
        files(&[("a", "1"), ("b.tmp", "2")]),
    );
    ftp.put_all(&all);
    assert_eq!(
        user.fetch(&ftp.url(), &["--dry-run", "--archive", "done"])
            .ok()
            .text(),
        "a\n"
    );
    assert!(!user.out.exists() && !ftp.path("done").exists() && tree(&ftp.root) == all);
    user.fetch(&ftp.url(), &[]).ok();
    ftp.put("c", "3");
    assert_eq!(user.fetch(&ftp.url(), &["--dry-run"]).ok().text(), "c\n");
}

#[test]
fn done_marker_releases_its_file_and_follows_it() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    let finished = files(&[("a.csv", "1"), ("a.csv.ok", "sum"), ("lone.csv.ok", "")]);
    ftp.put_all(&finished);
    ftp.put("b.csv", "2");
    let progress = user.progress(
        &ftp.url(),
        &["--delete", "--done-suffix", ".ok", "--include", "*.csv"],
    );
    assert_eq!(progress["skipped"]["too_new"], 1);
    assert_same(&user.files(), &finished);
    assert_same(&tree(&ftp.root), &files(&[("b.csv", "2")]));
}

#[test]
fn newest_and_young_files_can_be_left() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    for (name, hours) in [
        ("a", 9),
        ("b", 1),
        ("c", 5),
        ("d", 3),
        ("sub/e", 7),
        ("sub/f", 8),
    ] {
        ftp.put(name, name);
        let file = fs::File::open(ftp.path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(hours * 3600))
            .unwrap();
    }
    user.fetch(
        &ftp.url(),
        &["--delete", "--settle", "0", "--min-age", "6h"],
    )
    .ok();
    assert_same(&user.files(), &files(&[("a", "a")]));
    user.fetch(
        &ftp.url(),
        &["--delete", "--settle", "0", "--skip-newest", "-r"],
    )
    .ok();
    assert_same(&tree(&ftp.root), &files(&[("b", "b"), ("sub/e", "sub/e")]));
}

#[test]
fn archive_keeps_the_tree_and_is_never_listed() {
    let (ftp, user, all) = (
        FtpServer::vsftpd(),
        User::new(),
        files(&[("a", "1"), ("d/e/b", "2")]),
    );
    ftp.put_all(&all);
    for expected in [2, 0] {
        assert_eq!(
            user.progress(&ftp.url(), &["-r", "--archive", "old/2027"])["files_done"],
            expected
        );
    }
    assert_same(&user.files(), &all);
    assert_same(
        &tree(&ftp.root),
        &files(&[("old/2027/a", "1"), ("old/2027/d/e/b", "2")]),
    );
}

#[test]
fn bandwidth_is_shared_by_all_connections() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    (0..10).for_each(|seed| ftp.put(seed.to_string(), random_bytes(seed, 100_000)));
    let start = Instant::now();
    user.fetch(&ftp.url(), &["--bandwidth", "1MB"]).ok();
    assert!(start.elapsed() > Duration::from_millis(900));
    assert_same(&user.files(), &tree(&ftp.root));
}

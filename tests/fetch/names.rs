//! Names keep their bytes, and none leads anywhere that it should not.

use std::os::unix::fs::symlink;

use super::*;
use crate::support::ftp::{Brand, FtpServer, Scripted};

#[test]
fn names_in_any_encoding_keep_their_bytes() {
    let names: [&[u8]; 5] = [
        b"\xb8\xa3\xbd\xa8.txt",
        b"caf\xe9",
        b"y\xffz",
        b"y\xff\xffz",
        &[b'n'; 255],
    ];
    let expected: Tree = names
        .iter()
        .map(|name| (name.to_vec(), name.to_vec()))
        .collect();
    for (brand, scheme) in [
        (Brand::Vsftpd, "ftp"),
        (Brand::Vsftpd, "ftpes"),
        (Brand::ProFtpd, "ftp"),
    ] {
        let (ftp, user) = (FtpServer::start(brand, scheme, &[]), User::new());
        ftp.put_all(&expected);
        user.fetch(
            &ftp.url(),
            &["--delete", "--ca-file", ftp.ca_file.to_str().unwrap()],
        )
        .ok();
        assert_same(&user.files(), &expected);
        assert_same(&tree(&ftp.root), &Tree::new());
    }
}

#[test]
fn encoding_gives_local_names_in_utf8_which_globs_match() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put(b"\xb8\xa3/\xbd\xa8.txt", "1");
    ftp.put(b"\xb8\xa3/other.txt", "2");
    user.fetch(
        &ftp.url(),
        &["--recursive", "--encoding", "gbk", "--include", "建*"],
    )
    .ok();
    user.fetch(
        &(ftp.url() + "福"),
        &["--encoding", "gbk", "--include", "*.txt", "--archive", "建"],
    )
    .ok();
    assert_same(
        &user.files(),
        &files(&[("福/建.txt", "1"), ("建.txt", "1"), ("other.txt", "2")]),
    );
    assert!(ftp.path(b"\xb8\xa3/\xbd\xa8/other.txt").exists());
}

#[test]
fn name_with_a_line_break_costs_no_other_file() {
    for options in [&[][..], &["--recursive"]] {
        let (ftp, user) = (FtpServer::vsftpd(), User::new());
        let unreachable = files(&[
            ("a\nb.tmp", "1"),
            ("c\r\nd", "2"),
            (".haulyard", "3"),
            ("b.tmp", "4"),
        ]);
        ftp.put_all(&unreachable);
        ftp.put_all(&files(&[("a", "5"), ("c", "6")]));
        let ran = user
            .fetch(&ftp.url(), &[&["--delete"], options].concat())
            .fails(1, "3 files were left");
        assert!(
            ran.stderr
                .contains(r"a\nb.tmp: its name holds a line break"),
            "{}",
            ran.stderr
        );
        assert_same(&user.files(), &files(&[("a", "5"), ("c", "6")]));
        assert_same(&tree(&ftp.root), &unreachable);
    }
}

#[test]
fn listing_cannot_lead_outside_the_destination() {
    let served = [
        ("../x", &b"1"[..]),
        ("/etc/x", b"2"),
        ("sub/../../x", b"3"),
        ("x", b"4"),
    ];
    let (ftp, user) = (Scripted::start(&served, |_, _, _| Ok(false)), User::new());
    user.fetch(&ftp.url(), &["--delete"])
        .fails(1, "3 files were left");
    assert_same(&user.files(), &files(&[("x", "4")]));
    assert_eq!(ftp.received("DELE"), ["./x"]);
    assert!(!user.home.path("x").exists());
}

#[test]
fn link_in_the_destination_is_not_written_through() {
    let (ftp, user) = (FtpServer::vsftpd(), User::new());
    ftp.put_all(&files(&[("a", "new"), ("sub/b", "new")]));
    let outside = user.home.write("outside/a", "old");
    fs::create_dir(&user.out).unwrap();
    symlink(&outside, user.out.join("a")).unwrap();
    symlink(outside.parent().unwrap(), user.out.join("sub")).unwrap();
    user.fetch(&ftp.url(), &["--delete", "--recursive"])
        .fails(1, "sub/b was left");
    assert_same(&tree(outside.parent().unwrap()), &files(&[("a", "old")]));
    assert_same(&user.files(), &files(&[("a", "old"), ("a~1", "new")]));
    assert_same(&tree(&ftp.root), &files(&[("sub/b", "new")]));
}

#[test]
fn listing_of_paths_gives_the_same_files() {
    for listing in [
        "/in/a\r\n/in/b\r\n",
        "in/a\nin/b",
        "./a\r\n\r\n./b\r\n./a\r\n",
    ] {
        let script = move |client: &mut crate::support::ftp::Client, verb: &str, _: &str| match verb
        {
            "NLST" if client.count(verb) == 1 => client.send(listing.as_bytes()),
            _ => Ok(false),
        };
        let (ftp, user) = (
            Scripted::start(&[("a", b"1"), ("b", b"2")], script),
            User::new(),
        );
        user.fetch(&ftp.url(), &["--delete"]).ok();
        assert_same(&user.files(), &files(&[("a", "1"), ("b", "2")]));
        assert_eq!(ftp.received("DELE").len(), 2);
    }
}

#[test]
fn server_that_takes_the_flag_for_a_name_is_listed_without_it() {
    let ftp = Scripted::start(&[("-a", b"1"), ("b", b"2")], |client, verb, name| {
        match (verb, name) {
            ("NLST", "-a") => client.send(b"-a\r\n"),
            _ => Ok(false),
        }
    });
    let user = User::new();
    user.fetch(&ftp.url(), &[]).ok();
    assert_same(&user.files(), &files(&[("-a", "1"), ("b", "2")]));
}

#[test]
fn refused_listing_is_empty_only_if_another_command_agrees() {
    for (refusal, list_works) in [
        ("550 No files found", true),
        ("450 No files found", true),
        ("550 No files found", false),
    ] {
        let ftp = Scripted::start(&[], move |client, verb, _| match verb {
            "NLST" => client.reply(refusal),
            "LIST" if !list_works => client.reply("550 Denied"),
            _ => Ok(false),
        });
        assert_eq!(
            User::new().fetch(&ftp.url(), &[]).code,
            Some(if list_works { 0 } else { 1 })
        );
    }
}

#[test]
fn file_that_vanishes_is_skipped_but_one_that_stays_listed_has_failed() {
    let ftp = Scripted::start(&[], |client, verb, _| match verb {
        "NLST" if client.count(verb) == 1 => client.send(b"renamed\r\ngarbled?\r\n"),
        "NLST" => client.send(b"garbled?\r\n"),
        _ => Ok(false),
    });
    let ran = User::new()
        .fetch(&ftp.url(), &[])
        .fails(1, "garbled? was left on the host");
    assert!(
        ran.stderr.contains("1 gone from the host"),
        "{}",
        ran.stderr
    );
}

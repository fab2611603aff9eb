//! What the host is asked about each file: enough to notice any change, and nothing slow.

use std::os::unix::fs::symlink;

use rustix::fs::{CWD, Mode, mkfifoat};

use super::*;
use crate::support::ftp::{Brand, FtpServer, Scripted};

/// The first look is by SIZE and MDTM, and those after the download and before the removal by MLST.
#[test]
fn change_at_either_mlst_is_noticed() {
    for (look, expected) in [
        (0, &[("a", "half")][..]),
        (1, &[("a", "half and half")]),
        (2, &[("a", "half"), ("a~1", "half and half")]),
    ] {
        let ftp = Scripted::start(&[("a", b"half")], move |client, verb, name| match verb {
            "USER" => client.reply("331 As ProFTPD"),
            "MLST" => {
                if client.count(verb) == look {
                    client
                        .state
                        .files
                        .lock()
                        .insert("a".into(), "half and half".into());
                }
                let size = client.file(name).unwrap().len();
                client.reply(&format!(
                    "250-Start\r\n type=file;size={size};modify=20200101000000; a\r\n250 End"
                ))
            }
            _ => Ok(false),
        });
        let user = User::new();
        let options = ["--delete", "--settle", "50ms", "--list-command", "NLST"];
        user.fetch(&ftp.url(), &options).ok();
        assert_same(&user.files(), &files(expected));
        assert_eq!(ftp.received("DELE").len(), 1);
        if look == 0 {
            assert_eq!(
                ["SIZE ./a", "MLST"].map(|verb| ftp.received(verb).len()),
                [1, 2]
            );
        }
    }
}

/// MLST calls both files, and on ProFTPD gives the link's own size.
#[test]
fn link_is_followed_and_pipe_is_left() {
    for brand in [Brand::Vsftpd, Brand::ProFtpd, Brand::Pyftpdlib] {
        let (ftp, user) = (FtpServer::start(brand, "ftp", &[]), User::new());
        ftp.put_all(&files(&[
            ("in/empty", ""),
            ("target", "longer than its name"),
        ]));
        symlink("../target", ftp.path("in/link")).unwrap();
        mkfifoat(CWD, ftp.path("in/pipe"), Mode::from_raw_mode(0o644)).unwrap();
        let progress = user.progress(&(ftp.url() + "in"), &["--delete"]);
        assert_eq!(
            (
                &progress["files_skipped"],
                &progress["skipped"]["not_files"]
            ),
            (&1.into(), &1.into()),
            "{brand:?}"
        );
        assert_same(
            &user.files(),
            &files(&[("empty", ""), ("link", "longer than its name")]),
        );
    }
}

/// vsftpd reads the whole directory for each LIST, even of one name.
#[test]
fn neither_the_probe_nor_a_vanished_file_costs_vsftpd_a_listing() {
    let ftp = Scripted::start(&[("a", b"1")], |client, verb, name| match verb {
        "USER" => client.reply("331 Please specify the password."),
        "NLST" if client.count(verb) == 1 => client.send(b"a\r\nvanished\r\n"),
        "NLST" => client.send(b".\r\n..\r\n"),
        "SIZE" if name != "a" => client.reply("550 Could not get file size."),
        _ => Ok(false),
    });
    let progress = User::new().progress(&ftp.url(), &["--delete"]);
    assert_eq!(
        (&progress["files_done"], &progress["skipped"]["vanished"]),
        (&1.into(), &1.into())
    );
    assert_eq!(ftp.received("LIST"), [""; 0]);
}

#[test]
fn marker_stays_with_a_file_that_only_a_listing_shows() {
    let served = [("a", &b"1"[..]), ("a.done", b"")];
    let ftp = Scripted::start(&served, |client, verb, name| match (verb, name) {
        ("SIZE" | "MDTM" | "RETR", "a") => client.reply("550 Denied"),
        _ => Ok(false),
    });
    User::new()
        .fetch(&ftp.url(), &["--delete", "--done-suffix", ".done"])
        .fails(1, "a was left");
    assert_eq!(ftp.names(), ["a", "a.done"]);
}

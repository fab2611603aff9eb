//! `--archive` replaces nothing, however little the host shows of the archive.

use super::*;
use crate::support::ftp::{
    Brand::{self, *},
    FtpServer, count,
};

/// Archives twenty files beside an earlier one with the name of the first. Returns how many of them
/// got their plain names.
#[track_caller]
fn plainly_named(brand: Brand, configuration: &[&str]) -> usize {
    let (ftp, user, all) = (
        FtpServer::start(brand, "ftp", configuration),
        User::new(),
        many(20),
    );
    ftp.put("done/file-0.dat", "earlier");
    ftp.put_all(&all);
    let progress = user.progress(&ftp.url(), &["--archive", "done"]);
    assert_eq!((&progress["files_done"], count(&ftp.root)), (&20.into(), 1));
    let mut archived = tree(&ftp.path("done"));
    assert_eq!(archived.remove(&b"file-0.dat"[..]).unwrap(), b"earlier");
    assert!(
        archived.len() == 20
            && all
                .values()
                .all(|file| archived.values().any(|kept| kept == file))
    );
    archived
        .iter()
        .filter(|(name, contents)| all.get(*name) == Some(contents))
        .count()
}

fn denying(commands: &str) -> usize {
    let limit = format!("<Limit {commands}>");
    plainly_named(
        ProFtpd,
        &[
            "<Directory /*/done>",
            &limit,
            "DenyAll",
            "</Limit>",
            "</Directory>",
        ],
    )
}

#[test]
fn free_names_are_used_wherever_the_host_can_show_that_they_are_free() {
    assert_eq!(plainly_named(Vsftpd, &[]), 19);
    assert_eq!(plainly_named(Vsftpd, &["cmds_denied=SIZE,MDTM"]), 19);
    assert_eq!(plainly_named(Pyftpdlib, &[]), 19);
    let strict = "PathAllowFilter ^[A-Za-z0-9._/-]+$";
    assert_eq!(plainly_named(ProFtpd, &[strict]), 19);
    assert_eq!(denying("SIZE MDTM"), 19);
}

#[test]
fn no_name_is_taken_for_free_where_the_host_shows_nothing() {
    assert_eq!(denying("SIZE MDTM MLST LIST"), 0);
}

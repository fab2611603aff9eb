//! The ordinary drain on every server, and what real servers do when they are set up badly.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
};

use super::*;
use crate::support::{
    free_port,
    ftp::{Brand, Brand::*, FtpServer, PASSWORD, count, long_ago},
};

/// Copies, copies again, then drains with each form of listing.
fn drains(brand: Brand, scheme: &'static str) {
    let (ftp, user) = (FtpServer::start(brand, scheme, &[]), User::new());
    let with = |options: &[&'static str]| {
        [
            &[
                "--ca-file",
                ftp.ca_file.to_str().unwrap(),
                "--connections",
                "4",
            ],
            options,
        ]
        .concat()
    };
    let mut flat = many(40);
    flat.extend(files(&[
        (".hid", "1"),
        (" x", "2"),
        ("x ", "3"),
        ("x", "4"),
        ("-rf", "5"),
        ("-a", "0"),
        ("a*b", "6"),
        ("a -> b", "7"),
        ("~", "8"),
        ("福建", "9"),
    ]));
    flat.insert("large".into(), random_bytes(1, LARGE + 5));
    let mut all = flat.clone();
    all.extend(files(&[("sub/ a", "10"), ("sub/deep er/.b", "11")]));
    ftp.put_all(&all);
    symlink("..", ftp.path("sub/loop")).unwrap();

    let progress = user.progress(&ftp.url(), &with(&[]));
    assert_same(&user.files(), &flat);
    assert_eq!(
        (&progress["files_done"], &progress["skipped"]["directories"]),
        (&flat.len().into(), &1.into())
    );
    for name in ["x", "large"] {
        assert_eq!(
            user.out.join(name).metadata().unwrap().modified().unwrap(),
            long_ago()
        );
    }
    let progress = user.progress(&ftp.url(), &with(&["--list-command", "list -a"]));
    assert_eq!(
        (&progress["files_done"], &progress["skipped"]["unchanged"]),
        (&0.into(), &flat.len().into())
    );

    user.fetch(&ftp.url(), &with(&["--recursive", "--delete"]))
        .ok();
    assert_same(&user.files(), &all);
    assert_same(&tree(&ftp.root), &Tree::new());

    ftp.put("in/again", "12");
    ftp.put("in/done/again", "13");
    user.fetch(&(ftp.url() + "in"), &with(&["--archive", "done"]))
        .ok();
    let archived: Vec<_> = tree(&ftp.path("in/done")).into_values().collect();
    assert_eq!(
        (archived, count(&ftp.path("in"))),
        (vec![b"13".to_vec(), b"12".to_vec()], 1)
    );
    assert_eq!(user.staged(), Vec::<PathBuf>::new());
}

/// Servers show both as an empty listing, or both as 550.
fn tells_empty_from_forbidden(brand: Brand) {
    let (ftp, user) = (FtpServer::start(brand, "ftp", &[]), User::new());
    ftp.put("forbidden/a", "1");
    fs::create_dir(ftp.path("empty")).unwrap();
    fs::set_permissions(ftp.path("forbidden"), Permissions::from_mode(0o311)).unwrap();
    for options in [&[][..], &["--recursive"], &["--list-command", "LIST"]] {
        assert_eq!(
            user.progress(&(ftp.url() + "empty"), options)["files_listed"],
            0
        );
        user.fetch(&(ftp.url() + "forbidden"), options)
            .fails(1, "would not list it");
    }
    fs::set_permissions(ftp.path("forbidden"), Permissions::from_mode(0o755)).unwrap();
}

macro_rules! each {
    ($($(#[$attribute:meta])? $name:ident: $test:expr;)*) => {
        $(#[test] $(#[$attribute])? fn $name() { $test })*
    };
}

each! {
    drains_vsftpd: drains(Vsftpd, "ftp");
    drains_vsftpd_with_explicit_tls: drains(Vsftpd, "ftpes");
    drains_vsftpd_with_implicit_tls: drains(Vsftpd, "ftps");
    drains_proftpd: drains(ProFtpd, "ftp");
    drains_proftpd_with_explicit_tls: drains(ProFtpd, "ftpes");
    drains_proftpd_with_implicit_tls: drains(ProFtpd, "ftps");
    #[ignore = "needs root"] drains_pure_ftpd: drains(PureFtpd, "ftp");
    #[ignore = "needs root"] drains_pure_ftpd_with_explicit_tls: drains(PureFtpd, "ftpes");
    drains_pyftpdlib: drains(Pyftpdlib, "ftp");
    drains_pyftpdlib_with_explicit_tls: drains(Pyftpdlib, "ftpes");
    empty_is_not_forbidden_on_vsftpd: tells_empty_from_forbidden(Vsftpd);
    empty_is_not_forbidden_on_proftpd: tells_empty_from_forbidden(ProFtpd);
    #[ignore = "needs root"] empty_is_not_forbidden_on_pure_ftpd: tells_empty_from_forbidden(PureFtpd);
    empty_is_not_forbidden_on_pyftpdlib: tells_empty_from_forbidden(Pyftpdlib);
}

#[track_caller]
fn drains_despite(brand: Brand, configuration: &[&str], count: u64, options: &[&str]) {
    let (ftp, user, expected) = (
        FtpServer::start(brand, "ftp", configuration),
        User::new(),
        many(count),
    );
    ftp.put_all(&expected);
    user.fetch(&ftp.url(), &[&["--delete"], options].concat())
        .ok();
    assert_same(&user.files(), &expected);
    assert_same(&tree(&ftp.root), &Tree::new());
}

each! {
    passive_reply_with_another_address_is_not_followed: drains_despite(Vsftpd, &["cmds_denied=EPSV", "pasv_address=127.0.0.2"], 20, &[]);
    works_without_size: drains_despite(Vsftpd, &["cmds_denied=SIZE"], 20, &[]);
    works_without_epsv_size_mdtm_or_rest: drains_despite(Vsftpd, &["cmds_denied=EPSV,SIZE,MDTM,REST"], 20, &[]);
    mlst_stands_in_for_size_and_mdtm: drains_despite(ProFtpd, &["<Limit SIZE MDTM LIST>", "DenyAll", "</Limit>"], 20, &[]);
    works_without_mlst: drains_despite(ProFtpd, &["<Limit MLST>", "DenyAll", "</Limit>"], 20, &[]);
    works_one_command_at_a_time: drains_despite(Vsftpd, &[], 100, &["--pipelining", "false"]);
    makes_do_with_three_connections: drains_despite(Vsftpd, &["max_clients=3"], 300, &["--connections", "32"]);
    makes_do_with_one_connection: drains_despite(ProFtpd, &["MaxClientsPerUser 1"], 100, &[]);
    hundred_logins_pass_a_short_backlog: drains_despite(Vsftpd, &[], 3000, &["--connections", "100"]);
    #[ignore = "needs root"] listing_that_is_cut_short_is_made_again: drains_despite(PureFtpd, &["--limitrecursion", "50:5"], 130, &["--connections", "4"]);
}

#[test]
fn makes_do_with_two_passive_ports() {
    let first = (0..)
        .map(|_| (free_port(), free_port()))
        .find(|(first, second)| first + 1 == *second)
        .unwrap()
        .0;
    let range = [
        format!("pasv_min_port={first}"),
        format!("pasv_max_port={}", first + 1),
    ];
    drains_despite(Vsftpd, &[&range[0], &range[1]], 200, &[]);
}

#[test]
#[ignore = "needs root"]
fn listing_that_stays_cut_short_ends_incomplete() {
    let (ftp, user) = (
        FtpServer::start(PureFtpd, "ftp", &["--limitrecursion", "50:5"]),
        User::new(),
    );
    ftp.put_all(&many(130));
    user.fetch(&ftp.url(), &["--connections", "2"])
        .fails(1, "cuts its listing short");
    user.fetch(
        &ftp.url(),
        &["--connections", "2", "--delete", "--include", "file-7*"],
    )
    .fails(1, "cuts its listing short");
}

#[test]
fn each_mistake_gets_one_sentence_without_the_password() {
    let (ftp, secure, user) = (
        FtpServer::start(ProFtpd, "ftp", &[]),
        FtpServer::start(Vsftpd, "ftpes", &[]),
        User::new(),
    );
    for (url, options, code, saying) in [
        (
            ftp.url().replace(PASSWORD, &format!("{PASSWORD}x")),
            &[][..],
            1,
            "check the user name and password",
        ),
        (
            ftp.url() + "missing",
            &[],
            1,
            "has no file or directory missing",
        ),
        (ftp.url_at(free_port()), &[], 1, "cannot reach 127.0.0.1"),
        (
            ftp.url().replace("ftp://", "ftpes://"),
            &[],
            1,
            "does not offer TLS",
        ),
        (
            ftp.url().replace("ftp://", "ftps://"),
            &[],
            1,
            "ftpes:// is for explicit TLS",
        ),
        (
            ftp.url().replace("ftp://", "sftp://"),
            &[],
            2,
            "must start with one of ftp://",
        ),
        (ftp.url() + "a%0D%0ADELE%20b", &[], 2, "line break"),
        (secure.url(), &[], 1, "--ca-file"),
        (
            secure.url().replace("ftpes://", "ftp://"),
            &[],
            1,
            "use ftpes://",
        ),
        (ftp.url(), &["--shard", "4/4"], 2, "K counts from 0"),
        (ftp.url(), &["--encoding", "klingon"], 2, "not an encoding"),
        (ftp.url(), &["--include", "a["], 2, "glob"),
        (
            ftp.url(),
            &["--list-command", "DELE a"],
            2,
            "NLST, LIST or MLSD",
        ),
        (ftp.url(), &["--archive", ""], 2, "would be fetched again"),
    ] {
        let ran = user.fetch(&url, options).fails(code, saying);
        assert!(
            ran.stderr.lines().count() == 1 && !ran.stderr.contains(PASSWORD),
            "{}",
            ran.stderr
        );
    }
    assert!(!user.out.exists());
}

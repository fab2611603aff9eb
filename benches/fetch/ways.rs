//! The other servers, and the other ways to run a job, on loopback.

use std::{fs, time::Instant};

use super::{
    drain, medians, rounds, small_files,
    tools::{Place, Tool},
};
use crate::{
    report::{Report, Row},
    support::{
        RunExt, Sandbox,
        ftp::{Brand, FtpServer, tree},
        tool,
    },
};

pub fn servers(report: &mut Report) {
    let files = small_files(2000);
    for (brand, scheme) in [
        (Brand::Vsftpd, "ftpes"),
        (Brand::ProFtpd, "ftp"),
        (Brand::PureFtpd, "ftp"),
        (Brand::Pyftpdlib, "ftp"),
    ] {
        let ftp = FtpServer::start(brand, scheme, &[]);
        let ca_file = (scheme != "ftp").then(|| ftp.ca_file.display().to_string());
        let place = Place {
            ca_file,
            ..Place::loopback(ftp.port)
        };
        let [ours, lftp] = medians([Tool::Haulyard, Tool::Lftp], rounds(3), |which| {
            drain(&ftp, &place, which, 16, &files)
        });
        report.add(Row {
            work: format!("2000 x 4 KiB, {brand:?}, {scheme}://"),
            ours: format!("{:.0} files/s", ours.0),
            peers: format!("lftp {:.0}", lftp.0),
            result: format!("{:.2}x", ours.0 / lftp.0),
            target: None,
        });
    }
}

/// Each step leaves the host as the next one needs it.
pub fn modes(report: &mut Report) {
    let (ftp, home, files) = (FtpServer::vsftpd(), Sandbox::new(), small_files(10_000));
    let server = home.serve(["fetch"]);
    files
        .iter()
        .for_each(|(name, contents)| fs::write(ftp.path(name), contents).unwrap());
    for (work, destination, options, counted) in [
        ("copied", "copy", &[][..], "files_done"),
        ("found unchanged", "copy", &[], "files_skipped"),
        (
            "copied through --server",
            "in",
            &["--server", &server.address],
            "files_done",
        ),
        ("copied to chunks://", "chunks://a/b", &[], "files_done"),
        ("archived", "moved", &["--archive", "done"], "files_done"),
    ] {
        tool("sync").run().ok();
        let start = Instant::now();
        let ran = home
            .haulyard(["fetch", &ftp.url(), destination, "--settle", "0", "--json"])
            .args(options)
            .run()
            .ok();
        let rate = files.len() as f64 / start.elapsed().as_secs_f64();
        assert_eq!(ran.json()[0]["progress"][counted], files.len());
        report.add(Row {
            work: format!("10000 x 4 KiB, {work}"),
            ours: format!("{rate:.0} files/s"),
            peers: String::new(),
            result: String::new(),
            target: None,
        });
    }
    for dir in [
        home.path("copy"),
        home.path("data/files/in"),
        home.path("moved"),
        ftp.path("done"),
    ] {
        assert!(tree(&dir) == files, "{}", dir.display());
    }
}

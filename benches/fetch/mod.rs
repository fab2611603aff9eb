//! Fetch beside lftp and rclone, against vsftpd. We sync and recheck every file; they do neither.
//!
//! Rows: `distant-100`, `distant-8`, `loopback`, `listing`, `listing-10m`, `large`. Only when named:
//! `listing-alone` (without the peers), `servers`, `modes`, `feeds`, `soak`.
//! Each figure is the median of `ROUNDS` runs: by default 3, and 1 where the delay sets the pace.
//! rclone, which is far behind in a large directory, gets one run of ten seconds.

mod delay;
mod listing;
mod soak;
mod tools;
mod ways;

use std::{
    fs::{self, File},
    io::Write,
    time::Instant,
};

use self::{
    delay::DelayLine,
    tools::{Place, Run, Tool},
};
use crate::{
    report::{Report, Row, median},
    support::{
        RunExt, Sandbox,
        ftp::{FtpServer, Tree, count, tree},
        random_bytes, tool, wait_until,
    },
};

pub fn run(report: &mut Report) {
    for (name, connections, files, target) in [
        ("distant-100", 100, 20_000, 2.4),
        ("distant-8", 8, 1000, 1.6),
    ] {
        if report.wants(name) {
            report.add(distant(connections, files, target));
        }
    }
    if report.wants("loopback") {
        report.add(loopback());
    }
    let with_peers = report.wants("listing");
    if report.wants_extra("listing-alone") || with_peers {
        report.add(listing::million(with_peers));
    }
    if report.wants("listing-10m") {
        report.add(listing::ten_million());
    }
    if report.wants("large") {
        report.add(large());
    }
    if report.wants_extra("servers") {
        ways::servers(report);
    }
    if report.wants_extra("modes") {
        ways::modes(report);
    }
    if report.wants_extra("feeds") {
        report.add(feeds());
    }
    if report.wants_extra("soak") {
        soak::run(report);
    }
}

fn rounds(default: usize) -> usize {
    std::env::var("ROUNDS").map_or(default, |rounds| rounds.parse().unwrap())
}

fn small_files(count: u64) -> Tree {
    (0..count)
        .map(|seed| {
            (
                format!("cdr-{seed:08}.dat").into(),
                random_bytes(seed, 4096),
            )
        })
        .collect()
}

/// Files a second, and CPU microseconds a file. Every file that left the source must have arrived.
fn drain(
    ftp: &FtpServer,
    place: &Place,
    which: Tool,
    connections: u32,
    files: &Tree,
) -> (f64, f64) {
    let home = Sandbox::new();
    files
        .iter()
        .for_each(|(name, contents)| fs::write(ftp.path(name), contents).unwrap());
    tool("sync").run().ok();
    let run = Run::to_the_end(
        which.moving(&home, place, connections),
        &home,
        which.time_limit(),
    );
    let (arrived, left) = (tree(&home.path("out")), tree(&ftp.root));
    assert!(
        files
            .iter()
            .all(|(name, contents)| left.contains_key(name) || arrived.get(name) == Some(contents)),
        "{which:?} lost a file"
    );
    assert!(left.is_empty() || which != Tool::Haulyard);
    let moved = (files.len() - left.len()) as f64;
    (moved / run.seconds, run.cpu_seconds * 1e6 / moved)
}

/// The tools take turns, so that a busy moment does not fall on one alone.
fn medians<const N: usize>(
    tools: [Tool; N],
    rounds: usize,
    mut measure: impl FnMut(Tool) -> (f64, f64),
) -> [(f64, f64); N] {
    let rounds: Vec<_> = (0..rounds).map(|_| tools.map(&mut measure)).collect();
    std::array::from_fn(|at| {
        let (first, second) = rounds.iter().map(|round| round[at]).unzip();
        (median(first), median(second))
    })
}

fn distant(connections: u32, count: u64, target: f64) -> Row {
    let (ftp, files) = (FtpServer::vsftpd(), small_files(count));
    let line = DelayLine::new(&ftp);
    let measure = |which| drain(&ftp, &line.place, which, connections, &files);
    let [ours, lftp] = medians([Tool::Haulyard, Tool::Lftp], rounds(1), measure);
    let rclone = measure(Tool::Rclone);
    let ratio = ours.0 / lftp.0.max(rclone.0);
    Row {
        work: format!("{count} x 4 KiB, 20 ms round trip, {connections} connections"),
        ours: format!("{:.0} files/s", ours.0),
        peers: format!("lftp {:.0}, rclone {:.0}", lftp.0, rclone.0),
        result: format!("{ratio:.2}x"),
        target: Some((format!("{target}x"), ratio >= target)),
    }
}

fn loopback() -> Row {
    let (ftp, files) = (FtpServer::vsftpd(), small_files(50_000));
    let measure = |which| drain(&ftp, &Place::loopback(ftp.port), which, 16, &files);
    let [ours, lftp] = medians([Tool::Haulyard, Tool::Lftp], rounds(3), measure);
    let rclone = measure(Tool::Rclone);
    let (ratio, cpu) = (ours.0 / lftp.0.max(rclone.0), ours.1 / lftp.1);
    Row {
        work: "50000 x 4 KiB, loopback, 16 connections".into(),
        ours: format!("{:.0} files/s, {:.0} µs of CPU each", ours.0, ours.1),
        peers: format!(
            "lftp {:.0}, {:.0} µs; rclone {:.0}, {:.0} µs",
            lftp.0, lftp.1, rclone.0, rclone.1
        ),
        result: format!("{ratio:.2}x at {cpu:.2} of lftp's CPU"),
        target: Some(("1.2x at 0.67".into(), ratio >= 1.2 && cpu <= 2.0 / 3.0)),
    }
}

/// The peers' copies are synced afterwards, inside the time.
fn large() -> Row {
    let ftp = FtpServer::vsftpd();
    let (mut file, mut block) = (
        File::create(ftp.path("large")).unwrap(),
        random_bytes(1, 1 << 20),
    );
    for serial in 0..2048_u32 {
        block[..4].copy_from_slice(&serial.to_le_bytes());
        file.write_all(&block).unwrap();
    }
    let [ours, lftp, rclone] = medians(Tool::ALL, rounds(3), |which| {
        let home = Sandbox::new();
        fs::create_dir(home.path("out")).unwrap();
        tool("sync").run().ok();
        let run = Run::to_the_end(
            which.copying_one(&home, &Place::loopback(ftp.port)),
            &home,
            120,
        );
        let syncing = Instant::now();
        File::open(home.path("out/large"))
            .unwrap()
            .sync_all()
            .unwrap();
        let seconds = run.seconds + syncing.elapsed().as_secs_f64();
        tool("cmp")
            .args([home.path("out/large"), ftp.path("large")])
            .run()
            .ok();
        (seconds, run.cpu_seconds)
    });
    let ratio = ours.0 / lftp.0.min(rclone.0);
    Row {
        work: "One 2 GiB file, synced".into(),
        ours: format!("{:.2} s", ours.0),
        peers: format!("lftp pget -n2 {:.2} s, rclone {:.2} s", lftp.0, rclone.0),
        result: format!("{ratio:.2} of the time"),
        target: Some(("1.3".into(), ratio <= 1.3)),
    }
}

/// Each `syncfs` waits for the other feeds' writes too.
fn feeds() -> Row {
    let [one, forty] = [1, 40].map(|feeds| {
        let (ftp, home, files) = (FtpServer::vsftpd(), Sandbox::new(), small_files(20_000 / feeds));
        let mut settings = String::new();
        for feed in 0..feeds {
            files.iter().for_each(|(name, contents)| ftp.put([format!("{feed}/").as_bytes(), name].concat(), contents));
            let (url, connections) = (ftp.url(), (16 / feeds).max(2));
            settings += &format!("[[fetch.feed]]\nname='{feed}'\nurl='{url}{feed}'\ndestination='{feed}'\ndelete=true\nconnections={connections}\n");
        }
        home.write("settings.toml", settings);
        tool("sync").run().ok();
        let start = Instant::now();
        let server = home.serve(["fetch", "--config", "settings.toml"]);
        wait_until("the deliveries", || server.metric(&["haulyard_fetch_files_total"]) >= 20_000.0);
        wait_until("the deletions", || (0..feeds).all(|feed| count(&ftp.path(feed.to_string())) == 0));
        let rate = 20_000.0 / start.elapsed().as_secs_f64();
        assert!((0..feeds).all(|feed| tree(&home.path(format!("data/files/{feed}"))) == files));
        rate
    });
    Row {
        work: "20000 x 4 KiB, loopback, as 40 feeds on one disk".into(),
        ours: format!("{forty:.0} files/s"),
        peers: format!("as one feed {one:.0}"),
        result: format!("{:.2}x", forty / one),
        target: None,
    }
}

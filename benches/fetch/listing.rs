//! Huge directories: how soon the first file arrives, and how much memory that takes.

use std::{
    fs,
    io::{BufRead, BufReader, BufWriter, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use super::{
    medians, rounds,
    tools::{Place, Tool},
};
use crate::{
    report::{Row, median},
    support::{
        RunExt, Sandbox,
        ftp::{FtpServer, Scripted, count},
        random_bytes, tool, wait_until,
    },
};

/// ext4 allows a file 65,000 names.
const LINKS: u64 = 50_000;
const PATIENCE: Duration = Duration::from_secs(60);

fn name(serial: u64) -> String {
    format!("cdr-{serial:08}.dat")
}

pub fn million(with_peers: bool) -> Row {
    let (ftp, contents) = (FtpServer::vsftpd(), random_bytes(1, 4096));
    for serial in 0..1_000_000 {
        match serial % LINKS {
            0 => ftp.put(name(serial), &contents),
            past => fs::hard_link(ftp.path(name(serial - past)), ftp.path(name(serial))).unwrap(),
        }
    }
    let measure = |which| first_file(&ftp, which, &contents);
    // Haulyard goes last, since it removes some thousands of the files.
    let peers = with_peers.then(|| [Tool::Lftp, Tool::Rclone].map(measure));
    let server = median((0..rounds(3)).map(|_| first_name(&ftp)).collect());
    let [ours] = medians([Tool::Haulyard], rounds(3), measure);
    let shown = |(seconds, megabytes): (f64, f64)| match seconds < PATIENCE.as_secs_f64() {
        true => format!("{seconds:.2} s, {megabytes:.0} MB"),
        false => format!("none in {seconds:.0} s, {megabytes:.0} MB"),
    };
    let (peers, result) = peers.map_or_else(Default::default, |[lftp, rclone]| {
        (
            format!("lftp {}; rclone copy {}", shown(lftp), shown(rclone)),
            format!("{:.1}x sooner", lftp.0.min(rclone.0) / ours.0),
        )
    });
    Row {
        work: format!(
            "1000000 entries: first file, peak memory (vsftpd sends the first name after {server:.2} s)"
        ),
        ours: shown(ours),
        peers,
        result,
        target: Some(("1 s, 64 MB".into(), ours.0 <= 1.0 && ours.1 <= 64.0)),
    }
}

/// Seconds until a whole file has its name, and the peak of memory in megabytes three seconds later.
fn first_file(ftp: &FtpServer, which: Tool, contents: &[u8]) -> (f64, f64) {
    let home = Sandbox::new();
    let mut command = which.starting_soonest(&home, &Place::loopback(ftp.port));
    tool("sync").run().ok();
    let start = Instant::now();
    let mut process = command.start();
    let arrived = || {
        let entries = fs::read_dir(home.path("out"))
            .into_iter()
            .flatten()
            .flatten();
        entries
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|end| end == "dat"))
            .any(|path| fs::read(path).is_ok_and(|bytes| bytes == contents))
    };
    while !arrived() && start.elapsed() < PATIENCE {
        assert!(process.is_running(), "{}", process.stderr());
        thread::sleep(Duration::from_millis(5));
    }
    let seconds = start.elapsed().as_secs_f64();
    thread::sleep(Duration::from_secs(3));
    let megabytes = process.peak_memory() as f64 / 1e6;
    process.kill();
    ftp.cut();
    (seconds, megabytes)
}

/// Seconds from NLST to its first byte, which no client can shorten: vsftpd sorts the whole directory first.
fn first_name(ftp: &FtpServer) -> f64 {
    let mut control = TcpStream::connect(("127.0.0.1", ftp.port)).unwrap();
    control
        .write_all(b"USER ftp\r\nPASS x\r\nEPSV\r\n")
        .unwrap();
    let mut replies = BufReader::new(&control).lines().map(Result::unwrap);
    let passive = replies.find(|reply| reply.starts_with("229")).unwrap();
    let port: u16 = passive.split('|').nth(3).unwrap().parse().unwrap();
    let mut data = TcpStream::connect(("127.0.0.1", port)).unwrap();
    let start = Instant::now();
    control.write_all(b"NLST -a\r\n").unwrap();
    data.read_exact(&mut [0]).unwrap();
    let seconds = start.elapsed().as_secs_f64();
    ftp.cut();
    seconds
}

/// The server makes its files up. Memory is read once the whole listing is in and 10,000 files have moved.
pub fn ten_million() -> Row {
    let [one, ten] = [1_000_000, 10_000_000].map(|entries| {
        let ftp = Scripted::start(&[], move |client, verb, path| match verb {
            "NLST" => {
                let mut data = BufWriter::with_capacity(1 << 16, client.accept()?);
                (0..entries).try_for_each(|serial| write!(data, "{}\r\n", name(serial)))?;
                drop(data.into_inner()?);
                client
                    .state
                    .files
                    .lock()
                    .insert("listed".into(), Vec::new());
                client.reply("226 Done")
            }
            // Fetch asks for a file of its own, to learn whether DEST is the source.
            "SIZE" | "MDTM" if !path.contains("cdr-") => client.reply("550 No such file"),
            "SIZE" => client.reply("213 4096"),
            "MDTM" => client.reply("213 20200101000000"),
            "RETR" => client.send(&[7; 4096]),
            "DELE" => client.reply("250 Gone"),
            _ => Ok(false),
        });
        let home = Sandbox::new();
        let process = home
            .haulyard(["fetch", &ftp.url(), "out", "--delete"])
            .start();
        wait_until("the listing", || !ftp.names().is_empty());
        wait_until("the files", || count(&home.path("out")) >= 10_000);
        process.peak_memory() as f64 / 1e6
    });
    Row {
        work: "10000000 entries from a synthetic server: peak memory".into(),
        ours: format!("{ten:.0} MB"),
        peers: format!("with 1000000: {one:.0} MB"),
        result: format!("{:.2}x", ten / one),
        target: Some(("the same".into(), ten <= one * 1.25)),
    }
}

//! Ten minutes of two watches under a steady producer, with the FTP server down for a while halfway.
//! One deletes. The other copies, from a producer that clears its own old files.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use crate::{
    report::{Report, Row},
    support::{
        Process, RunExt, Sandbox,
        ftp::{FtpServer, count, tree},
        random_bytes, wait_until,
    },
};

const FILES_A_SECOND: u64 = 10;
const SECONDS: u64 = 600;
const OUTAGE: std::ops::Range<u64> = 300..310;
/// How many seconds the copied files stay on the host.
const KEPT: u64 = 60;
/// The stretches that are compared: the third and fourth minutes, and the last two.
const EARLY: std::ops::Range<usize> = 120..240;
const LATE: std::ops::Range<usize> = 480..600;

pub fn run(report: &mut Report) {
    let (mut ftp, home) = (FtpServer::vsftpd(), Sandbox::new());
    let modes = [("moved", &["--delete"][..]), ("copied", &[])];
    let watches = modes.map(|(dir, options)| {
        fs::create_dir(ftp.path(dir)).unwrap();
        home.haulyard([
            "fetch",
            &(ftp.url() + dir),
            dir,
            "--watch",
            "--poll",
            "1s",
            "--settle",
            "2s",
        ])
        .args(options)
        .start()
    });
    let (start, mut samples) = (Instant::now(), [Vec::new(), Vec::new()]);
    for second in 0..SECONDS {
        for serial in second * FILES_A_SECOND..(second + 1) * FILES_A_SECOND {
            for (dir, _) in modes {
                fs::write(
                    ftp.path(format!("{dir}/{serial}")),
                    random_bytes(serial, 4096),
                )
                .unwrap();
            }
            if let Some(old) = serial.checked_sub(KEPT * FILES_A_SECOND) {
                fs::remove_file(ftp.path(format!("copied/{old}"))).unwrap();
            }
        }
        match second {
            _ if second == OUTAGE.start => ftp.stop(),
            _ if second == OUTAGE.end => ftp.restart(),
            _ => {}
        }
        for (at, watch) in watches.iter().enumerate() {
            samples[at].push(sample(watch, &home.path(modes[at].0)));
        }
        thread::sleep(
            (start + Duration::from_secs(second + 1)).saturating_duration_since(Instant::now()),
        );
    }

    let total = SECONDS * FILES_A_SECOND;
    for ((dir, _), samples) in modes.into_iter().zip(samples) {
        wait_until("the last files", || count(&home.path(dir)) as u64 >= total);
        assert!(
            tree(&home.path(dir))
                == (0..total)
                    .map(|serial| (serial.to_string().into(), random_bytes(serial, 4096)))
                    .collect()
        );
        let [early, late] = [EARLY, LATE].map(|stretch| {
            [0, 1, 2].map(|at| {
                samples[stretch.clone()]
                    .iter()
                    .map(|sample| sample[at])
                    .max()
                    .unwrap()
            })
        });
        let shown = |[memory, descriptors, ledger]: [u64; 3]| {
            format!(
                "{:.1} MB, {descriptors} descriptors, ledger {} KiB",
                memory as f64 / 1e6,
                ledger >> 10
            )
        };
        report.add(Row {
            work: format!(
                "A watch for ten minutes, {total} files {dir}: most in the last two minutes"
            ),
            ours: shown(late),
            peers: format!("in the third and fourth: {}", shown(early)),
            result: "every file once".into(),
            target: Some((
                "flat".into(),
                late[0] <= early[0] * 11 / 10 && late[1] <= early[1] + 16 && late[2] == early[2],
            )),
        });
    }
}

fn sample(watch: &Process, destination: &Path) -> [u64; 3] {
    let sources = fs::read_dir(destination.join(".haulyard"))
        .into_iter()
        .flatten()
        .flatten();
    let ledger = sources
        .filter_map(|source| source.path().join("ledger").metadata().ok())
        .map(|ledger| ledger.len());
    [watch.own_memory(), watch.open_files() as u64, ledger.sum()]
}

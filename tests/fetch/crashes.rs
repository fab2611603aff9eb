//! kill -9, power cuts and full disks.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use rand::{RngExt, SeedableRng, rngs::SmallRng};

use super::*;
use crate::support::{
    disk::Disk,
    ftp::{FtpServer, count, long_ago},
    process::Signal,
    proxy::CuttingProxy,
    wait_until,
};

/// Kills a download that has synced a part, has `change` alter the remote file's bytes but not its
/// size or time, and runs again. Returns the first bytes, the second, and those that arrived.
fn interrupted(signal: Signal, change: fn(&mut [u8])) -> [Vec<u8>; 3] {
    let (ftp, user, first) = (FtpServer::vsftpd(), User::new(), random_bytes(1, 4 * LARGE));
    ftp.put("a", &first);
    let mut fetch = user
        .command(
            &ftp.url(),
            &["--delete", "--bandwidth", "2MB", "--connections", "64"],
        )
        .start();
    wait_until("a checkpoint", || user.synced() >= 1 << 20);
    fetch.signal(signal);
    fetch.wait();
    assert_same(&user.files(), &Tree::new());
    let mut second = first.clone();
    change(&mut second);
    ftp.put("a", &second);
    user.fetch(&ftp.url(), &["--delete"]).ok();
    [first, second, user.files().remove(&b"a"[..]).unwrap()]
}

#[test]
fn killed_download_is_not_spliced_with_other_bytes() {
    let changes: [fn(&mut [u8]); 2] = [|bytes| bytes[9] ^= 1, |bytes| bytes[70_000..].reverse()];
    for change in changes {
        let [_, second, arrived] = interrupted(Signal::KILL, change);
        assert!(arrived == second);
    }
}

/// A changed byte away from both edges is how the test sees that the start was not fetched again.
#[test]
fn stopped_download_is_resumed() {
    for signal in [Signal::KILL, Signal::INT] {
        let [first, _, arrived] = interrupted(signal, |bytes| bytes[500_000] ^= 1);
        assert!(arrived == first);
    }
}

/// Adds files by renaming, by appending in place, and under names that it has used before.
fn produce(ftp: &FtpServer, mut random: SmallRng) -> Vec<Vec<u8>> {
    let mut produced = Vec::new();
    for serial in 0..400_u64 {
        let length = if serial % 40 == 0 {
            random.random_range(LARGE / 2..LARGE)
        } else {
            random.random_range(8..9000)
        };
        let contents = random_bytes(serial, length);
        let reused = format!("again-{}", serial % 5);
        match random.random_range(0..4) {
            0 => {
                let mut file =
                    fs::File::create_new(ftp.path(format!("appended-{serial}"))).unwrap();
                for piece in contents.chunks(length.div_ceil(4)) {
                    file.write_all(piece).unwrap();
                    thread::sleep(Duration::from_millis(random.random_range(0..25)));
                }
            }
            1 if !ftp.path(&reused).exists() => ftp.put(reused, &contents),
            _ => {
                let draft = ftp.path(format!("renamed-{serial}.tmp"));
                fs::write(&draft, &contents).unwrap();
                fs::File::open(&draft)
                    .unwrap()
                    .set_modified(long_ago())
                    .unwrap();
                fs::rename(&draft, draft.with_extension("")).unwrap();
            }
        }
        produced.push(contents);
        thread::sleep(Duration::from_millis(random.random_range(0..20)));
    }
    produced
}

#[test]
fn chaos_delivers_every_byte_exactly_once() {
    let seed = std::env::var("SEED").map_or(1, |seed| seed.parse().unwrap());
    let (ftp, user, mut random) = (
        FtpServer::vsftpd(),
        User::new(),
        SmallRng::seed_from_u64(seed),
    );
    let proxy = CuttingProxy::to(ftp.port);
    let (url, options) = (
        ftp.url_at(proxy.port),
        ["--delete", "--settle", "2s", "--connections", "6"],
    );
    let watch = || {
        user.command(&url, &options)
            .args(["--watch", "--poll", "20ms", "--bandwidth", "8MB"])
            .start()
    };
    let (mut produced, kills) = thread::scope(|scope| {
        let producer = scope.spawn(|| produce(&ftp, SmallRng::seed_from_u64(!seed)));
        let (mut fetch, mut kills) = (watch(), 0);
        while !producer.is_finished() {
            thread::sleep(Duration::from_millis(random.random_range(0..150)));
            assert!(fetch.is_running(), "{}", fetch.stderr());
            match random.random_range(0..10) {
                0..4 => proxy.cut_after(random.random_range(1..3000)),
                4..7 => ftp.cut(),
                _ => {
                    fetch.kill();
                    (fetch, kills) = (watch(), kills + 1);
                }
            }
        }
        (producer.join().unwrap(), kills)
    });
    assert!(
        kills > 3 && count(&user.out) > 20,
        "{kills} kills, {} files",
        count(&user.out)
    );
    user.fetch(&url, &options).ok();
    assert_same(&tree(&ftp.root), &Tree::new());
    let mut arrived: Vec<_> = user.files().into_values().collect();
    arrived.sort();
    produced.sort();
    assert!(
        arrived == produced,
        "seed {seed}: {} of {} arrived",
        arrived.len(),
        produced.len()
    );
}

#[test]
#[ignore = "needs root"]
fn power_cut_finds_every_deleted_file_intact() {
    let (ftp, disk, mut user) = (FtpServer::vsftpd(), Disk::ext4(128), User::new());
    user.out = disk.path().join("out");
    let mut all = Tree::new();
    // One file at a time is synced by itself, and many together.
    for (round, files) in [1, 1, 5, 600, 600].into_iter().enumerate() {
        let mut batch: Tree = many(files)
            .into_iter()
            .map(|(name, bytes)| {
                (
                    [format!("d{round}/").into_bytes(), name].concat(),
                    [&bytes[..], b"."].concat(),
                )
            })
            .collect();
        if round % 2 == 1 {
            batch.insert(
                format!("d{round}/file-0.dat").into(),
                random_bytes(9, LARGE),
            );
        }
        ftp.put_all(&batch);
        all.extend(batch);
        let mut fetch = user
            .command(&ftp.url(), &["--delete", "-r", "--bandwidth", "10MB"])
            .start();
        wait_until("a deletion", || {
            count(&ftp.path(format!("d{round}"))) <= files as usize * 2 / 3
        });
        fetch.kill();
        let after = disk.after_power_cut();
        let (kept, left) = (tree(&after.path().join("out")), tree(&ftp.root));
        let expected = all
            .iter()
            .filter(|(name, _)| !left.contains_key(*name) || kept.contains_key(*name));
        assert_same(
            &kept,
            &expected
                .map(|(name, bytes)| (name.clone(), bytes.clone()))
                .collect(),
        );
    }
}

#[test]
#[ignore = "needs root"]
fn full_disk_pauses_and_says_so_until_there_is_room() {
    for large in [false, true] {
        let (ftp, disk, mut user) = (FtpServer::vsftpd(), Disk::tmpfs(8), User::new());
        user.out = disk.path().join("out");
        let (files, length) = if large { (5, LARGE) } else { (60, 200_000) };
        let all: Tree = (0..files)
            .map(|seed| (seed.to_string().into(), random_bytes(seed, length)))
            .collect();
        ftp.put_all(&all);
        let mut fetch = user.command(&ftp.url(), &["--delete"]).start();
        wait_until("the notice", || fetch.stderr().contains("the disk is full"));
        assert!(tree(&ftp.root).len() + user.files().len() >= all.len() && fetch.is_running());

        let finished = AtomicBool::new(false);
        let consumed = thread::scope(|scope| {
            let consumer = scope.spawn(|| {
                let mut consumed = Tree::new();
                wait_until("the fetch", || {
                    let last = finished.load(Relaxed);
                    for (name, contents) in user.files() {
                        fs::remove_file(user.out.join(str::from_utf8(&name).unwrap())).unwrap();
                        assert!(consumed.insert(name, contents).is_none());
                    }
                    last
                });
                consumed
            });
            fetch.wait().ok();
            finished.store(true, Relaxed);
            consumer.join().unwrap()
        });
        assert_same(&consumed, &all);
        assert_same(&tree(&ftp.root), &Tree::new());
    }
}

//! A sample of everything that Haulyard keeps on disk, which every later release must open.
//!
//! `samples/RELEASE/KIND.tar.gz` is what that release wrote, and never changes once it is out.
//! `WRITE_SAMPLES=1 tests/run formats::` first writes those that this release lacks. Do that for
//! each release that changes a format.

mod chunks;
mod fetch;
mod snapshot;
mod sweep;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use memchr::memmem;
use parking_lot::Mutex;

use crate::support::{RunExt, Sandbox, ftp::tree, tool};

/// Each release's sample of this kind, unpacked. `write` makes one in its sandbox's `data`.
fn samples(kind: &str, write: fn(&Sandbox)) -> Vec<Sandbox> {
    static WRITING: Mutex<()> = Mutex::new(());
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/samples");
    let name = format!("{kind}.tar.gz");
    if std::env::var_os("WRITE_SAMPLES").is_some() {
        let _alone = WRITING.lock();
        let newest = root.join(env!("CARGO_PKG_VERSION")).join(&name);
        if !newest.exists() {
            let home = Sandbox::new();
            write(&home);
            pack(&home, &newest);
        }
    }
    let releases = fs::read_dir(root).unwrap();
    let archives = releases.map(|release| release.unwrap().path().join(&name));
    let samples = Vec::from_iter(archives.filter(|path| path.exists()).map(unpack));
    assert!(!samples.is_empty(), "there is no {name}");
    samples
}

fn tar(home: &Sandbox) -> Command {
    let mut tar = tool("tar");
    tar.arg("--directory").arg(home.path(""));
    tar
}

fn pack(home: &Sandbox, archive: &Path) {
    let own_path = home.path("").into_os_string().into_encoded_bytes();
    for (name, bytes) in tree(&home.path("data")) {
        let found = memmem::find(&bytes, &own_path);
        assert_eq!(found, None, "{} holds a local path", name.escape_ascii());
    }
    fs::create_dir_all(archive.parent().unwrap()).unwrap();
    let mut tar = tar(home);
    tar.args(["--create", "--gzip", "--sparse", "--sort=name"])
        .args(["--owner=0", "--group=0", "--numeric-owner", "--file"]);
    tar.arg(archive).arg("data").run().ok();
}

/// The files get the time of day, or they would have expired.
fn unpack(archive: PathBuf) -> Sandbox {
    let home = Sandbox::new();
    let mut tar = tar(&home);
    tar.args(["--extract", "--gzip", "--touch", "--file"]);
    tar.arg(archive).run().ok();
    home
}

/// `haulyard WORDS`, none of which holds a space.
fn haulyard(home: &Sandbox, words: &str) -> Command {
    home.haulyard(words.split(' '))
}

/// Bytes that pack well, and in which a misplaced stretch shows.
fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// The files in a directory, in order.
fn files_in(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).unwrap();
    let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
    paths.sort();
    paths
}

/// Makes the version that follows `magic` one from the future.
fn from_the_future(mut bytes: Vec<u8>, magic: &[u8; 8]) -> Vec<u8> {
    let at = memmem::find(&bytes, magic).expect("the format's name") + magic.len();
    bytes[at..at + 4].copy_from_slice(&1000_u32.to_le_bytes());
    bytes
}

/// With `file` from the future, each command must fail, name it and leave it as it is.
#[track_caller]
fn assert_newer_is_refused(file: &Path, magic: &[u8; 8], commands: &mut [Command]) {
    let original = fs::read(file).unwrap();
    let newer = from_the_future(original.clone(), magic);
    fs::write(file, &newer).unwrap();
    let name = file.file_name().unwrap().display();
    for command in commands {
        let refusal = format!("{name} is a version 1000 ");
        command.run().fails(1, &refusal).fails(1, "upgrade");
        assert!(fs::read(file).unwrap() == newer, "{command:?} changed it");
    }
    fs::write(file, original).unwrap();
}

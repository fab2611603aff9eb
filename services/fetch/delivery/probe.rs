//! A short-lived file in the destination. A host that has it is serving the destination itself.
//!
//! It is readable by all and not hidden, so that the host shows it whenever it would show a delivered
//! file. Its name is that of an upload in progress, and always the same for one source and shard, so
//! the next run removes one that a crash has left.

use std::{
    fs::Permissions,
    os::{
        fd::AsRawFd,
        unix::{ffi::OsStrExt, fs::PermissionsExt},
    },
    path::Path,
};

use cap_std::fs::Dir;

use crate::{
    base::{Fault, IoContext},
    fetch::name::RemotePath,
};

pub struct Probe {
    dir: Dir,
    name: String,
    /// The places beneath a source where the destination could be, starting with the source itself.
    pub places: Vec<RemotePath>,
}

impl Probe {
    pub(super) fn place(dir: &Dir, own_folder: &Path) -> Result<Self, Fault> {
        let name = format!(
            "haulyard-{}.tmp",
            own_folder.file_name().unwrap_or_default().display()
        );
        let path =
            std::fs::read_link(format!("/proc/self/fd/{}", dir.as_raw_fd())).unwrap_or_default();
        let names: Vec<_> = path.iter().map(OsStrExt::as_bytes).collect();
        let tail = |from| {
            names[from..]
                .iter()
                .try_fold(RemotePath::default(), |path, name| path.join(name).ok())
        };
        let place = || {
            let probe = Self {
                dir: dir.try_clone()?,
                name,
                places: (0..=names.len()).rev().filter_map(tail).collect(),
            };
            let file = dir.create(&probe.name)?.into_std();
            // A file system that has no modes refuses, and needs none.
            let _ = file.set_permissions(Permissions::from_mode(0o644));
            Ok(probe)
        };
        place().doing(|| "write in the destination")
    }

    /// What to ask the host for, to learn whether the destination is at `place`.
    pub fn path_at(&self, place: &RemotePath) -> Vec<u8> {
        [b"./", &place.join_unchecked(self.name.as_bytes())[..]].concat()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        // A consumer may have taken it.
        let _ = self.dir.remove_file(&self.name);
    }
}

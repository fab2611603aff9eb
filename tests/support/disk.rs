//! File systems of their own, to fill up or to cut the power of. Mounting needs root.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use tempfile::TempDir;

use super::{RunExt, tool};

/// Unmounted when dropped.
pub struct Disk {
    dir: TempDir,
}

impl Disk {
    /// ext4 on a loop device.
    pub fn ext4(megabytes: u64) -> Self {
        let disk = Self::unmounted();
        File::create(disk.image())
            .unwrap()
            .set_len(megabytes << 20)
            .unwrap();
        tool("mkfs.ext4")
            .args(["-q", "-m0"])
            .arg(disk.image())
            .run()
            .ok();
        disk.mount_image()
    }

    pub fn tmpfs(megabytes: u64) -> Self {
        Self::unmounted().mount(&["-t", "tmpfs", "-o", &format!("size={megabytes}m"), "tmpfs"])
    }

    pub fn overlay() -> Self {
        let disk = Self::unmounted();
        let options = ["lower", "upper", "work"].map(|layer| {
            let dir = disk.dir.path().join(layer);
            fs::create_dir(&dir).unwrap();
            format!("{layer}dir={}", dir.display())
        });
        disk.mount(&["-t", "overlay", "-o", &options.join(","), "overlay"])
    }

    /// Where it is mounted.
    pub fn path(&self) -> PathBuf {
        self.dir.path().join("mount")
    }

    /// What an ext4 disk would hold after a power cut now: what has reached the device, without
    /// what is still in memory. Copying takes a moment, so kill or pause the writer first.
    pub fn after_power_cut(&self) -> Self {
        let copy = Self::unmounted();
        tool("cp")
            .arg("--sparse=always")
            .args([self.image(), copy.image()])
            .run()
            .ok();
        copy.mount_image()
    }

    fn unmounted() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "mounting a disk needs root"
        );
        let disk = Self {
            dir: tempfile::tempdir().unwrap(),
        };
        fs::create_dir(disk.path()).unwrap();
        disk
    }

    fn image(&self) -> PathBuf {
        self.dir.path().join("image")
    }

    /// The long commit interval keeps ext4 from making durable by itself what nobody synced.
    fn mount_image(self) -> Self {
        let image = self.image();
        self.mount(&["-o", "loop,commit=600", image.to_str().unwrap()])
    }

    fn mount(self, args: &[&str]) -> Self {
        tool("mount").args(args).arg(self.path()).run().ok();
        self
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        tool("umount").arg("--lazy").arg(self.path()).run();
    }
}

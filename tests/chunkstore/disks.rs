//! The embedded store on other file systems, and on full ones.

use std::{fs, io, time::Duration};

use haulyard::{base::Reason, client::chunkstore::Chunks};

use super::{MIB, assert_holds, data, reason, rig::until, store};
use crate::support::{RunExt, Sandbox, Server, disk::Disk, tool, wait_until};

pub fn serve_on(sandbox: &Sandbox, directory: &std::path::Path) -> (Server, Chunks) {
    let server = sandbox.serve(["chunkstore", "--store", directory.to_str().unwrap()]);
    let chunks = Chunks::new(server.connection());
    (server, chunks)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn works_on_tmpfs_overlayfs_and_without_direct_writes() {
    // Recent kernels allow direct writes on tmpfs. On ramfs none does.
    let (ramfs, overlay) = (Disk::tmpfs(1), Disk::overlay());
    tool("mount")
        .args(["-t", "ramfs", "ramfs"])
        .arg(ramfs.path())
        .run()
        .ok();
    let unmount = Unmount(&ramfs);
    for disk in [&Disk::tmpfs(64), &overlay, unmount.0] {
        let sandbox = Sandbox::new();
        let (mut server, chunks) = serve_on(&sandbox, &disk.path());
        let sizes = [0, 1, 70_001, 5 * MIB + 3];
        for len in sizes {
            store(&chunks, &len.to_string(), &data(1, len))
                .await
                .unwrap();
        }
        server.restart();
        for len in sizes {
            assert_holds(&chunks, &len.to_string(), &data(1, len)).await;
        }
    }
}

struct Unmount<'a>(&'a Disk);

impl Drop for Unmount<'_> {
    fn drop(&mut self) {
        tool("umount").arg("--lazy").arg(self.0.path()).run();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn store_that_fills_its_disk_refuses_writes_until_objects_are_deleted() {
    let (sandbox, disk) = (Sandbox::new(), Disk::ext4(96));
    let (_server, chunks) = serve_on(&sandbox, &disk.path());
    store(&chunks, "old", &data(1, 5000)).await.unwrap();
    let refused = store(&chunks, "old", &data(2, 100 * MIB)).await;
    assert_eq!(refused.unwrap_err().code(), tonic::Code::ResourceExhausted);
    assert_holds(&chunks, "old", &data(1, 5000)).await;
    let large = data(3, 60 * MIB);
    until("room", async || {
        store(&chunks, "large", &large).await.is_ok()
    })
    .await;
    assert_eq!(chunks.delete("large", None).await, Ok(true));
    until("room", async || super::disk_use(&disk.path()) < 2 * MIB).await;

    let (small, mut stored) = (data(4, 300_000), 0);
    let refused = loop {
        match store(&chunks, &stored.to_string(), &small).await {
            Ok(_) => stored += 1,
            refused => break refused,
        }
    };
    assert_eq!(reason(refused), Reason::DiskFull);
    assert!(stored > 200, "{stored}");
    for n in (0..stored).filter(|n| n % 20 != 0) {
        assert_eq!(chunks.delete(n.to_string(), None).await, Ok(true));
    }
    until("room", async || {
        store(&chunks, "large", &large).await.is_ok()
    })
    .await;
    for n in (0..stored).step_by(20) {
        assert_holds(&chunks, &n.to_string(), &small).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn disk_that_another_program_fills_still_allows_reads_restarts_and_deletes() {
    let (sandbox, disk) = (Sandbox::new(), Disk::tmpfs(32));
    let (mut server, chunks) = serve_on(&sandbox, &disk.path().join("store"));
    let chunks = chunks.patience(Duration::from_secs(5));
    let (small, large) = (data(1, 5000), data(2, 10 * MIB));
    store(&chunks, "small", &small).await.unwrap();
    store(&chunks, "large", &large).await.unwrap();
    server.stop();
    server.restart();
    let mut filler = fs::File::create(disk.path().join("filler")).unwrap();
    let full = io::copy(&mut io::repeat(1), &mut filler).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::StorageFull);

    assert_eq!(
        reason(store(&chunks, "small", &data(3, 10)).await),
        Reason::DiskFull
    );
    server.restart();
    assert_holds(&chunks, "small", &small).await;
    assert_holds(&chunks, "large", &large).await;
    assert_eq!(chunks.delete("large", None).await, Ok(true));
    until("room", async || store(&chunks, "new", &small).await.is_ok()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn health_follows_a_disk_that_refuses_writes_for_a_while() {
    let (sandbox, disk) = (Sandbox::new(), Disk::ext4(64));
    let (server, chunks) = serve_on(&sandbox, &disk.path());
    store(&chunks, "k", &"old".into()).await.unwrap();
    let log = disk.path().join("log/0000000000.log");
    let health = || {
        sandbox
            .haulyard(["health", "--server", &server.address])
            .run()
            .code
    };

    tool("chattr").arg("+i").arg(&log).run().ok();
    assert_eq!(
        reason(store(&chunks, "k", &"new".into()).await),
        Reason::SystemError
    );
    wait_until("NOT_SERVING", || health() == Some(1));
    assert_holds(&chunks, "k", b"old").await;

    tool("chattr").arg("-i").arg(&log).run().ok();
    wait_until("SERVING", || health() == Some(0));
    store(&chunks, "k", &"new".into()).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root"]
async fn put_that_does_not_fit_leaves_nothing_behind() {
    let (sandbox, disk) = (Sandbox::new(), Disk::tmpfs(10));
    let (_server, chunks) = serve_on(&sandbox, &disk.path());
    let refused = chunks.put("k", data(1, 12 * MIB), Default::default()).await;
    assert_eq!(reason(refused), Reason::DiskFull);
    until("room", async || super::disk_use(&disk.path()) < MIB).await;
}

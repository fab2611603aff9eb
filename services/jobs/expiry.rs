//! Removes old jobs, and what a crash left of drafts and deletions.

use std::{fs, path::Path, time::Duration};

use super::{Work, directory::JobDir};
use crate::{
    base::{Fault, lock::Lock},
    proto::common::v1::JobState,
};

/// A draft is unlocked for an instant when it is made.
const LEFTOVER_AGE: Duration = Duration::from_secs(60);

/// Blocks. A job that cannot be read, as when a newer Haulyard wrote it, is left alone.
pub(super) fn expire<W: Work>(root: &Path) -> Result<(), Fault> {
    for dir in JobDir::all(root)? {
        let expired = || {
            let info = dir.read::<W>().ok()?.info;
            // A server's interrupted job waits for its server, however long that takes.
            let waits = info.on_server && info.state() == JobState::Running;
            Some(!waits && dir.idle_for()? > Duration::try_from(info.retention?).ok()?)
        };
        // Looked at again under the lock, since it may have been retried meanwhile.
        if expired() == Some(true)
            && let Ok(claim) = dir.claim()
            && expired() == Some(true)
        {
            claim.delete()?;
        }
    }
    for entry in fs::read_dir(root).into_iter().flatten().flatten() {
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().as_encoded_bytes().starts_with(b".")
            && age().is_some_and(|age| age > LEFTOVER_AGE)
            && !Lock::is_held(&entry.path().join("lock")).unwrap_or(false)
        {
            // Another process may be removing it too.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
    Ok(())
}

//! Upkeep that any process on a data directory may do, but that short commands should not each repeat.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

/// Whether no process has taken its turn within `every`. If so, this one now has, as the time of the
/// file `stamp` records. Blocks.
pub fn take_turn(stamp: &Path, every: Duration) -> bool {
    let since = || fs::metadata(stamp).ok()?.modified().ok()?.elapsed().ok();
    let is_due = since().is_none_or(|since| since >= every);
    if is_due {
        // Without a stamp, the chore is only done more often.
        let _ = File::create(stamp).and_then(|file| file.set_modified(SystemTime::now()));
    }
    is_due
}

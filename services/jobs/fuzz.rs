//! Fuzzes job records, for the targets of the services that have jobs.

use super::{JobId, Work, directory::JobDir};
use crate::base::fuzz::{directory_with, mend_last, raw_and_mended};

/// Reads a job record, and gives its spec to `resume`.
pub fn record<W: Work>(bytes: &[u8], resume: impl Fn(&W::Spec)) {
    raw_and_mended(bytes, mend_last, |bytes| {
        let root = directory_with("j/record", bytes);
        if let Ok(job) = JobDir::new(root.path(), &JobId::parse("j").unwrap()).read::<W>() {
            W::describe(&job.spec);
            resume(&job.spec);
        }
    });
}

//! Frees the log's dead space: copies what is live in a wasteful segment to the end of the log, and
//! deletes the segment once those copies are synced.

use std::{
    collections::HashSet,
    time::{Duration, Instant},
};

use super::{
    disk::Volume,
    index::Usage,
    log::Log,
    segment::{Record, Scanner},
};
use crate::base::{Fault, IoContext};

/// Less than this is not worth ending the current segment for.
const LEAST_WASTE: u32 = 1 << 20;
/// How much of a segment one step reads, which is how long waiting writes are held up.
const STEP: u32 = 4 << 20;
const PAUSE: Duration = Duration::from_millis(250);

/// A third dead, or a sixteenth when the disk is full.
fn is_wasteful(usage: Usage, disk_is_full: bool) -> bool {
    let share = if disk_is_full { 16 } else { 3 };
    let dead = usage.size.saturating_sub(usage.live);
    usage.live == 0 || (dead > usage.size / share && dead >= LEAST_WASTE / 4)
}

pub fn should_end_segment(log: &Log, volume: &Volume) -> bool {
    log.usage.get(&log.end.segment).is_some_and(|usage| {
        usage.size.saturating_sub(usage.live) >= LEAST_WASTE
            && is_wasteful(*usage, volume.is_full())
    })
}

#[derive(Default)]
pub struct Compactor {
    emptying: Option<Scanner>,
    /// Segments with live records that damage keeps from being read. They stay until those die.
    stuck: HashSet<u32>,
    idle_since: Option<Instant>,
}

impl Compactor {
    pub fn is_busy(&self) -> bool {
        self.idle_since.is_none()
    }

    pub fn look_again(&mut self) {
        self.idle_since = None;
    }

    /// Does a little work, if there is any.
    pub fn step(&mut self, log: &mut Log, volume: &Volume) -> Result<(), Fault> {
        if self.idle_since.is_some_and(|since| since.elapsed() < PAUSE) {
            return Ok(());
        }
        let worked = self.work(log, volume);
        self.idle_since = (worked != Ok(true)).then(Instant::now);
        worked.map(drop)
    }

    fn work(&mut self, log: &mut Log, volume: &Volume) -> Result<bool, Fault> {
        let scanner = self.emptying.take();
        let chosen = scanner.as_ref().map(|scanner| scanner.next.segment);
        let Some(segment) = chosen.or_else(|| self.choose(log, volume)) else {
            return Ok(false);
        };
        if log.usage[&segment].live == 0 {
            return log.remove(segment).map(|()| true);
        }

        // Until this step has read its share, an error leaves the segment marked.
        self.stuck.insert(segment);
        let path = log.segments.path(segment);
        let reading = || format!("read {}", path.display());
        let mut scanner = match scanner {
            Some(scanner) => scanner,
            None => Scanner::open(&log.segments.directory, segment).doing(reading)?,
        };
        let (mut records, mut entries) = (Vec::new(), Vec::new());
        let stop = scanner.next.offset + STEP;
        while scanner.next.offset < stop {
            let Some(group) = scanner.next_group().doing(reading)? else {
                if records.is_empty() {
                    tracing::warn!(path = %path.display(), "damage keeps a segment from being freed");
                    return Ok(true);
                }
                break;
            };
            for (Record { key, mut row }, place) in group.records {
                let entry = log.index.get(&key)?;
                if let Some(entry) = entry.filter(|e| e.inline_len > 0 && e.inline_at == place) {
                    row.manifest = entry.manifest.clone();
                    records.push(Record { key, row });
                    entries.push(Some(entry));
                }
            }
        }
        self.stuck.remove(&segment);
        if !records.is_empty() {
            log.append(&records, &entries)?;
        }
        self.emptying = Some(scanner);
        Ok(true)
    }

    /// The wasteful segment with the least to copy, if the copies would leave room for deletes.
    fn choose(&self, log: &Log, volume: &Volume) -> Option<u32> {
        let disk_is_full = volume.is_full();
        let candidates = log
            .usage
            .range(..log.checkpoint)
            .filter(|(segment, usage)| {
                is_wasteful(**usage, disk_is_full)
                    && (usage.live == 0 || !self.stuck.contains(segment))
            });
        let cheapest = candidates.min_by_key(|(_, usage)| usage.live);
        let fits = |usage: &Usage| usage.live == 0 || u64::from(usage.live) <= volume.free() / 2;
        cheapest
            .filter(|(_, usage)| fits(usage))
            .map(|(segment, _)| *segment)
    }
}

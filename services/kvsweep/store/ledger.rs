//! The writing side of a job's files. Each key that is taken from the input goes to exactly one place:
//! the results, the failed keys, another pass or the next round.
//!
//! Checkpoints are synced in the background, and only then shown to readers.

use std::{
    fs, mem,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use super::{
    checkpoint::{Checkpoint, Mark, PILE_PREFIX, Place, RESULTS, pile_path},
    distinct::Distinct,
    frames::{Appender, Frames},
    queue::{self, Queue, State},
    record::{Record, Status},
};
use crate::{
    base::{Fault, IoContext, Reason, durable, joined},
    proto::kvsweep::v1::{FailureReason, Phase, Progress, Round},
};

/// About the most work that a crash costs.
const SAVE_INTERVAL: Duration = Duration::from_millis(100);
const DISTINCT_IN_MEMORY: u64 = 8 << 20;
const ROUNDS_KEPT: usize = 1000;

pub struct Ledger {
    dir: PathBuf,
    /// Ahead of the disk. Its lengths and totals are brought up to date when it is saved.
    pub state: Checkpoint,
    /// The current round, which `state` holds a copy of.
    pub round: Round,
    pub results: Appender,
    input: Appender,
    follow_up: Appender,
    deferred: Appender,
    failed: Appender,
    /// Piles to remove once no checkpoint names them.
    retired: Vec<u64>,
    has_new_files: bool,
    saving: Option<JoinHandle<Result<(), Fault>>>,
    last_save: Instant,
    saved: watch::Sender<Arc<Checkpoint>>,
}

/// The state in which a job with `keys` keys in its spool begins.
pub fn first_checkpoint(dir: &Path, keys: u64) -> Result<Checkpoint, Fault> {
    let spool = pile_path(dir, 0);
    let length = fs::metadata(&spool)
        .doing(|| format!("open {}", spool.display()))?
        .len();
    let empty = |number| Mark {
        number,
        ..Mark::default()
    };
    Ok(Checkpoint {
        progress: Progress {
            keys,
            open: keys,
            ..Progress::default()
        },
        deferred: Mark {
            number: 0,
            length,
            keys,
        },
        input: empty(1),
        follow_up: empty(2),
        failed: empty(3),
        ..Checkpoint::default()
    })
}

impl Ledger {
    /// Carries on from the checkpoint in `saved`, where each later one is put once it is on disk.
    pub fn open(dir: PathBuf, saved: watch::Sender<Arc<Checkpoint>>) -> Result<Self, Fault> {
        let state = Checkpoint::clone(&saved.borrow());
        remove_piles(&dir, &state.piles())?;
        let open = |mark: Mark| Appender::open(pile_path(&dir, mark.number), mark.length);
        Ok(Self {
            round: state.progress.rounds.last().copied().unwrap_or_default(),
            results: Appender::open(dir.join(RESULTS), state.results)?,
            input: open(state.input)?,
            follow_up: open(state.follow_up)?,
            deferred: open(state.deferred)?,
            failed: open(state.failed)?,
            retired: Vec::new(),
            has_new_files: true,
            saving: None,
            last_save: Instant::now(),
            state,
            saved,
            dir,
        })
    }

    pub fn queue(&self) -> Result<Queue, Fault> {
        let input = self.state.input;
        Queue::open(
            &pile_path(&self.dir, input.number),
            input.length,
            self.state.place,
        )
    }

    /// Counts the record that was just written to `results`.
    #[inline]
    pub fn found(&mut self) -> Result<(), Fault> {
        self.round.found += 1;
        self.state.progress.found += 1;
        self.results.end_entry()
    }

    pub fn missing(&mut self, key: &[u8]) -> Result<(), Fault> {
        self.round.missing += 1;
        self.state.progress.missing += 1;
        self.record(Status::Missing, key, b"")
            .write(self.results.buffer());
        self.results.end_entry()
    }

    pub fn fail(&mut self, key: &[u8], reason: FailureReason, sentence: &str) -> Result<(), Fault> {
        self.round.failed += 1;
        self.state.failed.keys += 1;
        self.record(Status::Failed(reason), key, sentence.as_bytes())
            .write(self.failed.buffer());
        self.failed.end_entry()
    }

    pub fn follow_up(&mut self, key: &[u8], state: State) -> Result<(), Fault> {
        self.state.follow_up.keys += 1;
        queue::write(self.follow_up.buffer(), key, state);
        self.follow_up.end_entry()
    }

    pub fn defer(&mut self, key: &[u8], state: State) -> Result<(), Fault> {
        self.round.open += 1;
        self.state.deferred.keys += 1;
        queue::write(self.deferred.buffer(), key, state);
        self.deferred.end_entry()
    }

    #[inline]
    pub fn record<'a>(&self, status: Status, key: &'a [u8], value: &'a [u8]) -> Record<'a> {
        Record {
            status,
            round: self.round.number,
            ttl_ms: None,
            key,
            value,
        }
    }

    /// Makes the keys that were followed up the input.
    pub fn begin_pass(&mut self, by_slot: bool) -> Result<(), Fault> {
        let (mark, pile) = self.new_pile()?;
        let keys = (
            mem::replace(&mut self.state.follow_up, mark),
            mem::replace(&mut self.follow_up, pile),
        );
        self.state.pass += 1;
        self.set_input(keys, by_slot)
    }

    /// Makes the keys that were deferred the input.
    pub fn begin_round(&mut self, by_slot: bool) -> Result<(), Fault> {
        self.update_progress();
        let keys = self.take_deferred()?;
        self.round = Round {
            number: self.round.number + 1,
            keys: keys.0.keys,
            ..Round::default()
        };
        let rounds = &mut self.state.progress.rounds;
        rounds.drain(..rounds.len().saturating_sub(ROUNDS_KEPT - 1));
        rounds.push(self.round);
        // Whatever the first round finds is out of danger.
        if self.round.number <= self.state.earlier_rounds + 2 {
            self.state.at_stake = self.round.keys;
        }
        self.state.pass = 1;
        self.set_input(keys, by_slot)
    }

    /// Drops the repeats among the deferred keys, which a scan put there.
    pub fn end_scan(&mut self, stop: &CancellationToken) -> Result<(), Fault> {
        let (scanned, mut pile) = self.take_deferred()?;
        let path = pile_path(&self.dir, scanned.number);
        let output = |key: &[u8]| self.defer(key, State::default());
        Distinct {
            in_memory: DISTINCT_IN_MEMORY,
            stop,
            output,
        }
        .run(&path, pile.flush()?, 0)?;
        self.retired.push(scanned.number);
        self.state.scans.clear();
        self.state.progress.keys = self.state.deferred.keys;
        self.state.progress.set_phase(Phase::Reading);
        Ok(())
    }

    /// Opens the failed keys of a job that had ended.
    pub fn reopen_failed(&mut self) -> Result<(), Fault> {
        let (mark, pile) = self.new_pile()?;
        let failed = mem::replace(&mut self.state.failed, mark);
        self.failed = pile;
        let last_round = self.round;
        Frames::open(&pile_path(&self.dir, failed.number))?.for_each(failed.length, |records| {
            Record::all(records).try_for_each(|record| self.defer(record.key, State::default()))
        })?;
        self.round = last_round;
        self.retired.push(failed.number);
        self.state.earlier_rounds = self.round.number;
        self.state.progress.set_phase(Phase::Reading);
        Ok(())
    }

    /// Saves the job as ended, and returns the sentence of one failed key if there are any.
    pub async fn end(&mut self) -> Result<Option<String>, Fault> {
        if self.update_progress().open != 0 {
            let message = format!(
                "the files in {} do not account for every key; start a fresh sweep",
                self.dir.display()
            );
            return Err(Fault::new(Reason::DataDamaged, message));
        }
        let nothing = self.new_pile()?;
        self.set_input(nothing, false)?;
        self.state.progress.set_phase(Phase::Ended);
        self.save().await?;
        self.wait_until_saved().await?;

        let (failed, mut records) = (self.state.failed, Vec::new());
        if failed.keys > 0 {
            let pile = Frames::open(&pile_path(&self.dir, failed.number))?;
            pile.read(super::frames::START, failed.length, &mut records)?;
        }
        Ok(Record::all(&records)
            .next()
            .map(|record| String::from_utf8_lossy(record.value).into()))
    }

    pub fn update_progress(&mut self) -> &mut Progress {
        let progress = &mut self.state.progress;
        progress.failed = self.state.failed.keys;
        progress.open = progress
            .keys
            .wrapping_sub(progress.found + progress.missing + progress.failed);
        if let Some(round) = progress.rounds.last_mut() {
            *round = self.round;
        }
        progress
    }

    pub fn is_save_due(&self) -> bool {
        self.last_save.elapsed() >= SAVE_INTERVAL
            && self.saving.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Begins to save a checkpoint. Every key before `state.place`, and none after it, must be dealt with.
    pub async fn save(&mut self) -> Result<(), Fault> {
        self.wait_until_saved().await?;
        self.update_progress();
        self.state.results = self.results.flush()?;
        self.state.follow_up.length = self.follow_up.flush()?;
        self.state.deferred.length = self.deferred.flush()?;
        self.state.failed.length = self.failed.flush()?;
        let files = [
            &mut self.results,
            &mut self.input,
            &mut self.follow_up,
            &mut self.deferred,
            &mut self.failed,
        ];
        let files = files.map(Appender::take_unsynced);

        let (state, dir, saved) = (self.state.clone(), self.dir.clone(), self.saved.clone());
        let (retired, has_new_files) = (
            mem::take(&mut self.retired),
            mem::take(&mut self.has_new_files),
        );
        self.last_save = Instant::now();
        self.saving = Some(tokio::task::spawn_blocking(move || {
            let save = || {
                files
                    .iter()
                    .flatten()
                    .try_for_each(|file| file.sync_data())?;
                if has_new_files {
                    durable::sync_dir(&dir)?;
                }
                state.save(&dir)?;
                saved.send_replace(Arc::new(state));
                retired
                    .iter()
                    .try_for_each(|&number| fs::remove_file(pile_path(&dir, number)))
            };
            save().doing(|| format!("save the job in {}", dir.display()))
        }));
        Ok(())
    }

    pub async fn wait_until_saved(&mut self) -> Result<(), Fault> {
        let Some(saving) = &mut self.saving else {
            return Ok(());
        };
        let result = saving.await;
        self.saving = None;
        joined(result)?
    }

    fn take_deferred(&mut self) -> Result<(Mark, Appender), Fault> {
        let (mark, pile) = self.new_pile()?;
        Ok((
            mem::replace(&mut self.state.deferred, mark),
            mem::replace(&mut self.deferred, pile),
        ))
    }

    fn set_input(
        &mut self,
        (mark, mut pile): (Mark, Appender),
        by_slot: bool,
    ) -> Result<(), Fault> {
        self.retired.push(self.state.input.number);
        self.state.input = Mark {
            length: pile.flush()?,
            ..mark
        };
        self.state.place = Place {
            by_slot,
            ..Place::default()
        };
        self.input = pile;
        Ok(())
    }

    /// The highest number is always in use, so none is used twice.
    fn new_pile(&mut self) -> Result<(Mark, Appender), Fault> {
        let number = self
            .state
            .piles()
            .iter()
            .fold(0, |highest, pile| pile.number.max(highest))
            + 1;
        self.has_new_files = true;
        Ok((
            Mark {
                number,
                ..Mark::default()
            },
            Appender::open(pile_path(&self.dir, number), 0)?,
        ))
    }
}

/// Removes every pile but those to `keep`.
fn remove_piles(dir: &Path, keep: &[Mark]) -> Result<(), Fault> {
    let remove = || {
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let is_pile = entry
                .file_name()
                .as_encoded_bytes()
                .starts_with(PILE_PREFIX.as_bytes());
            if is_pile
                && keep
                    .iter()
                    .all(|pile| pile_path(dir, pile.number) != entry.path())
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    };
    remove().doing(|| format!("tidy {}", dir.display()))
}

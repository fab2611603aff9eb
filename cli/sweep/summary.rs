//! A sweep in words: beside the bar, at its end, and in `haulyard job`.

use std::time::Duration;

use haulyard::{
    base::{Fault, Secret},
    client::jobs::Job as _,
    proto::{
        common::v1::JobState,
        kvsweep::v1::{Job, Phase, Progress, Round},
    },
    suite::Selection,
};
use indicatif::{HumanCount as Count, HumanDuration};

use crate::{follow::Shown, settings, shell::Shell};

/// Of many rounds, so many from either end are shown.
const ROUNDS_SHOWN: usize = 4;

impl Shown for Job {
    fn position(&self) -> (u64, Option<u64>) {
        let Some(progress) = &self.progress else {
            return (0, None);
        };
        (
            progress.keys - progress.open,
            Some(progress.keys).filter(|_| progress.phase() != Phase::Scanning),
        )
    }

    fn status(&self) -> String {
        let progress = self.progress.clone().unwrap_or_default();
        let Progress {
            keys,
            found,
            missing,
            failed,
            open,
            ..
        } = progress;
        if progress.phase() == Phase::Scanning {
            return format!("scanning: {} keys seen", Count(keys));
        }
        let mut status = format!(
            "{} found, {} missing, {} failed",
            Count(found),
            Count(missing),
            Count(failed)
        );
        if open > 0 {
            status += &format!(", {} open", Count(open));
        }
        if let Some(round) = progress
            .rounds
            .last()
            .filter(|_| self.info().state() == JobState::Running)
        {
            status += &format!(
                "; round {}, {} keys/s",
                round.number,
                Count(round.keys_per_second)
            );
            if round.errors > 0 {
                status += &format!(", {} errors", Count(round.errors));
            }
            if let Some(Ok(left)) = progress.time_left.map(Duration::try_from) {
                status += &format!(", {:#} left", HumanDuration(left));
            }
        }
        status
    }

    /// Trouble that one more round has not ended, since the job may now wait for minutes.
    fn notice(&self) -> Option<String> {
        let progress = self
            .progress
            .as_ref()
            .filter(|_| self.info().state() == JobState::Running)?;
        let troubled = progress
            .rounds
            .iter()
            .rev()
            .skip(1)
            .take_while(|round| round.errors > 0)
            .count();
        let is_stuck = troubled >= 3
            || progress.rounds.is_empty()
                && !progress.last_error.is_empty()
                && progress.phase() == Phase::Scanning;
        is_stuck.then(|| format!("{}; trying again", progress.last_error))
    }

    fn details(&self) -> Vec<String> {
        let (info, rounds) = (
            self.info(),
            self.progress
                .as_ref()
                .map_or(&[][..], |progress| &progress.rounds),
        );
        let mut lines: Vec<_> = rounds.iter().map(describe).collect();
        if lines.len() > 2 * ROUNDS_SHOWN + 1 {
            let hidden = ROUNDS_SHOWN..lines.len() - ROUNDS_SHOWN;
            lines.splice(hidden.clone(), [format!("({} more rounds)", hidden.len())]);
        }
        let (id, server) = (&info.id, if info.on_server { " --server ADDR" } else { "" });
        let write =
            format!("`haulyard sweep{server} --job {id} --out FILE` writes the whole output");
        match info.state() {
            JobState::Incomplete => lines.push(format!(
                "`haulyard job retry{server} {id}` asks for the failed keys again, and then {write}"
            )),
            JobState::Succeeded if rounds.iter().any(|round| round.failed > 0) => lines.push(write),
            _ => {}
        }
        lines
    }

    fn selection(_job: Option<&Self>) -> Selection {
        Selection {
            kvsweep: Some(settings::defaults()),
            ..Selection::default()
        }
    }

    fn password(&self, shell: &Shell) -> Result<Option<Secret>, Fault> {
        Ok(super::remote(shell, self.spec.as_ref().map_or("", |spec| &spec.url))?.password)
    }
}

fn describe(round: &Round) -> String {
    let mut line = format!("round {}: {} asked", round.number, Count(round.asked));
    let counts = [
        (round.found, "found"),
        (round.missing, "missing"),
        (round.failed, "failed"),
        (round.open, "left open"),
        (round.errors, "errors"),
    ];
    for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
        line += &format!(", {} {what}", Count(count));
    }
    if round.false_nils > 0 {
        line += &format!(
            ", {} false nils in {} controls",
            Count(round.false_nils),
            Count(round.controls)
        );
    }
    let elapsed = round
        .elapsed
        .and_then(|elapsed| Duration::try_from(elapsed).ok())
        .unwrap_or_default();
    line + &format!(", in {:.2} s", elapsed.as_secs_f64())
}

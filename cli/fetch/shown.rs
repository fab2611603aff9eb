//! A Fetch job in words: beside the bar, in `job ls`, and as the closing summary.

use std::time::Duration;

use haulyard::{
    base::{Fault, Secret},
    client::Credentials,
    fetch::{CHUNKS_SCHEME, SCHEMES},
    proto::{
        common::v1::JobState,
        fetch::v1::{Job, Options, Phase, Progress},
    },
    suite::Selection,
};
use indicatif::{HumanBytes, HumanCount};

use super::{
    Store,
    journal::{name, to_the_second},
};
use crate::{follow::Shown, settings, shell::Shell};

fn parts(job: &Job) -> (Options, Progress) {
    let options = job.spec.as_ref().and_then(|spec| spec.options.clone());
    (
        options.unwrap_or_default(),
        job.progress.clone().unwrap_or_default(),
    )
}

impl Shown for Job {
    /// In thousandths of a file, so that one large file moves the bar too.
    fn position(&self) -> (u64, Option<u64>) {
        let (_, progress) = parts(self);
        let in_line = progress
            .bytes_listed
            .saturating_sub(progress.bytes_done)
            .max(1);
        let under_way = progress.backlog.min(progress.connections.into()) as f64;
        let part = under_way * (progress.bytes_partial as f64 / in_line as f64).min(1.0);
        let ended = progress.files_listed.saturating_sub(progress.backlog);
        (
            ended * 1000 + (part * 1000.0) as u64,
            Some(progress.files_listed * 1000).filter(|&all| all > 0),
        )
    }

    fn status(&self) -> String {
        let (options, progress) = parts(self);
        let done = match options {
            Options { dry_run: true, .. } => "to fetch",
            Options { delete: true, .. } => "fetched and deleted",
            _ if !options.archive.is_empty() => "fetched and archived",
            _ => "fetched",
        };
        let files = if progress.files_done == 1 {
            "file"
        } else {
            "files"
        };
        let bytes = HumanBytes(progress.bytes_done.saturating_add(progress.bytes_partial));
        let mut words = vec![format!(
            "{} {files} {done} ({bytes})",
            HumanCount(progress.files_done)
        )];
        let counts = [
            (progress.backlog, "to go"),
            (progress.files_skipped, "skipped"),
            (progress.files_failed, "failed"),
        ];
        words.extend(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{} {what}", HumanCount(*count))),
        );
        if self
            .info
            .as_ref()
            .is_none_or(|info| info.state() != JobState::Running)
        {
            return words.join(", ");
        }
        if progress.bytes_per_second > 0 {
            words.push(format!("{}/s", HumanBytes(progress.bytes_per_second)));
        }
        let left = progress
            .time_left
            .and_then(|left| Duration::try_from(left).ok());
        words.extend(left.map(|left| format!("{} left", humantime::format_duration(left))));
        words.extend(match progress.phase() {
            Phase::Unspecified => None,
            Phase::Fetching => Some(format!("connections: {}", progress.connections)),
            phase => Some(
                phase
                    .as_str_name()
                    .trim_start_matches("PHASE_")
                    .to_lowercase(),
            ),
        });
        if options.watch {
            words.push(format!(
                "last poll {}",
                to_the_second(progress.last_poll_time)
            ));
            let latest = [
                ("file", &progress.last_file, progress.last_file_time),
                ("error", &progress.last_error, progress.last_error_time),
            ];
            let known = latest.into_iter().filter(|(_, text, _)| !text.is_empty());
            words.extend(
                known.map(|(what, text, time)| {
                    format!("last {what} {} ({text})", to_the_second(time))
                }),
            );
        }
        words.join(", ")
    }

    fn notice(&self) -> Option<String> {
        let (options, progress) = parts(self);
        match progress.phase() {
            Phase::Paused => Some(format!(
                "paused, and removing nothing more: {}",
                progress.last_error
            )),
            Phase::Connecting if options.watch && progress.last_error_time.is_some() => {
                Some(format!("waiting to connect: {}", progress.last_error))
            }
            // A watch has no end at which to list its failures.
            _ => (progress.failures.last().filter(|_| options.watch))
                .map(|file| format!("left {}: {}", name(file), file.message)),
        }
    }

    fn details(&self) -> Vec<String> {
        let (options, progress) = parts(self);
        let skipped = progress.skipped.unwrap_or_default();
        let id = self.info.as_ref().map_or("", |info| &info.id);
        let unlisted = progress
            .files_failed
            .saturating_sub(progress.failures.len() as u64);
        let enter = if options.recursive {
            ""
        } else {
            "; --recursive enters them"
        };
        let counts = [
            (
                skipped.unchanged,
                "unchanged since an earlier run; --fresh fetches them again".into(),
            ),
            (
                skipped.excluded,
                "left by --include, --exclude or --shard".into(),
            ),
            (
                skipped.uploading,
                "named like uploads in progress; an --include such as '*.tmp' fetches them".into(),
            ),
            (
                skipped.too_new,
                "left by --done-suffix, --min-age or --skip-newest".into(),
            ),
            (
                skipped.directories,
                format!("subdirectories not entered{enter}"),
            ),
            (
                skipped.vanished,
                "gone from the host before their turn".into(),
            ),
            (
                skipped.not_files,
                "left that are not files, such as links that lead nowhere".into(),
            ),
            (
                progress.files_renamed,
                "stored under numbered names, because theirs were taken".into(),
            ),
            (
                unlisted,
                format!("more failed; `haulyard fetch journal {id} --failed` lists them"),
            ),
        ];
        let counts = counts
            .into_iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what): (_, String)| format!("{} {what}", HumanCount(count)));
        // The closing sentence of an incomplete job names one failure.
        let named = usize::from(
            self.info
                .as_ref()
                .is_some_and(|info| info.state() == JobState::Incomplete),
        );
        let failures = progress
            .failures
            .iter()
            .skip(named)
            .map(|file| format!("left {}: {}", name(file), file.message));
        failures.chain(counts).collect()
    }

    fn selection(job: Option<&Self>) -> Selection {
        let mut selection = Selection {
            fetch: Some(settings::defaults()),
            ..Selection::default()
        };
        if job
            .and_then(|job| job.spec.as_ref())
            .is_some_and(|spec| spec.destination.starts_with(CHUNKS_SCHEME))
        {
            // The caller adds its credentials.
            settings::defaults::<Store>().select(&mut selection, Credentials::default());
        }
        selection
    }

    fn password(&self, shell: &Shell) -> Result<Option<Secret>, Fault> {
        Ok(shell
            .remote(self.spec.as_ref().map_or("", |spec| &spec.url), SCHEMES)?
            .password)
    }
}

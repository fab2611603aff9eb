//! The files that a sweep's results go to. They get their names only if every key has its result.

use std::{io::Write, path::Path};

use futures::{TryStreamExt, stream::BoxStream};
use haulyard::{
    base::{
        Fault, IoContext, blocking,
        streams::{self, Output},
    },
    client::jobs::Job as _,
    proto::{
        common::v1::JobState,
        kvsweep::v1::{Job, Lines, ReadResultsResponse, ResultFormat},
    },
};
use tokio::sync::mpsc;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// One JSON object for each key
    Jsonl,
    /// KEY<TAB>VALUE for found keys; the others go to FILE.missing and FILE.failed
    Tsv,
}

impl Format {
    /// What the output's name suggests, before any `.gz` or `.zst`.
    pub fn named_by(path: Option<&Path>) -> Self {
        let name = path
            .unwrap_or(Path::new(""))
            .to_string_lossy()
            .to_ascii_lowercase();
        match [".tsv", ".tsv.gz", ".tsv.zst"]
            .iter()
            .any(|end| name.ends_with(end))
        {
            true => Self::Tsv,
            false => Self::Jsonl,
        }
    }
}

pub struct Files {
    format: Format,
    output: Output,
    /// The missing keys, and the failed.
    others: Option<[Output; 2]>,
}

pub fn has_ended(job: &Job) -> bool {
    matches!(
        job.info().state(),
        JobState::Succeeded | JobState::Incomplete
    )
}

impl Files {
    pub fn create(path: Option<&Path>, format: Format) -> Result<Self, Fault> {
        let output = Output::compressed(path)?;
        let is_file = |path: &&Path| path.is_file() || !path.exists();
        let beside =
            |path: &Path, extension| Output::create(Some(&path.with_added_extension(extension)));
        let others = match streams::named(path).filter(is_file) {
            Some(path) if format == Format::Tsv => {
                Some([beside(path, "missing")?, beside(path, "failed")?])
            }
            _ => None,
        };
        Ok(Self {
            format,
            output,
            others,
        })
    }

    pub fn format(&self) -> ResultFormat {
        match self.format {
            Format::Jsonl => ResultFormat::Jsonl,
            Format::Tsv => ResultFormat::Tsv,
        }
    }

    pub fn lists_every_key(&self) -> bool {
        self.format == Format::Jsonl || self.others.is_some()
    }

    /// Writes the whole stream, and returns the job in its last message.
    pub async fn write(
        mut self,
        mut results: BoxStream<'static, Result<ReadResultsResponse, Fault>>,
    ) -> Result<Job, Fault> {
        let (sender, mut pieces) = mpsc::channel(2);
        let writer = blocking(move || {
            while let Some(lines) = pieces.blocking_recv() {
                self.append(&lines)?;
            }
            Ok(self)
        });
        let reader = async move {
            let mut job = Job::default();
            while let Some(response) = results.try_next().await? {
                job = response.job.unwrap_or(job);
                if let Some(lines) = response.lines {
                    // Only a writer that has failed is gone, and its fault ends this.
                    let _ = sender.send(lines).await;
                }
            }
            Ok::<_, Fault>(job)
        };
        let (files, job) = tokio::try_join!(writer, reader)?;
        if has_ended(&job) {
            // The main file comes last, so that whoever waits for it finds the others in place.
            blocking(|| {
                files
                    .others
                    .into_iter()
                    .flatten()
                    .chain([files.output])
                    .try_for_each(Output::finish)
            })
            .await?;
        }
        Ok(job)
    }

    fn append(&mut self, lines: &Lines) -> Result<(), Fault> {
        // A reader of standard output gets results as they come.
        let written = self
            .output
            .write_all(&lines.output)
            .and_then(|()| self.output.flush());
        written.doing(|| format!("write {}", self.output.name()))?;
        for (file, text) in self
            .others
            .iter_mut()
            .flatten()
            .zip([&lines.missing, &lines.failed])
        {
            file.write_all(text)
                .doing(|| format!("write {}", file.name()))?;
        }
        Ok(())
    }
}

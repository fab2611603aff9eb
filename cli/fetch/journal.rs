//! `haulyard fetch journal`.

use std::process::ExitCode;

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, text::printable},
    client::{Connection, fetch as client},
    proto::fetch::v1::{FileOutcome, FileRecord, ListFilesRequest},
};

use crate::{output, shell::Shell};

#[derive(clap::Args)]
pub struct Journal {
    /// Only this job's
    job: Option<String>,

    /// Only files whose name matches
    #[arg(long, value_name = "GLOB", conflicts_with = "follow")]
    name: Option<String>,

    /// Only files that were given up
    #[arg(long)]
    failed: bool,

    /// Print records as they are made, until the job stops
    #[arg(long, requires = "job")]
    follow: bool,

    /// Start after the record with this cursor
    #[arg(
        long,
        requires = "follow",
        default_value_t = 0,
        hide_default_value = true
    )]
    cursor: u64,
}

impl Journal {
    pub async fn print(self, shell: &Shell, connection: &Connection) -> Result<ExitCode, Fault> {
        let job_id = self.job.unwrap_or_default();
        let outcome = if self.failed {
            FileOutcome::Failed
        } else {
            FileOutcome::Unspecified
        };
        let mut files = if self.follow {
            client::follow(connection, &job_id, self.cursor)
        } else {
            let name = self.name.unwrap_or_default();
            client::search(
                connection,
                ListFilesRequest {
                    job_id,
                    name,
                    outcome: outcome.into(),
                    ..Default::default()
                },
            )
        };
        while let Some(file) = files.try_next().await? {
            if !self.failed || file.outcome() == outcome {
                output::line(if shell.json {
                    output::json(&file).to_string()
                } else {
                    journal_line(&file)
                })?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Time, outcome, size, name, and the stored name or the reason, with tabs between them.
fn journal_line(file: &FileRecord) -> String {
    let outcome = file
        .outcome()
        .as_str_name()
        .trim_start_matches("FILE_OUTCOME_")
        .to_lowercase();
    let last = printable(
        &[
            file.stored_as.as_bytes(),
            &file.stored_as_raw,
            file.message.as_bytes(),
        ]
        .concat(),
    );
    format!(
        "{}\t{outcome}\t{}\t{}\t{last}",
        to_the_second(file.time),
        file.size,
        name(file)
    )
}

pub fn name(file: &FileRecord) -> String {
    printable(&[file.name.as_bytes(), &file.name_raw].concat())
}

pub fn to_the_second(time: Option<prost_types::Timestamp>) -> String {
    time.map_or("never".into(), output::to_the_second)
}

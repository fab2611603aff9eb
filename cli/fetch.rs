//! `haulyard fetch`.

use std::{process::ExitCode, time::Duration};

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, IoContext, Secret, text::printable},
    client::{Address, fetch as client},
    fetch::{CHUNKS_SCHEME, Config, Flags, SCHEMES},
    proto::{
        common::v1::JobState,
        fetch::v1::{
            CreateJobRequest, FileOutcome, FileRecord, Job, ListFilesRequest, Options, Phase,
            Progress,
        },
    },
    suite::Selection,
};
use indicatif::{HumanBytes, HumanCount};

use crate::{
    follow::{self, Shown},
    output, settings,
    shell::Shell,
};

/// Move files from an FTP host to a directory or to ChunkStore
#[derive(clap::Args)]
#[command(
    subcommand_negates_reqs = true,
    disable_help_subcommand = true,
    after_help = "Example:\n  haulyard fetch ftp://me@host/outbox ./inbox --delete"
)]
pub struct Args {
    #[command(subcommand)]
    journal: Option<Subcommand>,

    /// A remote directory or file: ftp://, ftpes:// (explicit TLS) or ftps:// (implicit TLS). The
    /// password may be in it, in HAULYARD_PASSWORD or in .netrc
    #[arg(required = true)]
    url: Option<String>,

    /// A directory, which is on the server with --server, or chunks://TABLE/FAMILY/PREFIX
    #[arg(required = true)]
    dest: Option<String>,

    /// Keep polling for new files
    #[arg(long)]
    watch: bool,

    #[command(flatten)]
    flags: Flags,

    /// Print what would be fetched, and change nothing
    #[arg(long, conflicts_with = "watch")]
    dry_run: bool,

    /// Fetch again what earlier runs have fetched
    #[arg(long)]
    fresh: bool,

    #[command(flatten)]
    store: Store,

    #[command(flatten)]
    config: Config,
}

/// Where a chunks:// destination is, for a command that hosts Fetch itself.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "For a chunks:// destination")]
struct Store {
    /// A running ChunkStore to deliver to, instead of opening the store here
    #[arg(long, env = "HAULYARD_CHUNK_SERVER", value_name = "ADDR")]
    chunk_server: Option<Address>,

    #[command(flatten)]
    config: haulyard::chunkstore::Config,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Print the record of each file that was delivered or given up
    #[command(after_help = "Example:\n  haulyard fetch journal --name 'cdr-0412*'")]
    Journal(Journal),
}

#[derive(clap::Args)]
struct Journal {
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

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let mut selection = Selection {
        fetch: Some(args.config),
        ..Selection::default()
    };
    if let Some(Subcommand::Journal(journal)) = args.journal {
        return journal.print(shell, &shell.connect(selection).await?).await;
    }
    let remote = shell.remote(&args.url.unwrap_or_default(), SCHEMES)?;
    let mut destination = args.dest.unwrap_or_default();
    if destination.starts_with(CHUNKS_SCHEME) {
        args.store
            .select(&mut selection, shell.globals.credentials()?);
    } else if !shell.is_remote() && !destination.is_empty() && !destination.contains("://") {
        // So that the job can be retried from any directory.
        let absolute = std::path::absolute(&destination).doing(|| "find the current directory")?;
        destination = (absolute.into_os_string().into_string()).map_err(|_| {
            Fault::bad_request(
                "the current directory's path is not UTF-8; give DEST as an absolute path",
            )
        })?;
    }
    let request = CreateJobRequest {
        url: remote.url.into(),
        destination,
        password: remote.password.as_ref().map_or("", Secret::expose).into(),
        options: Some(Options {
            watch: args.watch,
            dry_run: args.dry_run,
            fresh: args.fresh,
            ..args.flags.into()
        }),
        id: String::new(),
        resume: !args.fresh && !args.dry_run,
    };
    let connection = shell.connect(selection).await?;
    let id = client::start(&connection, request)
        .await?
        .info
        .unwrap_or_default()
        .id;
    let job: Job = follow::follow(shell, &connection, &id).await?;
    if args.dry_run {
        let planned = ListFilesRequest {
            job_id: id,
            outcome: FileOutcome::Planned.into(),
            ..ListFilesRequest::default()
        };
        let mut files = client::search(&connection, planned);
        while let Some(file) = files.try_next().await? {
            output::line(if shell.json {
                output::json(&file).to_string()
            } else {
                name(&file)
            })?;
        }
    }
    follow::report(shell, &job)
}

impl Store {
    fn select(self, selection: &mut Selection, credentials: haulyard::client::Credentials) {
        match self.chunk_server {
            Some(address) => selection.chunk_server = Some((address, credentials)),
            None => selection.chunkstore = Some(self.config),
        }
    }
}

impl Journal {
    async fn print(
        self,
        shell: &Shell,
        connection: &haulyard::client::Connection,
    ) -> Result<ExitCode, Fault> {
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

fn name(file: &FileRecord) -> String {
    printable(&[file.name.as_bytes(), &file.name_raw].concat())
}

fn to_the_second(time: Option<prost_types::Timestamp>) -> String {
    time.map_or("never".into(), |time| {
        prost_types::Timestamp { nanos: 0, ..time }.to_string()
    })
}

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
            let token = std::env::var("HAULYARD_TOKEN").ok().and_then(Secret::new);
            settings::defaults::<Store>().select(
                &mut selection,
                haulyard::client::Credentials {
                    token,
                    ..Default::default()
                },
            );
        }
        selection
    }

    fn password(&self, shell: &Shell) -> Result<Option<Secret>, Fault> {
        Ok(shell
            .remote(self.spec.as_ref().map_or("", |spec| &spec.url), SCHEMES)?
            .password)
    }
}

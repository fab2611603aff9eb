//! `haulyard fetch`.

mod journal;
mod shown;

use std::process::ExitCode;

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, IoContext, Secret},
    client::{Address, Credentials, fetch as client},
    fetch::{CHUNKS_SCHEME, Config, Flags, SCHEMES},
    proto::fetch::v1::{CreateJobRequest, FileOutcome, Job, ListFilesRequest, Options},
    suite::Selection,
};

use self::journal::{Journal, name};
use crate::{follow, output, shell::Shell};

/// Move files from an FTP host to a directory or to ChunkStore
#[derive(clap::Args)]
#[command(
    subcommand_negates_reqs = true,
    disable_help_subcommand = true,
    override_usage = "haulyard fetch [OPTIONS] <URL> <DEST>\n       haulyard fetch journal [OPTIONS] [JOB]",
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
    config: Config,

    #[command(flatten)]
    store: Store,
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
    let started = client::start(&connection, request).await?;
    let info = started.info.unwrap_or_default();
    let job: Job = follow::attend(shell, &connection, &info).await?;
    if args.dry_run {
        let planned = ListFilesRequest {
            job_id: info.id,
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
    fn select(self, selection: &mut Selection, credentials: Credentials) {
        match self.chunk_server {
            Some(address) => selection.chunk_server = Some((address, credentials)),
            None => selection.chunkstore = Some(self.config),
        }
    }
}

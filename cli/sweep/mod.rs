//! `haulyard sweep`.

mod files;
mod summary;

use std::{
    ffi::OsString, num::NonZeroU64, os::unix::ffi::OsStrExt, path::PathBuf, process::ExitCode,
    time::Duration,
};

use bytesize::ByteSize;
use clap::{
    ArgGroup,
    builder::{OsStringValueParser, TypedValueParser},
    value_parser,
};
use haulyard::{
    base::{Fault, Reason, Secret, remote::Remote, streams, text},
    client::{Connection, jobs::Job as _, kvsweep as client},
    kvsweep::{self, Config},
    proto::{
        common::v1::{JobInfo, JobState},
        kvsweep::v1::{CreateJobRequest, Job, Options, ReadResultsRequest},
    },
    suite::Selection,
};

use self::files::{Files, Format};
use crate::{follow, output, shell::Shell};

/// Read keys from Redis, in rounds, until each is found, confirmed missing, or failed
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("source").required(true),
    override_usage = "haulyard sweep [OPTIONS] URL (--keys FILE | --match GLOB)\n       haulyard sweep [OPTIONS] --job ID",
    after_help = "Example:\n  haulyard sweep redis://127.0.0.1:6379 --keys keys.txt --out values.jsonl"
)]
pub struct Args {
    /// redis://[USER@]HOST[:PORT][/DB] (any node of a cluster), rediss://, redis+unix:///PATH or
    /// redis+sentinel://HOST[:PORT]/NAME. HAULYARD_PASSWORD gives the password
    #[arg(required_unless_present = "job", conflicts_with = "job")]
    url: Option<String>,

    /// A file with one key on each line, or - for standard input
    #[arg(long, group = "source", value_name = "FILE")]
    keys: Option<PathBuf>,

    /// Read every key that matches this Redis glob
    #[arg(long = "match", group = "source", value_name = "GLOB", value_parser = OsStringValueParser::new().try_map(not_empty))]
    pattern: Option<OsString>,

    /// Write all the results of an earlier job, as after `haulyard job retry`
    #[arg(long, group = "source", value_name = "ID", conflicts_with = "Reading")]
    job: Option<String>,

    /// Where to write, once the job has ended; .gz and .zst compress [default: standard output, as it runs]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// How to write the results [default: tsv if --out is named *.tsv, otherwise jsonl]
    #[arg(long, value_enum)]
    format: Option<Format>,

    /// Exit with status 1 if fewer keys than this are found
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    min_found: u64,

    #[command(flatten)]
    reading: Reading,

    #[command(flatten)]
    config: Config,
}

#[derive(clap::Args)]
struct Reading {
    /// Add each found key's time to live
    #[arg(long)]
    ttl: bool,

    /// In a cluster or under Sentinel, read from a synced replica where there is one
    #[arg(long)]
    replicas: bool,

    /// Ask for at most this many keys a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU64>,

    /// Keys that are still open after this many rounds fail [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    max_rounds: Option<u32>,

    /// Drop a connection that owes a reply and is silent this long [default: 10s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,

    /// A key with a larger value fails [default: 512MiB]
    #[arg(long, value_name = "SIZE")]
    max_value_size: Option<ByteSize>,

    /// Start over, even if an unfinished job has the same arguments and keys
    #[arg(long)]
    fresh: bool,

    /// Keep the job's own copy of the results after they are written, for --job
    #[arg(long)]
    keep: bool,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let request = args
        .url
        .as_deref()
        .map(|url| request(&args, remote(shell, url)?))
        .transpose()?;
    let keys = args
        .keys
        .as_deref()
        .map(|path| streams::open(Some(path)))
        .transpose()?;
    if let Some(keys) = &args.keys {
        streams::keep_input(keys, args.out.as_deref())?;
    }
    let out = args.out.as_deref();
    let files = Files::create(out, args.format.unwrap_or_else(|| Format::named_by(out)))?;
    let lists_every_key = files.lists_every_key();
    let connection = shell
        .connect(Selection {
            kvsweep: Some(args.config),
            ..Selection::default()
        })
        .await?;
    let job = match (request, keys) {
        (Some(request), Some(keys)) => client::upload(&connection, request, keys).await?,
        (Some(request), None) => client::create(&connection, request).await?,
        (None, _) => Job::get(&connection, args.job.as_deref().unwrap_or_default()).await?,
    };
    let (info, is_ours) = (job.info(), args.job.is_none());
    let id = &info.id;
    if is_ours && !info.joined && job.progress.is_some_and(|progress| progress.keys > 0) {
        output::note(format_args!(
            "haulyard: carrying on with job {id}; --fresh starts over"
        ));
    }

    let job = deliver(shell, &connection, &info, is_ours, files).await?;
    if job.info().state() == JobState::Succeeded && is_ours && !args.reading.keep {
        // The output is safe either way, and the copy expires with the job.
        if let Err(fault) = client::discard(&connection, id).await {
            tracing::warn!("the job's copy of the results was not removed: {fault}");
        }
    }
    let progress = job.progress.clone().unwrap_or_default();
    if !lists_every_key && progress.missing + progress.failed > 0 {
        output::note(
            "haulyard: only found keys were written; with --out FILE, the others go to FILE.missing and FILE.failed",
        );
    }
    let code = follow::report(shell, &job)?;
    if progress.found < args.min_found {
        let message = format!(
            "{} keys were found, and --min-found asks for {}",
            progress.found, args.min_found
        );
        return Err(Fault::new(Reason::PreconditionFailed, message));
    }
    Ok(code)
}

/// Shows the job and writes its results, until both are over or the job stops early.
async fn deliver(
    shell: &Shell,
    connection: &Connection,
    info: &JobInfo,
    is_ours: bool,
    files: Files,
) -> Result<Job, Fault> {
    let id = &info.id;
    let request = ReadResultsRequest {
        id: id.into(),
        format: files.format().into(),
        ..Default::default()
    };
    let mut written = std::pin::pin!(files.write(client::read(connection, request)));
    let shown = async {
        match is_ours {
            true => follow::attend::<Job>(shell, connection, info).await,
            false => follow::watch::<Job>(connection, id).await,
        }
    };
    tokio::select! {
        biased;
        shown = shown => match shown? {
            job if files::has_ended(&job) => written.await,
            job => Ok(job),
        },
        job = &mut written => {
            // With nowhere to write, as after `| head`, a server should not go on asking Redis.
            let is_local = |fault: &Fault| matches!(fault.reason, Reason::SystemError | Reason::DiskFull);
            if is_ours && !info.joined && job.as_ref().is_err_and(is_local) {
                let _ = Job::cancel(connection, id).await;
            }
            job
        }
    }
}

fn remote(shell: &Shell, url: &str) -> Result<Remote, Fault> {
    let fallback = shell.remote(url, kvsweep::SCHEMES)?.password;
    kvsweep::with_netrc(kvsweep::parse_url(url)?.or_password(fallback))
}

fn request(args: &Args, remote: Remote) -> Result<CreateJobRequest, Fault> {
    let Reading {
        ttl,
        replicas,
        rate,
        max_rounds,
        timeout,
        max_value_size,
        fresh,
        ..
    } = args.reading;
    if timeout == Some(Duration::ZERO) || max_value_size == Some(ByteSize(0)) {
        return Err(Fault::bad_request(
            "--timeout and --max-value-size must be more than 0",
        ));
    }
    let (pattern, pattern_raw) =
        text::to_fields(args.pattern.as_deref().unwrap_or_default().as_bytes());
    let timeout = timeout.map(|timeout| {
        timeout
            .try_into()
            .map_err(|_| Fault::bad_request("--timeout is too long"))
    });
    let options = Options {
        ttl,
        replicas,
        rate: rate.map_or(0, NonZeroU64::get),
        max_rounds: max_rounds.unwrap_or(0),
        timeout: timeout.transpose()?,
        max_value_size: max_value_size.map_or(0, |size| size.0),
    };
    Ok(CreateJobRequest {
        url: remote.url.into(),
        password: remote.password.as_ref().map_or("", Secret::expose).into(),
        pattern,
        pattern_raw,
        options: Some(options),
        resume: !fresh,
        ..Default::default()
    })
}

fn not_empty(pattern: OsString) -> Result<OsString, &'static str> {
    if pattern.is_empty() {
        Err("write '*' for every key")
    } else {
        Ok(pattern)
    }
}

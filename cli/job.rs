//! `haulyard job`: the jobs of Fetch and KvSweep, in the data directory or on `--server`.

use std::process::ExitCode;

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, Reason, text::printable},
    client::{Connection, jobs},
    proto::{common::v1::JobState, fetch::v1::Job as FetchJob, kvsweep::v1::Job as SweepJob},
};

use crate::{
    follow::{self, Shown},
    output,
    shell::Shell,
};

/// List, watch, cancel and retry fetches and sweeps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard job ls")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the jobs, oldest first
    #[command(after_help = "Example:\n  haulyard job ls --server 127.0.0.1:50051")]
    Ls,
    /// Show one job
    #[command(after_help = "Example:\n  haulyard job show 20270102-131500-9f3c2ab1 --json")]
    Show(Id),
    /// Follow a job until it stops. Ctrl-C leaves it running
    #[command(after_help = "Example:\n  haulyard job watch 20270102-131500-9f3c2ab1")]
    Watch(Id),
    /// Stop a job. What it has done is kept
    #[command(after_help = "Example:\n  haulyard job cancel 20270102-131500-9f3c2ab1")]
    Cancel(Id),
    /// Run what a job failed to do or left undone, and follow it
    #[command(
        after_help = "Example:\n  HAULYARD_PASSWORD=... haulyard job retry 20270102-131500-9f3c2ab1"
    )]
    Retry(Id),
    /// Forget a job that is not running
    #[command(after_help = "Example:\n  haulyard job rm 20270102-131500-9f3c2ab1")]
    Rm(Id),
}

#[derive(clap::Args)]
struct Id {
    /// As `haulyard job ls` shows it. Write fetch/ID or kvsweep/ID if both services have that id
    id: String,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let (Action::Show(Id { id: given })
    | Action::Watch(Id { id: given })
    | Action::Cancel(Id { id: given })
    | Action::Retry(Id { id: given })
    | Action::Rm(Id { id: given })) = &args.action
    else {
        return list(shell).await;
    };
    // A caller may have chosen one id in both services; `fetch/ID` and `kvsweep/ID` tell them apart.
    let (service, id) = given
        .split_once('/')
        .map_or((None, given.as_str()), |(service, id)| (Some(service), id));
    match (
        find::<FetchJob>(shell, service, id).await?,
        find::<SweepJob>(shell, service, id).await?,
    ) {
        (Some((connection, job)), None) => act(&args.action, shell, &connection, id, job).await,
        (None, Some((connection, job))) => act(&args.action, shell, &connection, id, job).await,
        (Some(_), Some(_)) => Err(Fault::bad_request(format!(
            "two jobs have that id; write fetch/{id} or kvsweep/{id}"
        ))),
        (None, None) => Err(Fault::new(
            Reason::JobNotFound,
            format!("there is no job {given}; `haulyard job ls` lists them"),
        )),
    }
}

/// The inner error is that of a job which exists but cannot be read. It can still be removed.
async fn find<J: Shown>(
    shell: &Shell,
    service: Option<&str>,
    id: &str,
) -> Result<Option<(Connection, Result<J, Fault>)>, Fault> {
    if service.is_some_and(|service| service != J::SERVICE) {
        return Ok(None);
    }
    let connection = shell.connect(J::selection(None)).await?;
    match J::get(&connection, id).await {
        Err(fault) if matches!(fault.reason, Reason::JobNotFound | Reason::NotSupported) => {
            Ok(None)
        }
        Err(fault) if fault.reason != Reason::DataDamaged => Err(fault),
        job => Ok(Some((connection, job))),
    }
}

async fn act<J: Shown>(
    action: &Action,
    shell: &Shell,
    connection: &Connection,
    id: &str,
    job: Result<J, Fault>,
) -> Result<ExitCode, Fault> {
    match action {
        Action::Ls | Action::Show(_) => show(shell, &job?)?,
        Action::Cancel(_) => show(shell, &J::cancel(connection, id).await?)?,
        Action::Rm(_) => J::delete(connection, id).await?,
        Action::Watch(_) => {
            return follow::report(shell, &follow::watch::<J>(connection, id).await?);
        }
        Action::Retry(_) => {
            let job = job?;
            let mut selection = J::selection(Some(&job));
            if let Some((_, credentials)) = &mut selection.chunk_server {
                *credentials = shell.globals.credentials()?;
            }
            let connection = shell.connect(selection).await?;
            let job = J::retry(&connection, id, job.password(shell)?.as_ref()).await?;
            if job.info().state() == JobState::Succeeded {
                output::note(format_args!(
                    "haulyard: job {id} has succeeded, so nothing is run"
                ));
            }
            let job: J = follow::attend(shell, &connection, &job.info()).await?;
            return follow::report(shell, &job);
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn show<J: Shown>(shell: &Shell, job: &J) -> Result<(), Fault> {
    if shell.json {
        return output::line(follow::as_json(job));
    }
    let info = job.info();
    let fields = [
        ("id", Some(info.id.clone())),
        ("service", Some(J::SERVICE.to_owned())),
        ("state", Some(follow::state_name(info.state()))),
        ("work", Some(info.description)),
        ("created", info.create_time.map(output::to_the_second)),
        ("ended", info.end_time.map(output::to_the_second)),
        ("progress", Some(job.status())),
        ("notice", job.notice()),
        (
            "message",
            Some(info.message).filter(|message| !message.is_empty()),
        ),
    ];
    let details = job.details().into_iter().map(|line| ("", Some(line)));
    for (name, value) in fields.into_iter().chain(details) {
        if let Some(value) = value {
            output::line(format_args!("{name:9} {}", printable(value.as_bytes())))?;
        }
    }
    Ok(())
}

async fn list(shell: &Shell) -> Result<ExitCode, Fault> {
    let (fetches, sweeps) = (
        rows::<FetchJob>(shell).await?,
        rows::<SweepJob>(shell).await?,
    );
    if fetches.is_none() && sweeps.is_none() {
        let message = "this server runs neither Fetch nor KvSweep, so it has no jobs";
        return Err(Fault::new(Reason::NotSupported, message));
    }
    let mut rows = Vec::from_iter([fetches, sweeps].into_iter().flatten().flatten());
    rows.sort();
    if !shell.json {
        output::line(columns("ID", "SERVICE", "STATE", "WORK AND PROGRESS"))?;
    }
    rows.iter().try_for_each(|(_, row)| output::line(row))?;
    Ok(ExitCode::SUCCESS)
}

/// A job's line, after its time of creation.
type Row = (Option<(i64, i32)>, String);

/// `None` if the server does not run that service.
async fn rows<J: Shown>(shell: &Shell) -> Result<Option<Vec<Row>>, Fault> {
    let connection = shell.connect(J::selection(None)).await?;
    let rows = jobs::list::<J>(&connection).map_ok(|job| {
        let info = job.info();
        let row = if shell.json {
            follow::as_json(&job).to_string()
        } else {
            let mut parts = vec![info.description.clone(), job.status(), info.message.clone()];
            parts.retain(|part| !part.is_empty());
            columns(
                &info.id,
                J::SERVICE,
                &follow::state_name(info.state()),
                &printable(parts.join(" | ").as_bytes()),
            )
        };
        (info.create_time.map(|time| (time.seconds, time.nanos)), row)
    });
    match rows.try_collect().await {
        Err(fault) if fault.reason == Reason::NotSupported => Ok(None),
        rows => rows.map(Some),
    }
}

fn columns(id: &str, service: &str, state: &str, rest: &str) -> String {
    format!("{id:24}  {service:7}  {state:11}  {rest}")
}

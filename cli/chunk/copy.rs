//! `haulyard chunk copy`.
//!
//! The two stores hold all of its state: an object that is already there is passed over, and a large
//! one that was cut short is an upload named for the generation that it copies.

use std::{cell::Cell, ffi::OsString, process::ExitCode};

use futures::TryStreamExt;
use haulyard::{
    base::{Fault, Reason, Secret, text::printable},
    chunkstore::Config,
    client::{
        Address, Connection,
        chunkstore::{Chunks, Entry, Object, Position, WriteOptions, Writer},
    },
    suite::Selection,
};
use indicatif::{HumanBytes, HumanCount, ProgressBar};
use tokio::sync::Semaphore;

use super::{Family, reached};
use crate::{output, shell::Shell};

const OBJECTS_AT_ONCE: usize = 64;
/// Each keeps up to 64 MiB that the destination has not yet made durable.
const LARGE_AT_ONCE: usize = 2;
/// How often an object that keeps being replaced is started again.
const TRIES: usize = 3;

/// Copy the objects that share a prefix to another store
///
/// Each is checked against the source's checksum before it is committed, and keeps its content type,
/// labels and chunk size. Run again, the command passes over what is done and resumes what is not.
/// The source is left as it is.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  haulyard chunk copy mail/ --store /srv/chunks --to s3://archive/chunks",
    group(clap::ArgGroup::new("destination").required(true).multiple(true))
)]
pub struct Args {
    /// What the keys start with [default: every key in the family]
    prefix: Option<OsString>,

    /// The store to copy to, written as for --store
    #[arg(long, value_name = "URL", group = "destination")]
    to: Option<Secret>,

    /// The running server to copy to, written as for --server
    #[arg(
        long,
        value_name = "ADDR",
        group = "destination",
        conflicts_with = "to"
    )]
    to_server: Option<Address>,

    /// The table to copy to [default: the same as --table]
    #[arg(long, value_name = "NAME", group = "destination")]
    to_table: Option<String>,

    /// The family to copy to [default: the same as --family]
    #[arg(long, value_name = "NAME", group = "destination")]
    to_family: Option<String>,

    /// Replace objects that differ, instead of keeping and reporting them
    #[arg(long)]
    replace: bool,

    #[command(flatten)]
    family: Family,
}

impl Args {
    async fn destination(&self, source: &Chunks, shell: &Shell) -> Result<Chunks, Fault> {
        let is_source = !shell.is_remote() && self.to == self.family.config.store;
        let chunks = match (&self.to_server, &self.to) {
            (Some(address), _) => {
                let connection = Connection::open(address, &shell.globals.credentials()?)?;
                reached(Chunks::new(connection)).await?
            }
            (None, Some(store)) if store.expose().is_empty() => {
                return Err(Fault::bad_request(
                    "--to is empty; give a directory or a URL",
                ));
            }
            (None, Some(store)) if !is_source => {
                let config = Config {
                    store: Some(store.clone()),
                    ..self.family.config.clone()
                };
                let selection = Selection {
                    chunkstore: Some(config),
                    ..Selection::default()
                };
                Chunks::new(shell.host(selection).await?)
            }
            (None, _) => source.clone(),
        };
        let table = self.to_table.as_ref().unwrap_or(&self.family.table);
        Ok(chunks.family(
            table,
            self.to_family.as_ref().unwrap_or(&self.family.family),
        ))
    }
}

#[derive(Default, serde::Serialize)]
struct Totals {
    copied: u64,
    /// Sent in this run, so less than the objects' size after a resume.
    bytes: u64,
    already_there: u64,
    failed: u64,
}

enum Outcome {
    Copied,
    AlreadyThere,
    /// Deleted from the source since it was listed.
    Gone,
    /// Only the object with this key is affected.
    Failed(String, Fault),
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    super::expect_store(&args.family.config, shell)?;
    let from = args.family.open(shell).await?;
    let copier = &Copier {
        to: args.destination(&from, shell).await?,
        from,
        replace: args.replace,
        large: Semaphore::new(LARGE_AT_ONCE),
        bar: output::bytes_bar(None),
        last_was_new: Cell::new(false),
    };
    let entries = copier
        .from
        .list_past_damage(args.prefix.unwrap_or_default().as_encoded_bytes());
    let mut outcomes = entries
        .map_ok(|entry| copier.copy(entry))
        .try_buffer_unordered(OBJECTS_AT_ONCE);
    let mut totals = Totals::default();
    while let Some(outcome) = outcomes.try_next().await? {
        match outcome {
            Outcome::Copied => totals.copied += 1,
            Outcome::AlreadyThere => totals.already_there += 1,
            Outcome::Gone => {}
            Outcome::Failed(key, fault) => {
                totals.failed += 1;
                match shell.json {
                    true => {
                        output::line(serde_json::json!({ "key": key, "error": fault.message }))?
                    }
                    false => output::note(format_args!("haulyard: not copied: \"{key}\": {fault}")),
                }
            }
        }
        let done = totals.copied + totals.already_there;
        copier.bar.set_message(format!("{} done", HumanCount(done)));
    }
    totals.bytes = copier.bar.position();
    copier.bar.finish_and_clear();
    match shell.json {
        true => output::line(serde_json::json!(totals))?,
        false => output::note(format_args!(
            "{} copied ({}), {} already there, {} failed",
            HumanCount(totals.copied),
            HumanBytes(totals.bytes),
            HumanCount(totals.already_there),
            HumanCount(totals.failed)
        )),
    }
    Ok(ExitCode::from(u8::from(totals.failed > 0)))
}

struct Copier {
    from: Chunks,
    to: Chunks,
    replace: bool,
    large: Semaphore,
    bar: ProgressBar,
    /// While objects keep being new, a small one is sent without first asking whether it is there.
    last_was_new: Cell<bool>,
}

impl Copier {
    /// Fails only for what would make every other object fail too.
    async fn copy(&self, entry: Entry) -> Result<Outcome, Fault> {
        use Reason::*;
        let mut object = match entry {
            Ok(object) => object,
            Err(damage) => {
                let fault = Fault::new(DataDamaged, &damage.message);
                return Ok(Outcome::Failed(printable(damage.key()), fault));
            }
        };
        let mut tries = 1;
        loop {
            let fault = match self.copy_generation(&object).await {
                Err(fault) => fault,
                outcome => return outcome,
            };
            match fault.reason {
                ObjectNotFound | Superseded if tries < TRIES => {
                    match self.from.stat(object.key()).await? {
                        Some(newer) => (object, tries) = (newer, tries + 1),
                        None => return Ok(Outcome::Gone),
                    }
                }
                ObjectNotFound | Superseded | DataDamaged | ChecksumMismatch | LimitExceeded
                | PreconditionFailed => {
                    return Ok(Outcome::Failed(printable(object.key()), fault));
                }
                _ => return Err(fault),
            }
        }
    }

    async fn copy_generation(&self, object: &Object) -> Result<Outcome, Fault> {
        let key = object.key();
        let mut options = WriteOptions {
            chunk_size: object.chunk_size,
            content_type: object.content_type.clone(),
            labels: object.labels.clone(),
            ..WriteOptions::default()
        };
        if object.size <= Writer::SMALL && self.last_was_new.get() {
            let options = WriteOptions {
                if_absent: true,
                ..options.clone()
            };
            let doubts = [Reason::PreconditionFailed, Reason::DataDamaged];
            match self.copy_small(object, options).await {
                Err(fault) if doubts.contains(&fault.reason) => {}
                outcome => return outcome,
            }
        }
        let there = self.to.stat(key).await?;
        self.last_was_new.set(there.is_none());
        match there {
            None => options.if_absent = true,
            Some(there) if is_copy(&there, object) => return Ok(Outcome::AlreadyThere),
            Some(there) if self.replace => options.if_generation = there.generation,
            Some(_) => {
                let message =
                    "the destination has another object under this key; --replace overwrites it";
                return Err(Fault::new(Reason::PreconditionFailed, message));
            }
        }
        if object.size <= Writer::SMALL {
            return self.copy_small(object, options).await;
        }

        let _turn = self.large.acquire().await;
        let id = format!("copy-{}", object.generation);
        let unfinished = self
            .to
            .query_write(key, &id)
            .await?
            .filter(|state| state.object.is_none());
        let mut at = unfinished
            .and_then(|state| state.durable)
            .unwrap_or_default();
        let mut reader = self.from.read(key, at.offset, None).await?;
        unchanged(reader.object(), object)?;
        let mut writer = self.to.resumable_writer(key, options, &id, at);
        while let Some(piece) = reader.next().await? {
            at.advance(&piece);
            self.bar.inc(piece.len() as u64);
            writer.send(piece).await?;
        }
        // This covers what an earlier run sent, too.
        if at != Position::end_of(object) {
            writer.stop().await;
            self.to.abort_write(key, id).await?;
            let message = "its copy does not have its checksum, and was dropped; copy it again";
            return Err(Fault::new(Reason::ChecksumMismatch, message));
        }
        writer.finish().await?;
        Ok(Outcome::Copied)
    }

    async fn copy_small(&self, object: &Object, options: WriteOptions) -> Result<Outcome, Fault> {
        let (found, data) = self.from.get(object.key()).await?;
        unchanged(&found, object)?;
        self.to.put(object.key(), data, options).await?;
        self.bar.inc(object.size);
        Ok(Outcome::Copied)
    }
}

fn is_copy(one: &Object, other: &Object) -> bool {
    Position::end_of(one) == Position::end_of(other)
        && one.content_type == other.content_type
        && one.labels == other.labels
}

fn unchanged(found: &Object, listed: &Object) -> Result<(), Fault> {
    match found.generation == listed.generation {
        true => Ok(()),
        false => Err(Fault::new(
            Reason::Superseded,
            "it keeps being replaced in the source",
        )),
    }
}

//! `haulyard chunk stat`, `ls`, `rm` and `verify`.

use std::{collections::BTreeMap, ffi::OsString, process::ExitCode};

use futures::{StreamExt, TryStreamExt};
use haulyard::{
    base::{Fault, Reason, text::printable},
    client::chunkstore::{Damage, Entry, Object},
};
use indicatif::{HumanBytes, HumanCount};

use super::{Family, connect};
use crate::{output, shell::Shell};

/// Enough for deletes to share their syncs.
const DELETES_AT_ONCE: usize = 128;

/// Describe an object
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard chunk stat mail/0001 --json")]
pub struct Stat {
    /// The object's key
    key: OsString,

    #[command(flatten)]
    family: Family,
}

/// List objects in key order: size, time of commit and key
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard chunk ls mail/")]
pub struct Ls {
    /// What the keys start with
    prefix: Option<OsString>,

    #[command(flatten)]
    family: Family,
}

/// Delete an object, or all that share a prefix
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard chunk rm --prefix mail/2019/")]
pub struct Rm {
    /// The object's key, or with --prefix what the keys start with
    #[arg(required_unless_present = "all")]
    key: Option<OsString>,

    /// Delete every object whose key starts with KEY
    #[arg(long)]
    prefix: bool,

    /// Delete every object in the family
    #[arg(long, conflicts_with_all = ["key", "prefix"])]
    all: bool,

    /// Fail unless the object has this generation
    #[arg(
        long,
        value_name = "GENERATION",
        conflicts_with_all = ["prefix", "all"],
        value_parser = clap::builder::NonEmptyStringValueParser::new()
    )]
    if_generation: Option<String>,

    #[command(flatten)]
    family: Family,
}

/// Read every object of every table, and name those that are damaged
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard chunk verify --store /srv/chunks")]
pub struct Verify {
    #[command(flatten)]
    config: haulyard::chunkstore::Config,
}

fn missing(key: &[u8], Family { table, family, .. }: &Family) -> Fault {
    let key = printable(key);
    let message = format!("the object \"{key}\" does not exist in table {table}, family {family}");
    Fault::new(Reason::ObjectNotFound, message)
}

fn created(object: &Object) -> jiff::Timestamp {
    let seconds = object.create_time.unwrap_or_default().seconds;
    jiff::Timestamp::from_second(seconds).unwrap_or_default()
}

pub async fn stat(args: Stat, shell: &Shell) -> Result<ExitCode, Fault> {
    let key = args.key.as_encoded_bytes();
    let object = args.family.open(shell).await?.stat(key).await?;
    let object = object.ok_or_else(|| missing(key, &args.family))?;
    if shell.json {
        return output::line(output::json(&object)).map(|()| ExitCode::SUCCESS);
    }
    let labels = BTreeMap::from_iter(&object.labels).into_iter();
    let labels = labels.map(|(name, value)| ("label", format!("{name}={value}")));
    let fields = [
        ("key", printable(key)),
        ("table", object.table.clone()),
        ("family", object.family.clone()),
        ("size", object.size.to_string()),
        ("chunks", object.chunks.to_string()),
        ("chunk size", object.chunk_size.to_string()),
        ("crc32c", format!("0x{:08x}", object.crc32c)),
        ("generation", object.generation.clone()),
        ("created", created(&object).to_string()),
        ("content type", object.content_type.clone()),
    ];
    for (name, value) in fields.into_iter().chain(labels) {
        if !value.is_empty() {
            output::line(format_args!("{name:<13} {}", printable(value.as_bytes())))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn ls(args: Ls, shell: &Shell) -> Result<ExitCode, Fault> {
    let chunks = args.family.open(shell).await?;
    let prefix = args.prefix.unwrap_or_default();
    let mut pages = chunks
        .list_past_damage(prefix.as_encoded_bytes())
        .try_ready_chunks(1000);
    let mut status = ExitCode::SUCCESS;
    while let Some(page) = pages.next().await {
        let line = |object: Object| match shell.json {
            true => output::json(&object).to_string(),
            false => {
                let (size, key) = (object.size, printable(object.key()));
                format!("{size:>12}  {}  {key}", created(&object))
            }
        };
        let (entries, outcome) = match page {
            Ok(entries) => (entries, Ok(())),
            Err(failed) => (failed.0, Err(failed.1)),
        };
        let mut lines = Vec::new();
        for entry in entries {
            match entry {
                Ok(object) => lines.push(line(object)),
                Err(damage) => {
                    output::note(format_args!("haulyard: {}", damage.message));
                    status = ExitCode::FAILURE;
                }
            }
        }
        if !lines.is_empty() {
            output::line(lines.join("\n"))?;
        }
        outcome?;
    }
    Ok(status)
}

pub async fn rm(args: Rm, shell: &Shell) -> Result<ExitCode, Fault> {
    let key = args.key.unwrap_or_default();
    let key = key.as_encoded_bytes();
    if args.prefix && key.is_empty() {
        let message = "an empty prefix matches every object; if that is meant, use --all";
        return Err(Fault::bad_request(message));
    }
    let chunks = &args.family.open(shell).await?;
    let deleted = if args.prefix || args.all {
        let bar = output::bar(None, "{spinner} {human_pos} deleted");
        let delete = |entry: Entry| async move {
            let key = entry.as_ref().map_or_else(Damage::key, Object::key);
            chunks.delete(key, None).await
        };
        let deletes = chunks.list_past_damage(key).map_ok(delete);
        let mut deletes = deletes.try_buffer_unordered(DELETES_AT_ONCE);
        while let Some(existed) = deletes.try_next().await? {
            bar.inc(existed.into());
        }
        bar.position()
    } else if chunks.delete(key, args.if_generation.as_deref()).await? {
        1
    } else {
        return Err(missing(key, &args.family));
    };
    match shell.json {
        true => output::line(serde_json::json!({ "deleted": deleted }))?,
        false => output::note(format_args!("deleted {}", objects(deleted))),
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn verify(args: Verify, shell: &Shell) -> Result<ExitCode, Fault> {
    super::expect_store(&args.config, shell)?;
    let mut reports = connect(&args.config, shell).await?.verify();
    let bar = output::bytes_bar(None);
    let mut totals = Default::default();
    while let Some(report) = reports.try_next().await? {
        bar.set_position(report.bytes);
        bar.set_message(objects(report.objects));
        match &report.damage {
            Some(damage) if shell.json => output::line(output::json(damage))?,
            Some(damage) => output::line(&damage.message)?,
            None => totals = report,
        }
    }
    drop(bar);
    match shell.json {
        true => output::line(output::json(&totals))?,
        false => output::note(format_args!(
            "read {}, {}: {} damaged",
            objects(totals.objects),
            HumanBytes(totals.bytes),
            HumanCount(totals.damaged)
        )),
    }
    Ok(ExitCode::from(u8::from(totals.damaged > 0)))
}

fn objects(count: u64) -> String {
    let plural = if count == 1 { "" } else { "s" };
    format!("{} object{plural}", HumanCount(count))
}

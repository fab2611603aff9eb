//! `haulyard chunk`.

mod catalog;
mod copy;
mod get;
mod put;

use std::{process::ExitCode, time::Duration};

use haulyard::{
    base::{Fault, text},
    client::chunkstore::{Chunks, Object},
    suite::Selection,
};

use crate::{output, shell::Shell};

/// Store byte streams as checksummed chunks, and read them back
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  tar cz mail/ | haulyard chunk put mail.tgz\n  haulyard chunk get mail.tgz | tar tz"
)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Put(put::Args),
    Get(get::Args),
    Stat(catalog::Stat),
    Ls(catalog::Ls),
    Rm(catalog::Rm),
    Verify(catalog::Verify),
    Copy(copy::Args),
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    match args.command {
        Command::Put(args) => put::run(args, shell).await,
        Command::Get(args) => get::run(args, shell).await,
        Command::Stat(args) => catalog::stat(args, shell).await,
        Command::Ls(args) => catalog::ls(args, shell).await,
        Command::Rm(args) => catalog::rm(args, shell).await,
        Command::Verify(args) => catalog::verify(args, shell).await,
        Command::Copy(args) => copy::run(args, shell).await,
    }
}

#[derive(clap::Args)]
struct Family {
    /// The table, which needs no creating
    #[arg(long, default_value = "default", value_name = "NAME")]
    table: String,

    /// The family within the table
    #[arg(long, default_value = "default", value_name = "NAME")]
    family: String,

    #[command(flatten)]
    config: haulyard::chunkstore::Config,
}

impl Family {
    /// A store that was named must exist, so that a mistyped name does not pass for an empty store.
    async fn open(&self, shell: &Shell) -> Result<Chunks, Fault> {
        if self.config.store.is_some() {
            expect_store(&self.config, shell)?;
        }
        self.open_or_create(shell).await
    }

    async fn open_or_create(&self, shell: &Shell) -> Result<Chunks, Fault> {
        let chunks = connect(&self.config, shell).await?;
        Ok(chunks.family(&self.table, &self.family))
    }
}

/// A client that waits for a server that goes away, but not for one that was never there.
async fn connect(config: &haulyard::chunkstore::Config, shell: &Shell) -> Result<Chunks, Fault> {
    let selection = Selection {
        chunkstore: Some(config.clone()),
        ..Selection::default()
    };
    // Boxed, since starting a store is a deep future, and every command would hold a copy.
    let chunks = Chunks::new(Box::pin(shell.connect(selection)).await?);
    match shell.is_remote() {
        true => reached(chunks).await,
        false => Ok(chunks),
    }
}

async fn reached(chunks: Chunks) -> Result<Chunks, Fault> {
    let once = chunks.clone().patience(Duration::ZERO);
    match once.query_write("-", "").await {
        Err(fault) if fault.is_transient() => Err(fault),
        _ => Ok(chunks),
    }
}

/// The closing summary of a transfer of `len` bytes.
fn summarize(shell: &Shell, verb: &str, len: u64, object: &Object) -> Result<(), Fault> {
    if shell.json {
        return output::line(output::json(object));
    }
    output::note(format_args!(
        "{verb} {} of \"{}\", generation {}",
        indicatif::HumanBytes(len),
        text::printable(object.key()),
        object.generation
    ));
    Ok(())
}

/// Refuses to make a new, empty store where a command was told to find one.
fn expect_store(config: &haulyard::chunkstore::Config, shell: &Shell) -> Result<(), Fault> {
    match shell.is_remote() {
        true => Ok(()),
        false => config.expect_store(&shell.globals.shared.data_dir()?),
    }
}

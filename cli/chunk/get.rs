//! `haulyard chunk get`.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use bytesize::ByteSize;
use haulyard::base::{
    Fault, IoContext,
    streams::{self, Output},
};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::{Family, summarize};
use crate::{output, shell::Shell};

/// Write an object, or a range of it, to a file or standard output
///
/// A file appears under its name only when it is whole, checked and on disk.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard chunk get mail/0001 --offset 1MiB --length 4096")]
pub struct Args {
    /// The object's key
    key: OsString,

    /// Where to write [default: standard output]
    file: Option<PathBuf>,

    /// The first byte to read, counting from 0
    #[arg(long, value_name = "BYTES", default_value = "0")]
    offset: ByteSize,

    /// The most bytes to read
    #[arg(long, value_name = "BYTES")]
    length: Option<ByteSize>,

    #[command(flatten)]
    family: Family,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let chunks = args.family.open(shell).await?;
    let (offset, length) = (args.offset.as_u64(), args.length.map(|n| n.as_u64()));
    let mut reader = chunks
        .read(args.key.as_encoded_bytes(), offset, length)
        .await?;
    let object = reader.object().clone();
    let len = length.unwrap_or(u64::MAX).min(object.size - offset);
    let mut sink = Output::create(args.file.as_deref())?;

    // Reading goes on while this thread, which runs nothing else, blocks on the output.
    let (sender, mut pieces) = mpsc::channel(8);
    let reading = AbortOnDropHandle::new(tokio::spawn(async move {
        while let Some(piece) = reader.next().await? {
            let _ = sender.send(piece).await;
        }
        Ok::<_, Fault>(())
    }));
    let to_file = streams::named(args.file.as_deref()).is_some();
    let bar = match to_file || !io::stdout().is_terminal() {
        true => output::bytes_bar(Some(len)),
        false => indicatif::ProgressBar::hidden(),
    };
    while let Some(piece) = pieces.recv().await {
        let written = sink.write_all(&piece);
        written.doing(|| format!("write {}", sink.name()))?;
        bar.inc(piece.len() as u64);
    }
    reading.await.expect("the reading task does not panic")?;
    sink.finish()?;
    drop(bar);

    // On standard output, the data is the result.
    if to_file {
        summarize(shell, "read", len, &object)?;
    }
    Ok(ExitCode::SUCCESS)
}

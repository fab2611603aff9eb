//! `haulyard chunk put`.

use std::{
    ffi::OsString,
    fs::{File, Metadata},
    future::pending,
    io::{self, ErrorKind, Read},
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use haulyard::{
    base::{Fault, IoContext, Reason, blocking, streams},
    chunkstore::LARGEST_CHUNK,
    client::chunkstore::{Chunks, Position, WriteOptions, Writer},
};
use indicatif::{HumanBytes, ProgressBar};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::timeout,
};

use super::{Family, summarize};
use crate::{output, shell::Shell};

const READ: usize = 1 << 20;
/// How long an interrupted upload waits for the server to save what it has.
const PARTING: Duration = Duration::from_secs(5);
/// Ctrl-C ends a pipe's writer too, and that end of input can get here before the signal does.
const SIGNAL_LAG: Duration = Duration::from_millis(10);

/// Store a file, or standard input, under a key
///
/// The old object stays until the new one is whole and on disk. A dropped connection is resumed, and
/// so is an interrupted upload of a file when the same command is run again.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  haulyard chunk put mail/0001 message.eml --content-type message/rfc822"
)]
pub struct Args {
    /// Up to 4,096 bytes
    key: OsString,

    /// The data [default: standard input]
    file: Option<PathBuf>,

    /// The size of each chunk, from 1 byte to 10MB [default: 1MiB]
    #[arg(long, value_name = "BYTES", value_parser = chunk_size)]
    chunk_size: Option<u32>,

    /// A media type to keep with the object
    #[arg(long, value_name = "TYPE")]
    content_type: Option<String>,

    /// A label to keep with the object; may be repeated
    #[arg(long = "label", value_name = "NAME=VALUE", value_parser = label)]
    labels: Vec<(String, String)>,

    /// Fail if the key already has an object
    #[arg(long, conflicts_with = "if_generation")]
    if_absent: bool,

    /// Fail unless the key's object has this generation
    #[arg(long, value_name = "GENERATION", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    if_generation: Option<String>,

    #[command(flatten)]
    family: Family,
}

fn chunk_size(text: &str) -> Result<u32, String> {
    match text.parse::<ByteSize>()?.as_u64() {
        size if (1..=LARGEST_CHUNK as u64).contains(&size) => Ok(size as u32),
        _ => Err("a chunk is from 1 to 10,000,000 bytes".into()),
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let path = streams::named(args.file.as_deref());
    let name = streams::input_name(path);
    let reading = || format!("read {name}");
    let mut input = streams::open(path)?;
    let metadata = input.metadata().doing(reading)?;
    // Standard input may be a file too, but need not be at its start.
    let file = Some(&metadata).filter(|metadata| metadata.is_file() && path.is_some());

    // The store is opened only once a pipe has something, since its writer may need the store first.
    let first = match metadata.file_type().is_fifo() {
        true => Some(first_byte(&input).await.doing(reading)?),
        false => None,
    };
    let chunks = args.family.open_or_create(shell).await?;
    let key = args.key.as_encoded_bytes();
    if first.as_ref().is_some_and(Bytes::is_empty)
        && chunks.stat(key).await?.is_some_and(|old| old.size > 0)
    {
        let message = "the pipe was empty, as when its writer fails, so the object is kept; to empty it, put /dev/null";
        return Err(Fault::new(Reason::BadInput, message));
    }
    let options = WriteOptions {
        chunk_size: args.chunk_size.unwrap_or_default(),
        content_type: args.content_type.unwrap_or_default(),
        labels: args.labels.into_iter().collect(),
        if_absent: args.if_absent,
        if_generation: args.if_generation.unwrap_or_default(),
    };
    let resumable = file.filter(|file| file.len() > Writer::SMALL);
    let id = resumable.map(|file| upload_id(file, options.chunk_size));
    let (mut writer, from) = match &id {
        Some(id) => {
            let copy = input.try_clone().doing(reading)?;
            let from = resume_point(&chunks, key, id, copy).await?;
            io::Seek::seek(&mut input, io::SeekFrom::Start(from.offset)).doing(reading)?;
            (chunks.resumable_writer(key, options, id, from), from.offset)
        }
        None => (chunks.writer(key, options), 0),
    };

    let bar = output::bytes_bar(file.map(Metadata::len)).with_position(from);
    bar.reset_eta();
    let mut interrupts = signal(SignalKind::interrupt()).doing(|| "handle signals")?;
    let handling = shell.handle_interrupt().await;
    let pieces = read_ahead(input.try_clone().doing(reading)?);
    let copying = async {
        if let Some(first) = first {
            bar.inc(first.len() as u64);
            writer.send(first).await?;
        }
        copy(pieces, &mut writer, &bar, &name).await?;
        match file {
            Some(before) if version(before) != version(&input.metadata().doing(reading)?) => {
                let message = format!("{name} changed while it was being read; nothing was stored");
                return Err(Fault::new(Reason::BadInput, message));
            }
            Some(_) => {}
            // On a busy machine the signal can be here long before `shell.interrupt` fires.
            None if timeout(SIGNAL_LAG, interrupts.recv()).await.is_ok() => pending().await,
            None => {}
        }
        Ok(())
    };
    match shell.interrupt.run_until_cancelled(copying).await {
        Some(Ok(())) if !shell.interrupt.is_cancelled() => drop(handling),
        Some(Err(fault)) => {
            let _ = timeout(PARTING, writer.stop()).await;
            // What was sent of a file that has changed can never be resumed.
            if let Some(id) = id.filter(|_| fault.reason == Reason::BadInput) {
                chunks.abort_write(key, id).await?;
            }
            return Err(fault);
        }
        _ => {
            let _ = timeout(PARTING, writer.stop()).await;
            output::note(match id {
                Some(_) => "haulyard: interrupted; the same command carries on from here",
                None => "haulyard: interrupted; nothing was stored",
            });
            return Ok(ExitCode::FAILURE);
        }
    }
    let object = writer.finish().await?;
    drop(bar);
    summarize(shell, "stored", object.size, &object)?;
    Ok(ExitCode::SUCCESS)
}

/// Empty at the end of the input.
async fn first_byte(input: &File) -> io::Result<Bytes> {
    let (input, mut first) = (input.try_clone()?, Vec::new());
    blocking(move || input.take(1).read_to_end(&mut first).map(|_| first.into())).await
}

fn version(file: &Metadata) -> (u64, i64, i64) {
    (file.len(), file.mtime(), file.mtime_nsec())
}

/// The same for as long as the file is.
fn upload_id(file: &Metadata, chunk_size: u32) -> String {
    let (len, seconds, nanos) = version(file);
    format!(
        "file-{:x}-{len:x}-{seconds:x}.{nanos:x}-{chunk_size:x}",
        file.ino()
    )
}

/// Where an earlier run left the upload, if the file still starts with what that run sent.
async fn resume_point(
    chunks: &Chunks,
    key: &[u8],
    id: &str,
    file: File,
) -> Result<Position, Fault> {
    let state = chunks.query_write(key, id).await?;
    let unfinished = state.filter(|state| state.object.is_none());
    let durable = unfinished
        .and_then(|state| state.durable)
        .unwrap_or_default();
    let own = blocking(move || {
        let (mut own, mut buffer) = (Position::default(), vec![0; READ]);
        while own.offset < durable.offset {
            let piece = &mut buffer[..(durable.offset - own.offset).min(READ as u64) as usize];
            file.read_exact_at(piece, own.offset).ok()?;
            own.advance(piece);
        }
        Some(own)
    });
    let from = own.await.filter(|own| *own == durable).unwrap_or_default();
    if from.offset > 0 {
        output::note(format_args!("resuming after {}", HumanBytes(from.offset)));
    }
    Ok(from)
}

/// Reads on a thread of its own, which a silent pipe may block for as long as it likes. An empty
/// piece marks the end.
fn read_ahead(mut input: File) -> mpsc::Receiver<io::Result<Bytes>> {
    let (sender, pieces) = mpsc::channel(2);
    std::thread::spawn(move || {
        // Short reads share one allocation, since the client may keep each for a while.
        let mut space = BytesMut::new();
        loop {
            if space.is_empty() {
                space = BytesMut::zeroed(READ);
            }
            let piece = match input.read(&mut space) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                read => read.map(|len| space.split_to(len).freeze()),
            };
            let last = !piece.as_ref().is_ok_and(|piece| !piece.is_empty());
            if sender.blocking_send(piece).is_err() || last {
                return;
            }
        }
    });
    pieces
}

async fn copy(
    mut pieces: mpsc::Receiver<io::Result<Bytes>>,
    writer: &mut Writer,
    bar: &ProgressBar,
    name: &str,
) -> Result<(), Fault> {
    loop {
        let piece = pieces.recv().await.expect("the reader ends with a mark");
        let piece = piece.doing(|| format!("read {name}"))?;
        if piece.is_empty() {
            return Ok(());
        }
        bar.inc(piece.len() as u64);
        writer.send(piece).await?;
    }
}

//! Adds a country, province, city and IDC to each row of a file, through any IpLocate service.
//!
//! One thread cuts the input into blocks and picks out their addresses, the service turns those
//! into ids, and another thread copies each block out with the names spliced in. The user's own
//! text is only ever copied, and the queues between the three are short.

mod delimited;
#[cfg(any(fuzzing, test))]
pub(super) mod fuzz;
mod json;
mod layout;
mod log;
mod options;
mod splice;

use std::{io::BufRead, pin::pin};

use futures::TryStreamExt;
pub use options::{Format, Options};
pub use splice::Counts;
use splice::{Block, Splicer, Style};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::{
    error::{Unreadable, bad_input},
    text::Text,
};
use crate::{
    base::{Fault, IoContext, blocking, streams::Output},
    client::{
        Connection,
        iplocate::{Addresses, locate_packed},
    },
};

/// The added columns, before any prefix.
const NAMES: [&str; 4] = ["country", "province", "city", "idc"];

/// How many blocks may be on their way through the service.
const BLOCKS_IN_FLIGHT: usize = 8;

/// Enriches `input`, which messages call `name`, and finishes `output`.
pub async fn enrich(
    connection: &Connection,
    input: impl BufRead + Send + 'static,
    name: &str,
    mut output: Output,
    options: Options,
) -> Result<Counts, Fault> {
    let refuse = |cause: Unreadable| bad_input(name, cause);
    let file_name = name.to_owned();
    let reader = blocking(move || Reader::open(input, &file_name, &options));
    let reader = reader.await.map_err(refuse)?;
    let mut splicer = Splicer::new(reader.style());

    let (send_block, mut blocks) = mpsc::channel(BLOCKS_IN_FLIGHT);
    let (send_batch, batches) = mpsc::channel(BLOCKS_IN_FLIGHT);
    let (send_answers, mut answers) = mpsc::channel(BLOCKS_IN_FLIGHT);
    let read = blocking(move || reader.run(&send_block, &send_batch));
    let locate = async move {
        let mut replies = pin!(locate_packed(connection, ReceiverStream::new(batches)));
        while let Some(reply) = replies.try_next().await?
            && send_answers.send(reply).await.is_ok()
        {}
        Ok::<_, Fault>(())
    };
    let write = blocking(move || {
        while let Some(answers) = answers.blocking_recv()
            && let Some(block) = blocks.blocking_recv()
        {
            let written = splicer.write(&block, &answers, &mut output);
            let flushed = written.and_then(|()| match blocks.is_empty() {
                true => std::io::Write::flush(&mut output),
                false => Ok(()),
            });
            flushed.doing(|| format!("write {}", output.name()))?;
        }
        Ok::<_, Fault>((output, splicer.counts()))
    });

    // The reader may be waiting for a terminal or a pipe, so a failure elsewhere does not wait for it.
    let answer = async {
        let (located, written) = tokio::join!(locate, write);
        located.and(written)
    };
    let (read, (output, counts)) = tokio::try_join!(async { Ok(read.await) }, answer)?;
    read.map_err(refuse)?;
    blocking(|| output.finish()).await?;
    Ok(counts)
}

struct Reader<R> {
    text: Text<R>,
    shape: Shape,
}

enum Shape {
    Delimited(layout::Layout),
    Json(json::Layout),
    Log(log::Layout),
}

impl<R: BufRead> Reader<R> {
    fn open(input: R, name: &str, options: &Options) -> Result<Self, Unreadable> {
        let text = Text::open(input, options.input_encoding, "--input-encoding")?;
        let json = match options.format {
            Some(format) => format == Format::Jsonl,
            None => json::looks_like_json(text.buffer()),
        };
        let shape = if json {
            Shape::Json(json::Layout::find(&text, options)?)
        } else if let Some(layout) = log::Layout::find(&text, options)? {
            Shape::Log(layout)
        } else {
            Shape::Delimited(layout::Layout::find(&text, name, options)?)
        };
        Ok(Self { text, shape })
    }

    fn style(&self) -> Style {
        match &self.shape {
            Shape::Delimited(layout) => Style::Delimited {
                delimiter: layout.output_delimiter,
                names: layout.added_names.clone(),
                bom: self.text.had_bom,
            },
            Shape::Log(_) => Style::Delimited {
                delimiter: b'\t',
                names: Default::default(),
                bom: false,
            },
            Shape::Json(layout) => Style::Json {
                names: layout.added_names.clone(),
            },
        }
    }

    /// Ends early, and without complaint, if nobody is left to take the blocks.
    fn run(
        mut self,
        blocks: &mpsc::Sender<Block>,
        batches: &mpsc::Sender<Addresses>,
    ) -> Result<(), Unreadable> {
        loop {
            let mut block = Block::for_text(self.text.buffer().len());
            let position = match &self.shape {
                Shape::Delimited(layout) => delimited::scan(layout, &self.text, &mut block)?,
                Shape::Json(layout) => layout.scan(&self.text, &mut block)?,
                Shape::Log(layout) => layout.scan(&self.text, &mut block)?,
            };
            if position.0 == 0 {
                if self.text.fill()? {
                    continue;
                }
                return Ok(());
            }
            block.text = self.text.take(position);
            let (full, addresses) = (block.is_full(), std::mem::take(&mut block.addresses));
            if blocks.blocking_send(block).is_err()
                || batches
                    .blocking_send(Addresses::Lines(addresses.into()))
                    .is_err()
            {
                return Ok(());
            }
            if !full {
                self.text.fill()?;
            }
        }
    }
}

//! A part on S3 is a folder of runs. Each is named for the offset of its end, in 16 hex digits, so a
//! listing that starts after an offset starts with the run that holds it.

use std::ops::Range;

use async_stream::try_stream;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream, stream::BoxStream};
use object_store::{ObjectStore, ObjectStoreExt, path::Path};

use super::{S3, foreign, is_absent};
use crate::{
    base::Fault,
    chunkstore::{
        backend::{Answer, Part, PartWriter},
        shared::runs::missing,
    },
};

const PAGE: usize = 1000;

fn folder(part: &Part) -> String {
    format!("parts/{}/", part.id)
}

fn name(end: u64) -> String {
    format!("{end:016x}")
}

impl S3 {
    /// The runs that end after `offset`, and the bytes of the part that each holds.
    fn runs_after(
        &self,
        part: &Part,
        offset: u64,
    ) -> impl Stream<Item = Result<(Path, Range<u64>), Fault>> + use<> {
        let (store, folder) = (self.clone(), folder(part));
        try_stream! {
            let (mut after, mut more) = (name(offset), true);
            while more {
                let listing = store.list(&folder, "", Some(&after), PAGE).await?;
                more = listing.more;
                for (name, size) in listing.entries {
                    let end = u64::from_str_radix(&name, 16).map_err(|_| foreign(&name))?;
                    yield (store.path(&folder, &name), end.saturating_sub(size)..end);
                    after = name;
                }
            }
        }
    }

    pub(super) fn create_part(&self, part: Part) -> Answer<'static, Box<dyn PartWriter>> {
        let (store, folder, cell_len) = (self.clone(), folder(&part), u64::from(part.cell_len));
        self.runs.writer(part, move |run| {
            let end = run.first * cell_len + run.bytes.len() as u64;
            let (bucket, path) = (store.bucket.clone(), store.path(&folder, &name(end)));
            Box::pin(async move {
                let put = bucket.client.put(&path, run.bytes.into()).await;
                put.map(drop).map_err(|error| bucket.fault(&error))
            })
        })
    }

    pub(super) fn read_part(
        &self,
        part: Part,
        bytes: Range<u64>,
    ) -> BoxStream<'static, Result<Bytes, Fault>> {
        let (bucket, mut runs) = (
            self.bucket.clone(),
            self.runs_after(&part, bytes.start).boxed(),
        );
        self.runs.read_ahead(try_stream! {
            let mut at = bytes.start;
            while at < bytes.end {
                let run = runs.try_next().await?.filter(|(_, held)| held.contains(&at));
                let (path, held) = run.ok_or_else(|| missing(&part))?;
                let wanted = at - held.start..bytes.end.min(held.end) - held.start;
                let (bucket, part) = (bucket.clone(), part.clone());
                yield async move {
                    let cells = match bucket.client.get_range(&path, wanted).await {
                        Ok(cells) => cells,
                        Err(error) if is_absent(&error) => return Err(missing(&part)),
                        Err(error) => return Err(bucket.fault(&error)),
                    };
                    // A piece of one cell is passed on without being copied.
                    let piece = match part.cell_len as usize {
                        large if large >= 64 << 10 => large,
                        _ => cells.len().max(1),
                    };
                    Ok(cells.chunks(piece).map(|piece| cells.slice_ref(piece)).collect())
                };
                at = held.end;
            }
        })
    }

    /// A sync ends a run, so none holds both cells to keep and cells to free.
    pub(super) async fn discard_part(&self, part: Part, keep: u64) -> Result<(), Fault> {
        let kept = keep * u64::from(part.cell_len);
        let mut pages = self.runs_after(&part, kept).try_chunks(PAGE).boxed();
        while let Some(runs) = pages.try_next().await.map_err(|failed| failed.1)? {
            let spare = runs.into_iter().filter(move |(_, held)| held.start >= kept);
            let paths = stream::iter(Vec::from_iter(spare.map(|(path, _)| Ok(path))));
            let mut deletes = self.bucket.client.delete_stream(paths.boxed());
            while let Some(deleted) = deletes.next().await {
                match deleted {
                    Err(error) if !is_absent(&error) => return Err(self.bucket.fault(&error)),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

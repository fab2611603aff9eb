//! ChunkStore as a destination. A write is durable when it returns, and preconditions guard names.

use std::{collections::HashMap, io::Read, time::Duration};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

use super::{
    Body, Content,
    place::{Mark, Store},
};
use crate::{
    base::{Fault, IoContext, Reason},
    client::{
        Connection,
        chunkstore::{Chunks, Object, WriteOptions},
    },
    fetch::plan::{Plan, Target},
};

/// Says whether the source was `kept` or `removed`. Only a copy of a kept one is ever replaced.
const SOURCE_LABEL: &str = "fetch-source";
/// After this the job shows itself paused, and goes on trying.
const PATIENCE: Duration = Duration::from_secs(3);
const PIECE: u64 = 1 << 20;

pub struct Objects {
    chunks: Chunks,
    prefix: Vec<u8>,
    mirrors: bool,
}

impl Objects {
    /// `None` if the plan's destination is not ChunkStore.
    pub async fn open(plan: &Plan, connection: &Connection) -> Result<Option<Self>, Fault> {
        let Target::Chunks {
            table,
            family,
            prefix,
        } = &plan.target
        else {
            return Ok(None);
        };
        let objects = Self {
            chunks: Chunks::new(connection.clone())
                .family(table, family)
                .patience(PATIENCE),
            prefix: prefix.clone(),
            mirrors: !plan.removes(),
        };
        // Any call shows whether the store is there and takes these names.
        objects.stat(b"x").await?;
        Ok(Some(objects))
    }

    async fn stat(&self, name: &[u8]) -> Result<Option<Object>, Fault> {
        self.chunks.stat([&self.prefix, name].concat()).await
    }

    async fn write(
        &self,
        file: &Content,
        name: &[u8],
        over: Option<Object>,
    ) -> Result<Option<Mark>, Fault> {
        let source = if self.mirrors { "kept" } else { "removed" };
        let mut labels = HashMap::from([(SOURCE_LABEL.to_owned(), source.to_owned())]);
        labels.extend(
            file.stamp
                .modified
                .map(|time| ("modified".to_owned(), time.to_string())),
        );
        let options = WriteOptions {
            if_absent: over.is_none(),
            if_generation: over.map(|object| object.generation).unwrap_or_default(),
            labels,
            ..WriteOptions::default()
        };
        let key = [&self.prefix, name].concat();
        let written = async {
            let staged = match &file.body {
                Body::Memory(bytes) => return self.chunks.put(key, bytes.clone(), options).await,
                Body::File(staged) => staged,
            };
            let doing = || format!("read the staged copy of {}", file.path);
            let (source, mut writer) = (
                staged.open().doing(doing)?,
                self.chunks.writer(key, options),
            );
            let mut sent = 0;
            while sent < file.stamp.size {
                let mut piece = vec![0; PIECE.min(file.stamp.size - sent) as usize];
                (&source).read_exact(&mut piece).doing(doing)?;
                sent += piece.len() as u64;
                writer.send(piece.into()).await?;
            }
            writer.finish().await
        };
        match written.await {
            Err(fault) if fault.reason == Reason::PreconditionFailed => Ok(None),
            other => other.map(|object| Some(mark(&object))),
        }
    }

    /// The object at `name`, if it reads back as `file`.
    async fn same(&self, file: &Content, name: &[u8]) -> Result<Option<Object>, Fault> {
        if self
            .stat(name)
            .await?
            .is_none_or(|object| object.size != file.stamp.size)
        {
            return Ok(None);
        }
        let mut reader = self
            .chunks
            .read([&self.prefix, name].concat(), 0, None)
            .await?;
        let mut hasher = Xxh3::new();
        while let Some(bytes) = reader.next().await? {
            hasher.update(&bytes);
        }
        Ok((hasher.digest128() == file.digest).then(|| reader.object().clone()))
    }
}

impl Store for Objects {
    type Prepared = ();

    fn prepare(&self, files: &[&Content]) -> Vec<Result<(), Fault>> {
        vec![Ok(()); files.len()]
    }

    async fn put(
        &self,
        file: &Content,
        (): &(),
        name: &[u8],
        over: Option<Mark>,
    ) -> Result<Option<Mark>, Fault> {
        let Some(own) = over else {
            return self.write(file, name, None).await;
        };
        match self.stat(name).await?.filter(|object| mark(object) == own) {
            None => Ok(None),
            object => self.write(file, name, object).await,
        }
    }

    async fn is_taken(&self, name: &[u8]) -> Result<bool, Fault> {
        Ok(self.stat(name).await?.is_some())
    }

    async fn adopt(&self, file: &Content, name: &[u8]) -> Result<bool, Fault> {
        let replaceable = |object: &Object| {
            object
                .labels
                .get(SOURCE_LABEL)
                .is_some_and(|source| source == "kept")
        };
        match self.same(file, name).await {
            Ok(Some(object)) if replaceable(&object) => {
                Ok(self.write(file, name, Some(object)).await?.is_some())
            }
            Err(Fault {
                reason: Reason::ObjectNotFound | Reason::DataDamaged | Reason::Superseded,
                ..
            }) => Ok(false),
            other => other.map(|object| object.is_some()),
        }
    }

    fn seal(&self) -> Result<(), Fault> {
        Ok(())
    }
}

fn mark(object: &Object) -> Mark {
    xxh3_128(object.generation.as_bytes())
}

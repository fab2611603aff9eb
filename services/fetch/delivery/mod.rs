//! Puts downloaded files in their destination, a group at a time.
//!
//! A [`Receipt`] is made only here, and only once its file's bytes and name are on disk.

mod chunks;
mod directory;
#[cfg(any(fuzzing, test))]
pub mod fuzz;
mod ledger;
mod partial;
mod place;
mod probe;
mod room;
mod staging;

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, stream};
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use self::{chunks::Objects, directory::Directory, place::Store, staging::Staged};
pub use self::{
    ledger::{Ledger, Pass},
    partial::{Block, EDGE, Partial},
    probe::Probe,
    room::Room,
    staging::Staging,
};
use super::{
    name::{OWN_FOLDER, RemotePath},
    plan::{Plan, Target},
    stamp::Stamp,
};
use crate::{
    base::{Fault, IoContext, blocking, roots::FileRoot},
    client::Connection,
    proto::fetch::v1::Options,
    server::Context,
};

/// ChunkStore commits in groups too, so it wants many writes at once.
const AT_ONCE: usize = 64;

/// The whole of a file that had the same stamp before and after it was sent.
pub struct Content {
    pub path: RemotePath,
    pub stamp: Stamp,
    /// XXH3-128.
    pub digest: u128,
    pub body: Body,
}

pub enum Body {
    Memory(Bytes),
    /// Already synced.
    File(Arc<Staged>),
}

/// Proof that a file with this stamp and digest is in the destination, and on disk.
#[derive(Clone, Copy, Debug)]
pub struct Receipt {
    stamp: Stamp,
    digest: u128,
}

impl Receipt {
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    pub fn covers(&self, content: &Content) -> bool {
        (self.stamp, self.digest) == (content.stamp, content.digest)
    }
}

pub struct Delivered {
    pub receipt: Receipt,
    pub placed: place::Placed,
}

pub struct Destination {
    plan: Arc<Plan>,
    store: Backend,
    pub staging: Arc<Staging>,
    /// Only a job that leaves its source needs to remember what it has fetched.
    pub ledger: Option<Arc<Ledger>>,
}

enum Backend {
    Directory(cap_std::fs::Dir),
    Chunks(Objects),
}

impl Destination {
    /// Takes the lock that keeps a second job with this source and shard out.
    pub async fn open(
        plan: Arc<Plan>,
        context: &Context,
        chunks: &Connection,
    ) -> Result<Self, Fault> {
        let objects = Objects::open(&plan, chunks).await?;
        let context = context.clone();
        blocking(move || {
            let (root, base, folder) = own_folder(&plan, &context);
            let dir = root.create_dir(base)?;
            let staging = Arc::new(Staging::open(&dir, Path::new(&folder), base)?);
            let ledger = (!plan.removes()).then(|| {
                Ledger::open(
                    staging.own_dir()?,
                    staging.shown(),
                    scope(&plan),
                    plan.options.watch.then_some(plan.settle),
                )
            });
            Ok(Self {
                store: objects.map_or(Backend::Directory(dir), Backend::Chunks),
                ledger: ledger.transpose()?.map(Arc::new),
                staging,
                plan,
            })
        })
        .await
    }

    /// Puts a probe in a directory destination. Blocks.
    pub fn probe(&self) -> Result<Option<Probe>, Fault> {
        match &self.store {
            Backend::Directory(dir) => Probe::place(dir, self.staging.shown()).map(Some),
            Backend::Chunks(_) => Ok(None),
        }
    }

    /// Refuses now what would fail a job later, and creates nothing.
    pub async fn check(plan: &Plan, context: &Context, chunks: &Connection) -> Result<(), Fault> {
        let Target::Directory(path) = plan.target.clone() else {
            return Objects::open(plan, chunks).await.map(drop);
        };
        let files = context.files.clone();
        match blocking(move || files.open_dir(&path)).await {
            Err(fault) if fault.reason != crate::base::Reason::FileNotFound => Err(fault),
            _ => Ok(()),
        }
    }

    /// The ledger that a real run would consult, for a dry run. Blocks, and creates nothing.
    pub fn peek_ledger(plan: &Plan, context: &Context) -> Result<Option<Ledger>, Fault> {
        let (root, base, folder) = own_folder(plan, context);
        let wanted = !plan.removes() && !plan.options.fresh;
        match root.open_dir(&base.join(&folder)) {
            Ok(dir) if wanted => Ledger::peek(dir, &base.join(folder)),
            _ => Ok(None),
        }
    }

    /// Gives each file a result, in order. Blocks, so it needs a thread of its own.
    pub fn deliver(
        &self,
        files: &[&Content],
        halt: &CancellationToken,
    ) -> Vec<Result<Delivered, Fault>> {
        let delivered =
            tokio::runtime::Handle::current().block_on(halt.run_until_cancelled(async {
                match &self.store {
                    Backend::Directory(dir) => {
                        let directory = Directory::new(dir, &self.staging, !self.plan.removes());
                        self.deliver_to(&directory, files).await
                    }
                    Backend::Chunks(objects) => self.deliver_to(objects, files).await,
                }
            }));
        delivered.unwrap_or_else(|| files.iter().map(|_| Err(Fault::shutting_down())).collect())
    }

    async fn deliver_to(
        &self,
        store: &impl Store,
        files: &[&Content],
    ) -> Vec<Result<Delivered, Fault>> {
        let place = async |(file, prepared): (&&Content, Result<_, Fault>)| {
            let name = file.path.local(self.plan.encoding);
            let own = self
                .ledger
                .as_ref()
                .map(|ledger| ledger.own_copy(&file.path));
            place::place(store, file, &prepared?, &name, own.transpose()?.flatten()).await
        };
        let prepared = store.prepare(files);
        let placed = stream::iter(files.iter().zip(prepared))
            .map(place)
            .buffered(AT_ONCE);
        let placed: Vec<_> = placed.collect().await;
        let sealed = store.seal();
        let receipt = |(file, placed): (&&Content, Result<_, Fault>)| {
            let placed = placed?;
            sealed.clone()?;
            let receipt = Receipt {
                stamp: file.stamp,
                digest: file.digest,
            };
            Ok(Delivered { receipt, placed })
        };
        files.iter().zip(placed).map(receipt).collect()
    }

    /// Notes delivered files in the ledger, if there is one. Blocks.
    pub fn remember<'a>(
        &self,
        files: impl IntoIterator<Item = (&'a RemotePath, &'a Delivered)>,
    ) -> Result<(), Fault> {
        let Some(ledger) = &self.ledger else {
            return Ok(());
        };
        files
            .into_iter()
            .try_for_each(|(path, file)| ledger.record(path, file.receipt.stamp, file.placed.own))
            .doing(|| format!("write the ledger in {}", self.staging.shown().display()))
    }
}

/// Stands for the options that decide which files a pass sees.
fn scope(plan: &Plan) -> u16 {
    let Options {
        include,
        exclude,
        recursive,
        list_command,
        encoding,
        ..
    } = &plan.options;
    xxh3_64(format!("{include:?}{exclude:?}{recursive}{list_command}{encoding}").as_bytes()) as u16
}

/// Where a job keeps its lock, ledger and staging: a root, a directory in it, and a folder in that.
fn own_folder<'a>(plan: &'a Plan, context: &'a Context) -> (&'a FileRoot, &'a Path, String) {
    let (remote, shard) = (
        &plan.remote,
        plan.options.shard.filter(|shard| shard.count > 1),
    );
    let mut path = remote.path();
    path.pop_if(|last| *last == b'/');
    let port = remote
        .url
        .port()
        .map(|port| port.to_string())
        .unwrap_or_default();
    let user = remote.user().unwrap_or_default();
    let mut identity = vec![
        remote.host().as_bytes(),
        port.as_bytes(),
        user.as_bytes(),
        &path,
    ];
    let (root, base, parent) = match &plan.target {
        Target::Directory(path) => (&context.files, path.as_path(), OWN_FOLDER),
        Target::Chunks {
            table,
            family,
            prefix,
        } => {
            identity.extend([
                plan.chunk_store.as_bytes(),
                table.as_bytes(),
                family.as_bytes(),
                prefix,
            ]);
            (
                &FileRoot::Anywhere,
                context.data_dir.as_path(),
                "fetch/sources",
            )
        }
    };
    let source = xxh3_64(&identity.join(&0));
    let shard = shard.map(|shard| format!("-{}of{}", shard.index, shard.count));
    (
        root,
        base,
        format!("{parent}/{source:016x}{}", shard.unwrap_or_default()),
    )
}

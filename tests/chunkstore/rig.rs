//! The service in this process, on any back end, and a Write call that a test drives by hand.

use std::{
    collections::HashSet,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use clap::{Args, FromArgMatches};
use haulyard::{
    base::Fault,
    chunkstore::{
        Retention, Service,
        backend::{Backend, Id},
    },
    client::{Connection, chunkstore::Chunks},
    proto::chunkstore::v1::{
        chunk_store_service_server::ChunkStoreServiceServer, write_request::Step, *,
    },
    server::{Context, Shared},
};
use tempfile::TempDir;
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_stream::wrappers::ReceiverStream;

use super::faulty::Faulty;
use crate::support::PATIENCE;

/// A kind of store for the conformance suite to run on.
#[derive(Clone, Copy)]
pub struct Kind {
    /// Opens the store that belongs to a scratch directory, or makes it.
    pub open: fn(&Path) -> Arc<dyn Backend>,
    /// Whether to treat it as a distant database that other servers share.
    pub distant: bool,
}

pub struct Rig {
    pub chunks: Chunks,
    pub connection: Connection,
    pub service: Service,
    pub backend: Arc<Faulty>,
    context: Context,
    kind: Kind,
    pub directory: TempDir,
}

impl Rig {
    pub fn new(kind: Kind) -> Self {
        Self::open(kind, tempfile::tempdir().unwrap(), Default::default())
    }

    fn open(kind: Kind, directory: TempDir, parts: HashSet<Id>) -> Self {
        let backend = Arc::new(Faulty::new((kind.open)(directory.path()), kind.distant));
        backend.parts.lock().extend(parts);
        let (service, context) = serve(backend.clone(), kind.distant, Duration::from_secs(3600));
        let connection = connect(&service);
        Self {
            chunks: Chunks::new(connection.clone()).patience(Duration::ZERO),
            connection,
            service,
            backend,
            context,
            kind,
            directory,
        }
    }

    pub async fn close(self) -> TempDir {
        self.context.stop().await;
        self.directory
    }

    pub async fn reopen(self) -> Self {
        self.context.stop().await;
        let (kind, parts) = (self.kind, self.backend.parts.lock().clone());
        Self::open(kind, self.close().await, parts)
    }

    /// Another server on the same back end.
    pub fn neighbour(&self, upload_expiry: Duration) -> (Service, Connection) {
        let (service, _) = serve(self.backend.clone(), true, upload_expiry);
        let connection = connect(&service);
        (service, connection)
    }

    pub fn parts(&self) -> usize {
        self.backend.parts.lock().len()
    }

    /// Collects until the back end holds this many parts.
    pub async fn collect_to(&self, parts: usize) {
        until("collection", async || {
            self.service.collect().await.unwrap();
            self.parts() == parts
        })
        .await;
    }
}

fn serve(backend: Arc<Faulty>, shared: bool, upload_expiry: Duration) -> (Service, Context) {
    let matches = Shared::augment_args(clap::Command::new("test")).get_matches_from(["test"]);
    let context = Context::for_command(&Shared::from_arg_matches(&matches).unwrap()).unwrap();
    let retention = Retention {
        upload_expiry,
        retire_after: shared.then_some(Duration::ZERO),
    };
    (Service::on(backend, retention, &context), context)
}

fn connect(service: &Service) -> Connection {
    let server = ChunkStoreServiceServer::new(service.clone());
    Connection::in_process(server.max_decoding_message_size(16 << 20))
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

pub struct Call {
    steps: mpsc::Sender<WriteRequest>,
    reply: JoinHandle<Result<Object, Fault>>,
}

impl Call {
    pub async fn open(
        connection: &Connection,
        key: &str,
        upload_id: &str,
        options: WriteOptions,
        resume: Option<Position>,
    ) -> Self {
        let (steps, requests) = mpsc::channel(1);
        let mut client = connection.chunkstore();
        let reply = tokio::spawn(async move {
            let reply = client.write(ReceiverStream::new(requests)).await?;
            Ok(reply.into_inner().object.unwrap())
        });
        let call = Self { steps, reply };
        let header = WriteHeader {
            key: key.into(),
            upload_id: upload_id.into(),
            options: Some(options),
            resume,
            ..WriteHeader::default()
        };
        call.send(Step::Header(header)).await;
        call
    }

    /// If the call has ended, its reply says why.
    pub async fn send(&self, step: Step) {
        let _ = self.steps.send(WriteRequest { step: Some(step) }).await;
    }

    pub async fn data(&self, data: Bytes) {
        self.send(Step::Data(data)).await;
    }

    /// Flushes, and waits until the upload is durable up to `offset`.
    pub async fn flush_to(&self, chunks: &Chunks, key: &str, id: &str, offset: usize) -> Position {
        self.send(Step::Flush(Flush {})).await;
        let durable = async || chunks.query_write(key, id).await.unwrap()?.durable;
        let reached = async || durable().await.is_some_and(|at| at.offset == offset as u64);
        until("the flush", reached).await;
        durable().await.unwrap()
    }

    pub async fn finish(self) -> Result<Object, Fault> {
        self.send(Step::Finish(Finish::default())).await;
        self.end().await
    }

    /// Ends the stream where it stands.
    pub async fn end(self) -> Result<Object, Fault> {
        drop(self.steps);
        self.reply.await.unwrap()
    }
}

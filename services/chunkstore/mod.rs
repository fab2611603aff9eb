//! ChunkStore keeps byte streams as numbered chunks under (table, family, key).
//!
//! A write that is acknowledged is on disk, and readers see the old object or the new one, whole.
//! All of that logic sits above [`backend::Backend`], which [`embedded`] and [`shared`] implement.

pub mod backend;
mod cells;
mod collect;
mod config;
pub mod embedded;
mod error;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
mod grpc;
mod key;
mod manifest;
mod metrics;
mod options;
mod read;
pub mod shared;
mod store;
mod stored;
mod upload;
mod verify;

use std::{sync::Arc, time::Duration};

pub use config::Config;
pub use options::LARGEST_CHUNK;
pub use store::Retention;

use self::{backend::Backend, config::Place, embedded::Embedded, store::Store};
use crate::{
    base::{Fault, Secret, blocking},
    server::{Context, HEARTBEAT},
};

/// How long a process that is stopping goes on collecting in a shared store, whose backlog is not
/// its own.
const PARTING: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Service {
    store: Arc<Store>,
    context: Context,
}

impl Service {
    pub async fn start(config: &Config, context: &Context) -> Result<Self, Fault> {
        let (backend, retire_after): (Arc<dyn Backend>, _) = match config
            .place(&context.data_dir)?
        {
            Place::Directory(directory) => (
                Arc::new(blocking(move || Embedded::open(&directory)).await?),
                None,
            ),
            Place::Shared(url) => {
                let password = std::env::var("HAULYARD_STORE_PASSWORD").ok();
                let backend = shared::open(url, password.and_then(Secret::new), &context.dialer);
                (backend.await?, Some(config.retire_after))
            }
        };
        let retention = Retention {
            upload_expiry: config.upload_expiry,
            retire_after,
        };
        Ok(Self::on(backend, retention, context))
    }

    /// Starts the service on a back end that is already open.
    pub fn on(backend: Arc<dyn Backend>, retention: Retention, context: &Context) -> Self {
        let service = Self {
            store: Arc::new(Store::new(backend, retention)),
            context: context.clone(),
        };
        service.store.metrics.register(context);
        context.tasks.spawn(service.clone().tend());
        service
    }

    /// Looks for space to take back now, instead of at the next of the regular sweeps.
    pub async fn collect(&self) -> Result<(), Fault> {
        self.store.sweep().await
    }

    async fn tend(self) {
        let Self { store, context } = self;
        let follow_backend = context.shutdown.run_until_cancelled(async {
            loop {
                tokio::time::sleep(HEARTBEAT).await;
                context.health.set(store.backend.probe().await.is_ok());
            }
        });
        let collect = async {
            let out_of_time = async {
                context.shutdown.cancelled().await;
                tokio::time::sleep(PARTING).await;
            };
            tokio::select! {
                () = store.collect_until(context.shutdown.clone()) => {}
                () = out_of_time, if store.retention.retire_after.is_some() => {}
            }
        };
        tokio::join!(follow_backend, collect);
    }
}

//! ChunkStore keeps byte streams as numbered chunks under (table, family, key).
//!
//! A write that is acknowledged is on disk, and readers see the old object or the new one, whole.
//! All of that logic sits above [`backend::Backend`], of which [`embedded`] is one.

pub mod backend;
mod cells;
mod collect;
mod config;
pub mod embedded;
mod error;
mod grpc;
mod key;
mod manifest;
mod metrics;
mod options;
mod read;
mod store;
mod upload;
mod verify;

use std::sync::Arc;

pub use config::Config;
pub use store::Retention;

use self::{backend::Backend, embedded::Embedded, store::Store};
use crate::{
    base::{Fault, blocking},
    server::{Context, HEARTBEAT},
};

#[derive(Clone)]
pub struct Service {
    store: Arc<Store>,
    context: Context,
}

impl Service {
    pub async fn start(config: &Config, context: &Context) -> Result<Self, Fault> {
        let directory = config.directory(&context.data_dir)?;
        let backend = blocking(move || Embedded::open(&directory)).await?;
        let retention = Retention {
            upload_expiry: config.upload_expiry,
            retire_after: None,
        };
        Ok(Self::on(Arc::new(backend), retention, context))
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
        tokio::join!(
            follow_backend,
            store.collect_until(context.shutdown.clone())
        );
    }
}

//! IpLocate: turns IP addresses into a country, province, city and IDC.
//!
//! `source` fetches a file, `load` makes a [`Table`] of it, and `serving` holds the one that
//! answers. Every look-up, from any interface, goes through `address` and `index`.

mod address;
mod config;
mod dictionary;
pub mod enrich;
mod error;
#[cfg(any(fuzzing, test))]
pub(crate) mod fuzz;
mod grpc;
mod index;
mod load;
mod lookup;
mod metrics;
mod serving;
mod snapshot;
mod source;
mod table;
mod text;

use std::sync::Arc;

pub use config::Config;
use metrics::Metrics;
use serving::Serving;
pub use table::Table;
use tokio_util::sync::CancellationToken;

use crate::{
    base::{Fault, dial::Dialer},
    server::{Context, Role},
};

#[derive(Clone)]
pub struct Service {
    serving: Arc<Serving>,
    metrics: Metrics,
    dialer: Dialer,
    shutdown: CancellationToken,
}

impl Service {
    pub async fn start(config: &Config, context: &Context) -> Result<Self, Fault> {
        let (config, metrics) = (
            &config.with_dialer(&context.dialer),
            Metrics::register(context),
        );
        let serving = Arc::new(Serving::start(config, metrics.clone()).await?);
        let shutdown = context.shutdown.clone();
        if context.role == Role::Server {
            // The built-in table is left, because most servers that hold it are never asked.
            if !config.ip_table.is_empty() {
                serving.indexed(true).await;
            }
            let (serving, shutdown) = (serving.clone(), shutdown.clone());
            let watch = async move { serving.watch().await };
            context
                .tasks
                .spawn(shutdown.run_until_cancelled_owned(watch));
        }
        Ok(Self {
            serving,
            metrics,
            dialer: context.dialer.clone(),
            shutdown,
        })
    }

    /// Loads the table that `config` describes. If that fails, the old one goes on serving.
    pub async fn reload(&self, config: &Config) {
        let config = config.with_dialer(&self.dialer);
        let reload = self.serving.reload(Some(&config), false);
        // A failure has been logged, and is kept for `GetTable`.
        self.shutdown.run_until_cancelled(reload).await;
    }
}

//! ChunkStore.

use crate::{base::Fault, server::Context};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Config {}

#[derive(Clone)]
pub struct Service;

impl Service {
    pub async fn start(_config: &Config, _context: &Context) -> Result<Self, Fault> {
        Ok(Self)
    }
}

impl crate::proto::chunkstore::v1::chunk_store_service_server::ChunkStoreService for Service {}

//! IpLocate.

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
    pub async fn reload(&self, _config: &Config) {}
}

impl crate::proto::iplocate::v1::ip_locate_service_server::IpLocateService for Service {}

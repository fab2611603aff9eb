//! `grpc.health.v1.Health`. A service is SERVING once it has started, while its back end is well,
//! and until the drain begins. The empty name stands for all of them together.

use std::collections::BTreeMap;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};
use tonic_health::pb::{
    HealthCheckRequest, HealthCheckResponse, health_check_response::ServingStatus, health_server,
};

use super::{HEARTBEAT, Replies};
use crate::base::Fault;

/// SERVING for as long as the process answers. For probes whose failure means a restart.
pub const LIVENESS: &str = "liveness";

#[derive(Debug, Default)]
struct Board {
    services: BTreeMap<&'static str, Standing>,
    draining: bool,
}

#[derive(Debug, Default)]
struct Standing {
    started: bool,
    unwell: bool,
}

impl Board {
    fn status(&self, name: &str) -> ServingStatus {
        let ready = |standing: &Standing| standing.started && !standing.unwell && !self.draining;
        let serving = match name {
            LIVENESS => Some(true),
            "" => Some(self.services.values().all(ready)),
            _ => self.services.get(name).map(ready),
        };
        match serving {
            Some(true) => ServingStatus::Serving,
            Some(false) => ServingStatus::NotServing,
            None => ServingStatus::ServiceUnknown,
        }
    }
}

/// One service's say in the server's health.
#[derive(Clone, Debug, Default)]
pub struct Health {
    board: watch::Sender<Board>,
    service: &'static str,
}

impl Health {
    /// Says whether the service's back end is well. It is taken to be until told otherwise.
    pub fn set(&self, well: bool) {
        self.update(|standing| standing.unwell = !well);
    }

    pub(crate) fn started(&self) {
        self.update(|standing| standing.started = true);
    }

    pub(super) fn for_service(&self, service: &'static str) -> Self {
        let health = Self {
            board: self.board.clone(),
            service,
        };
        health.update(|_| {});
        health
    }

    pub(super) fn begin_drain(&self) {
        self.board.send_modify(|board| board.draining = true);
    }

    fn update(&self, change: impl FnOnce(&mut Standing)) {
        self.board
            .send_modify(|board| change(board.services.entry(self.service).or_default()));
    }
}

pub(super) struct HealthService {
    pub health: Health,
    pub shutdown: CancellationToken,
}

#[tonic::async_trait]
impl health_server::Health for HealthService {
    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        match self
            .health
            .board
            .borrow()
            .status(&request.get_ref().service)
        {
            // The health protocol fixes this code.
            ServingStatus::ServiceUnknown => {
                Err(Status::not_found("this server does not run that service"))
            }
            status => Ok(Response::new(reply(status))),
        }
    }

    type WatchStream = Replies<HealthCheckResponse>;

    async fn watch(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let name = request.into_inner().service;
        let (mut board, shutdown) = (self.health.board.subscribe(), self.shutdown.clone());
        Ok(Response::new(Box::pin(async_stream::stream! {
            loop {
                // Read first, so that NOT_SERVING always comes before the end.
                let stopping = shutdown.is_cancelled();
                let status = board.borrow_and_update().status(&name);
                yield Ok(reply(status));
                if stopping {
                    yield Err(Fault::shutting_down().into());
                    break;
                }
                let changed = async { drop(board.wait_for(|board| board.status(&name) != status).await) };
                shutdown.run_until_cancelled(tokio::time::timeout(HEARTBEAT, changed)).await;
            }
        })))
    }
}

fn reply(status: ServingStatus) -> HealthCheckResponse {
    HealthCheckResponse {
        status: status.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::{ServingStatus::*, *};

    #[test]
    fn readiness_follows_start_back_end_and_drain_while_liveness_holds() {
        let server = Health::default();
        let (a, b) = (server.for_service("a"), server.for_service("b"));
        let statuses = || ["a", "b", "", LIVENESS].map(|name| server.board.borrow().status(name));
        assert_eq!(statuses(), [NotServing, NotServing, NotServing, Serving]);
        a.started();
        assert_eq!(statuses(), [Serving, NotServing, NotServing, Serving]);
        b.started();
        assert_eq!(statuses(), [Serving; 4]);
        a.set(false);
        assert_eq!(statuses(), [NotServing, Serving, NotServing, Serving]);
        a.set(true);
        assert_eq!(statuses(), [Serving; 4]);
        server.begin_drain();
        assert_eq!(statuses(), [NotServing, NotServing, NotServing, Serving]);
    }
}

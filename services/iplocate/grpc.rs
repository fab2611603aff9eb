//! IpLocate's gRPC methods: each converts, and calls the logic.

use async_stream::try_stream;
use bytes::Bytes;
use tokio::time::timeout;
use tonic::{Request, Response, Status, Streaming};

use super::{Service, lookup, snapshot};
use crate::{
    base::{Fault, Reason, blocking},
    client::iplocate::Addresses,
    proto::iplocate::v1::{
        BatchLocateRequest, BatchLocateResponse, ExportRequest, ExportResponse, GetTableRequest,
        GetTableResponse, LocatePackedRequest, LocatePackedResponse, LocateRequest, LocateResponse,
        ReloadRequest, ReloadResponse, ip_locate_service_server::IpLocateService,
        locate_packed_response::Reply,
    },
    server::{HEARTBEAT, Replies},
};

const EXPORT_PIECE: usize = 512 << 10;
const LONGEST_DESCRIPTION: usize = 4096;

#[tonic::async_trait]
impl IpLocateService for Service {
    type LocatePackedStream = Replies<LocatePackedResponse>;
    type ExportStream = Replies<ExportResponse>;

    async fn locate(
        &self,
        request: Request<LocateRequest>,
    ) -> Result<Response<LocateResponse>, Status> {
        let mut batch = self.answer(vec![request.into_inner().ip]).await?;
        Ok(Response::new(batch.results.remove(0)))
    }

    async fn batch_locate(
        &self,
        request: Request<BatchLocateRequest>,
    ) -> Result<Response<BatchLocateResponse>, Status> {
        Ok(Response::new(self.answer(request.into_inner().ips).await?))
    }

    async fn locate_packed(
        &self,
        request: Request<Streaming<LocatePackedRequest>>,
    ) -> Result<Response<Self::LocatePackedStream>, Status> {
        let (service, mut requests) = (self.clone(), request.into_inner());
        let reply = |reply| LocatePackedResponse { reply: Some(reply) };
        Ok(Response::new(Box::pin(try_stream! {
            let mut known_version = None;
            loop {
                let next = timeout(HEARTBEAT, requests.message());
                let next = service.shutdown.run_until_cancelled(next).await;
                let Ok(next) = next.ok_or_else(Fault::shutting_down)? else {
                    yield LocatePackedResponse::default();
                    continue;
                };
                let Some(request) = next? else { break };
                let addresses = request.addresses.unwrap_or(Addresses::Ipv4(Bytes::new()));
                let (table, ids) = service.answer_packed(addresses).await?;
                let known = known_version.get_or_insert(request.known_version);
                if *known != table.version() {
                    *known = table.version();
                    for part in lookup::dictionary(&table) {
                        yield reply(Reply::Dictionary(part));
                    }
                }
                yield reply(Reply::Ids(ids));
            }
            yield reply(Reply::Finished(true));
        })))
    }

    async fn get_table(
        &self,
        _: Request<GetTableRequest>,
    ) -> Result<Response<GetTableResponse>, Status> {
        let refusal = self.serving.refusal();
        Ok(Response::new(GetTableResponse {
            table: Some(self.serving.table().describe()),
            reload_error: refusal.map_or(String::new(), |fault| fault.message.clone()),
        }))
    }

    async fn export(
        &self,
        request: Request<ExportRequest>,
    ) -> Result<Response<Self::ExportStream>, Status> {
        let (table, mut description) = (self.serving.table(), request.into_inner().description);
        if description.len() > LONGEST_DESCRIPTION {
            let message = format!("a description can hold at most {LONGEST_DESCRIPTION} bytes");
            return Err(Fault::new(Reason::LimitExceeded, message).into());
        }
        if description.is_empty() {
            description = table.description();
        }
        let mut rest = Bytes::from(blocking(move || snapshot::write(&table, &description)).await);
        Ok(Response::new(Box::pin(try_stream! {
            while !rest.is_empty() {
                let data = rest.split_to(rest.len().min(EXPORT_PIECE));
                yield ExportResponse { data, finished: rest.is_empty() };
            }
        })))
    }

    async fn reload(
        &self,
        request: Request<ReloadRequest>,
    ) -> Result<Response<ReloadResponse>, Status> {
        let reload = self.serving.reload(None, request.into_inner().force);
        let table = self.shutdown.run_until_cancelled(reload).await;
        Ok(Response::new(ReloadResponse {
            table: Some(table.ok_or_else(Fault::shutting_down)??.describe()),
        }))
    }
}

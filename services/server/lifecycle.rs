//! A server's life: bind, serve, and drain by a deadline.

use std::{future::pending, sync::Arc};

use tokio::{
    net::TcpListener,
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;
use tonic_health::pb::health_server::{self, HealthServer};

use super::{
    Config, Context, Role, Router, Shared,
    credentials::Credentials,
    front::Front,
    health::HealthService,
    listen::{self, Listener},
    reflection,
    traces::Traces,
};
use crate::base::{
    Fault, IoContext, Reason,
    channel::{CONNECTION_WINDOW, FRAME_SIZE, STREAM_WINDOW},
    dial::Dialer,
    hosts::AllowedHost,
    roots::FileRoot,
};

/// Streams that a client may have reset, unseen by us, before it is cut off.
const RESET_LIMIT: usize = 1024;

pub struct Server {
    config: Config,
    context: Context,
    credentials: Arc<Credentials>,
    traces: Traces,
    listeners: Vec<Listener>,
    metrics_listener: Option<TcpListener>,
}

impl Server {
    /// Checks the settings and takes the addresses. Connections wait until [`Server::serve`].
    pub async fn bind(config: &Config, shared: &Shared) -> Result<Self, Fault> {
        let credentials = Arc::new(Credentials::load(config, shared)?);
        let mut local_only = !config.mesh_auth;
        let mut listeners = Vec::new();
        for address in &config.listen {
            let admit = |ip: std::net::IpAddr| {
                let loopback = ip.to_canonical().is_loopback();
                local_only &= loopback;
                if loopback || config.mesh_auth || credentials.are_required() {
                    return Ok(());
                }
                Err(Fault::bad_request(format!(
                    "anyone who can reach {address} could use this server; give --token-file or --client-ca, or --mesh-auth if a sidecar authenticates callers"
                )))
            };
            listeners.push(Listener::bind(address, admit).await?);
        }
        let metrics_listener = match config.metrics_listen {
            Some(address) => Some(
                TcpListener::bind(address)
                    .await
                    .doing(|| format!("serve metrics on {address}"))?,
            ),
            None => None,
        };

        let allowed = match config.allow_host.is_empty() && local_only {
            true => vec![AllowedHost::Any],
            false => config.allow_host.clone(),
        };
        let plain = Context::for_command(shared)?;
        let files = config
            .files
            .clone()
            .unwrap_or_else(|| plain.data_dir.join("files"));
        if files.is_file() {
            let message = format!(
                "--files takes a directory, and {} is a file",
                files.display()
            );
            return Err(Fault::bad_request(message));
        }
        // A mistyped file would otherwise show only in the first job that needs TLS.
        if shared.ca_file.is_some() {
            plain.dialer.tls()?;
        }
        let context = Context {
            role: Role::Server,
            files: FileRoot::Under(
                std::path::absolute(files).doing(|| "find the --files directory")?,
            ),
            dialer: Dialer::restricted(allowed, shared.ca_file.clone()),
            job_slots: Arc::new(Semaphore::new(config.max_jobs as usize)),
            ..plain
        };
        Ok(Self {
            config: config.clone(),
            traces: Traces::new(config, &context.dialer)?,
            context,
            credentials,
            listeners,
            metrics_listener,
        })
    }

    pub fn context(&self) -> &Context {
        &self.context
    }

    /// Where it listens, with the port that the system chose for port 0.
    pub fn addresses(&self) -> Vec<String> {
        self.listeners.iter().flat_map(Listener::address).collect()
    }

    /// Serves `services`, health and reflection until `stop`, and then drains: health turns to
    /// NOT_SERVING, clients get GOAWAY, endless streams end, and calls and jobs have until the deadline.
    pub async fn serve(self, services: &Router, stop: &CancellationToken) -> Result<(), Fault> {
        let metrics_address = self
            .metrics_listener
            .iter()
            .flat_map(TcpListener::local_addr)
            .next();
        tracing::info!(
            address = self.addresses().join(","),
            metrics = metrics_address.map(tracing::field::display),
            tls = self.credentials.tls().is_some(),
            "listening"
        );
        let Self {
            config,
            context,
            credentials,
            traces,
            listeners,
            metrics_listener,
        } = self;

        let router = with_health_and_reflection(services, &context);
        let front = Arc::new(Front::new(
            router,
            &config,
            credentials.clone(),
            traces.clone(),
            &context.metrics,
        ));
        let serving = transport(&config).serve_with_incoming_shutdown(
            tower::service_fn(move |request| front.handle(request)),
            listen::connections(listeners, &config, credentials.clone(), &context.metrics),
            context.shutdown.cancelled(),
        );
        let drained = async {
            let served = serving.await;
            context.stop().await;
            served.map_err(|error| {
                Fault::new(Reason::Internal, format!("the server failed: {error}"))
            })
        };
        let deadline = async {
            stop.cancelled().await;
            tracing::info!("draining");
            let deadline = Instant::now() + config.drain_timeout;
            context.health.begin_drain();
            let _ = timeout_at(deadline, sleep(config.drain_delay)).await;
            context.shutdown.cancel();
            tokio::time::sleep_until(deadline).await;
            tracing::warn!("calls or jobs were still under way at --drain-timeout");
            Ok(())
        };
        let metrics_page = async {
            match metrics_listener {
                Some(listener) => context.metrics.serve(listener).await,
                None => pending().await,
            }
        };
        let result = tokio::select! {
            result = drained => result,
            result = deadline => result,
            never = metrics_page => match never {},
            never = credentials.renew() => match never {},
        };
        traces.flush().await;
        tracing::info!("stopped");
        result
    }
}

/// The HTTP/2 settings.
pub fn transport(config: &Config) -> tonic::transport::Server {
    tonic::transport::Server::builder()
        .max_frame_size(FRAME_SIZE)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_concurrent_streams(config.max_streams)
        .http2_max_pending_accept_reset_streams(Some(RESET_LIMIT))
        .http2_max_local_error_reset_streams(Some(RESET_LIMIT))
        .http2_keepalive_interval(Some(config.keepalive))
        .http2_keepalive_timeout(Some(config.keepalive))
        // With a grace period too, tonic would skip the GOAWAY and cut calls off.
        .max_connection_age(config.max_connection_age)
}

fn with_health_and_reflection(services: &Router, context: &Context) -> Router {
    let router = services.with([
        health_server::SERVICE_NAME,
        reflection::V1,
        reflection::V1_ALPHA,
    ]);
    let health = HealthService {
        health: context.health.clone(),
        shutdown: context.shutdown.clone(),
    };
    router.mount(HealthServer::new(health));
    reflection::mount(&router);
    router
}

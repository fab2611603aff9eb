//! The one place that builds the chosen services and mounts them.

use crate::{
    base::{
        Fault,
        channel::{Address, LARGEST_MESSAGE},
    },
    chunkstore,
    client::{Connection, Credentials},
    fetch, iplocate, kvsweep,
    proto::{
        chunkstore::v1::chunk_store_service_server::{
            self as chunkstore_grpc, ChunkStoreServiceServer,
        },
        fetch::v1::fetch_service_server::{self as fetch_grpc, FetchServiceServer},
        iplocate::v1::ip_locate_service_server::{self as iplocate_grpc, IpLocateServiceServer},
        kvsweep::v1::kv_sweep_service_server::{self as kvsweep_grpc, KvSweepServiceServer},
    },
    server::{Context, Router},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Name {
    Fetch,
    Chunkstore,
    Kvsweep,
    Iplocate,
}

impl Name {
    /// As in `haulyard.fetch.v1.FetchService`.
    pub fn in_grpc(self) -> &'static str {
        match self {
            Self::Fetch => fetch_grpc::SERVICE_NAME,
            Self::Chunkstore => chunkstore_grpc::SERVICE_NAME,
            Self::Kvsweep => kvsweep_grpc::SERVICE_NAME,
            Self::Iplocate => iplocate_grpc::SERVICE_NAME,
        }
    }
}

/// Which services to run, each with its settings.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub fetch: Option<fetch::Config>,
    pub chunkstore: Option<chunkstore::Config>,
    pub kvsweep: Option<kvsweep::Config>,
    pub iplocate: Option<iplocate::Config>,
    /// The ChunkStore that Fetch delivers to, if not the one in this process.
    pub chunk_server: Option<(Address, Credentials)>,
}

impl Selection {
    /// Tells the store that Fetch delivers to from any other, whatever the login to it.
    fn chunk_store(&self) -> String {
        if let Some((address, _)) = &self.chunk_server {
            return address.to_string();
        }
        let store = self
            .chunkstore
            .as_ref()
            .and_then(|config| config.store.as_ref());
        let store = store.map_or("", |store| store.expose());
        match store.split_once("://") {
            Some((scheme, rest)) => {
                format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or(rest))
            }
            None => std::path::absolute(store)
                .unwrap_or_default()
                .display()
                .to_string(),
        }
    }

    fn names(&self) -> impl Iterator<Item = Name> {
        let chosen = [
            self.fetch.as_ref().map(|_| Name::Fetch),
            self.chunkstore.as_ref().map(|_| Name::Chunkstore),
            self.kvsweep.as_ref().map(|_| Name::Kvsweep),
            self.iplocate.as_ref().map(|_| Name::Iplocate),
        ];
        chosen.into_iter().flatten()
    }
}

pub struct Suite {
    selection: Selection,
    context: Context,
    router: Router,
}

/// The services that take up changed settings.
pub struct Reloadable {
    fetch: Option<fetch::Service>,
    iplocate: Option<iplocate::Service>,
}

impl Suite {
    /// Gives each chosen service its place, NOT_SERVING. None starts yet.
    pub fn new(selection: Selection, context: &Context) -> Self {
        let router = Router::new(selection.names().map(Name::in_grpc));
        router
            .services()
            .for_each(|service| drop(context.for_service(service)));
        Self {
            selection,
            context: context.clone(),
            router,
        }
    }

    pub fn router(&self) -> &Router {
        &self.router
    }

    /// Calls the services with no network in between.
    pub fn connection(&self) -> Connection {
        Connection::in_process(self.router.clone())
    }

    /// Starts the services side by side. Each is served as soon as it has started.
    pub async fn start(&self) -> Result<Reloadable, Fault> {
        let Self {
            selection, router, ..
        } = self;
        if selection.names().any(|name| name != Name::Iplocate) {
            self.context.create_data_dir();
        }
        let chunks = match &selection.chunk_server {
            Some((address, credentials)) => Connection::open(address, credentials)?,
            None => Connection::in_process(router.only(Name::Chunkstore.in_grpc())),
        };
        let fetch = self.start_one(Name::Fetch, &selection.fetch, async |config, context| {
            let config = fetch::Config {
                chunk_store: selection.chunk_store(),
                ..config.clone()
            };
            let service = fetch::Service::start(&config, context, chunks).await?;
            router.mount(
                FetchServiceServer::new(service.clone()).max_decoding_message_size(LARGEST_MESSAGE),
            );
            Ok(service)
        });
        let chunkstore = self.start_one(
            Name::Chunkstore,
            &selection.chunkstore,
            async |config, context| {
                let service = chunkstore::Service::start(config, context).await?;
                router.mount(
                    ChunkStoreServiceServer::new(service)
                        .max_decoding_message_size(LARGEST_MESSAGE),
                );
                Ok(())
            },
        );
        let kvsweep = self.start_one(
            Name::Kvsweep,
            &selection.kvsweep,
            async |config, context| {
                let service = kvsweep::Service::start(config, context).await?;
                router.mount(
                    KvSweepServiceServer::new(service).max_decoding_message_size(LARGEST_MESSAGE),
                );
                Ok(())
            },
        );
        let iplocate = self.start_one(
            Name::Iplocate,
            &selection.iplocate,
            async |config, context| {
                let service = iplocate::Service::start(config, context).await?;
                router.mount(
                    IpLocateServiceServer::new(service.clone())
                        .max_decoding_message_size(LARGEST_MESSAGE),
                );
                Ok(service)
            },
        );
        // Fetch may resume a job that delivers to ChunkStore.
        let fetch = async {
            chunkstore.await?;
            fetch.await
        };
        let (fetch, _, iplocate) = tokio::try_join!(fetch, kvsweep, iplocate)?;
        Ok(Reloadable { fetch, iplocate })
    }

    async fn start_one<C, S>(
        &self,
        name: Name,
        config: &Option<C>,
        start: impl AsyncFnOnce(&C, &Context) -> Result<S, Fault>,
    ) -> Result<Option<S>, Fault> {
        let Some(config) = config else {
            return Ok(None);
        };
        let context = self.context.for_service(name.in_grpc());
        let service = start(config, &context).await?;
        context.health.started();
        Ok(Some(service))
    }
}

impl Reloadable {
    pub async fn reload(&self, selection: &Selection) {
        if let (Some(service), Some(config)) = (&self.iplocate, &selection.iplocate) {
            service.reload(config).await;
        }
        if let (Some(service), Some(config)) = (&self.fetch, &selection.fetch) {
            service.reload(config).await;
        }
    }
}

//! A session with a Cassandra cluster, and what its errors mean.

use std::{fmt::Display, sync::Arc, time::Duration};

use scylla::{
    client::{
        execution_profile::ExecutionProfile, session::Session, session_builder::SessionBuilder,
    },
    deserialize::row::DeserializeRow,
    errors::{DbError, ExecutionError, PrepareError, RequestAttemptError},
    policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy},
    response::query_result::QueryResult,
    serialize::row::SerializeRow,
    statement::{Consistency, SerialConsistency, Statement, prepared::PreparedStatement},
};

use crate::{
    base::{Fault, Reason, dial::Dialer},
    chunkstore::shared::location::{Location, bad_url},
};

const PATIENCE: Duration = Duration::from_secs(30);
/// Where Cassandra 4 and later, and then ScyllaDB, show their settings.
const SETTINGS: [&str; 2] = ["system_views.settings", "system.config"];

pub struct Cluster {
    pub session: Session,
    pub keyspace: String,
}

impl Cluster {
    pub async fn connect(location: &Location, dialer: &Dialer) -> Result<Self, Fault> {
        location.allow_options(&["tls", "durability", "datacenter", "layout"])?;
        let keyspace = location.space()?.to_owned();
        if keyspace.is_empty() {
            return Err(bad_url("needs a keyspace, as in cassandra://host/keyspace"));
        }
        let profile = ExecutionProfile::builder()
            .consistency(Consistency::Quorum)
            .serial_consistency(Some(SerialConsistency::Serial))
            .request_timeout(Some(PATIENCE));
        let hosts = location
            .hosts(9042)
            .into_iter()
            .map(|(host, port)| match host.contains(':') {
                true => format!("[{host}]:{port}"),
                false => format!("{host}:{port}"),
            });
        let hosts = Vec::from_iter(hosts);
        let mut builder = SessionBuilder::new()
            .known_nodes(&hosts)
            .keyspaces_to_fetch([&keyspace])
            .default_execution_profile_handle(profile.build().into_handle());
        if location.has("tls", "true")? {
            builder = builder.tls_context(Some(Arc::new(dialer.tls()?)));
        }
        if let Some(datacenter) = location.option("datacenter") {
            builder = builder.prefer_datacenter(datacenter);
        }
        if let Some(user) = location.remote.user() {
            let password = location.remote.password.as_ref();
            builder = builder.user(user, password.map_or("", |password| password.expose()));
        }
        let session = builder.build().await;
        let session =
            session.map_err(|error| not_connected(&hosts.join(","), &error.to_string()))?;
        if session
            .get_cluster_state()
            .get_keyspace(&keyspace)
            .is_none()
        {
            let message = format!(
                "Cassandra has no keyspace {keyspace}; make it with the replication that you want, as in \
                 CREATE KEYSPACE \"{keyspace}\" WITH replication = {{'class': 'NetworkTopologyStrategy', 'replication_factor': 3}}"
            );
            return Err(Fault::new(Reason::RemoteNotFound, message));
        }
        Ok(Self { session, keyspace })
    }

    /// Refuses a cluster on which a power cut could lose a write that it has acknowledged.
    pub async fn check_durability(&self) -> Result<(), Fault> {
        let refuse = |why: String| {
            let message = format!(
                "{why}, or add ?durability=replicas to the URL to rely on replicas instead"
            );
            Err(Fault::new(Reason::RemoteError, message))
        };
        let state = self.session.get_cluster_state();
        if state
            .get_keyspace(&self.keyspace)
            .is_some_and(|keyspace| !keyspace.durable_writes)
        {
            return refuse(format!(
                "the keyspace {} skips the commit log; set durable_writes",
                self.keyspace
            ));
        }
        for node in state
            .get_nodes_info()
            .iter()
            .filter(|node| node.is_connected())
        {
            let mut mode = None;
            for table in SETTINGS {
                let mut query = Statement::new(format!(
                    "SELECT value FROM {table} WHERE name = 'commitlog_sync'"
                ));
                let only =
                    SingleTargetLoadBalancingPolicy::new(NodeIdentifier::Node(node.clone()), None);
                query.set_load_balancing_policy(Some(only));
                query.set_consistency(Consistency::One);
                match self.session.query_unpaged(query, ()).await.map_err(fault) {
                    Ok(result) => mode = rows::<(String,)>(result)?.pop(),
                    Err(fault) if fault.is_transient() => return Err(fault),
                    Err(fault) if fault.reason == Reason::RemoteLoginRefused => {
                        return refuse(format!(
                            "this user may not see whether Cassandra syncs its writes; grant it SELECT on {table}"
                        ));
                    }
                    Err(_) => continue,
                }
                break;
            }
            let mode = mode
                .as_ref()
                .map_or("unknown", |(mode,)| mode.trim_matches('"'));
            if !matches!(mode, "batch" | "group") {
                return refuse(format!(
                    "Cassandra at {} may acknowledge writes before they are on disk (its commitlog_sync is {mode}); set that to batch or group",
                    node.address
                ));
            }
        }
        Ok(())
    }

    /// `$` in `cql` stands for the keyspace. Every statement of ours may safely be sent twice.
    pub async fn prepare(&self, cql: &str) -> Result<PreparedStatement, Fault> {
        let mut statement = Statement::new(self.qualify(cql));
        statement.set_is_idempotent(true);
        let prepared = self.session.prepare(statement).await;
        prepared.map_err(|error| fault(error.into()))
    }

    pub fn qualify(&self, cql: &str) -> String {
        cql.replace('$', &format!("\"{}\"", self.keyspace))
    }

    pub async fn run(
        &self,
        statement: &PreparedStatement,
        values: impl SerializeRow,
    ) -> Result<QueryResult, Fault> {
        self.session
            .execute_unpaged(statement, values)
            .await
            .map_err(fault)
    }
}

pub fn rows<R: for<'a> DeserializeRow<'a, 'a>>(result: QueryResult) -> Result<Vec<R>, Fault> {
    let result = result.into_rows_result().map_err(unexpected)?;
    let rows = result.rows::<R>().map_err(unexpected)?;
    rows.map(|row| row.map_err(unexpected)).collect()
}

fn unexpected(error: impl Display) -> Fault {
    let message = format!("a Cassandra table does not have the expected columns: {error}");
    Fault::new(Reason::RemoteError, message)
}

/// The driver's errors for a connection do not expose their causes, except in their text.
fn not_connected(hosts: &str, error: &str) -> Fault {
    let cause = error
        .rsplit_once("failed with: ")
        .map_or(error, |(_, cause)| cause);
    let (reason, remedy) = match cause.to_ascii_lowercase() {
        text if text.contains("authenticat") => (
            Reason::RemoteLoginRefused,
            "give the user in the URL, and the password there or in HAULYARD_STORE_PASSWORD",
        ),
        text if text.contains("certificate") => (
            Reason::RemoteTls,
            "each node's certificate must name its IP address, and --ca-file a private authority",
        ),
        _ => (
            Reason::RemoteUnreachable,
            "check the address, and whether it needs ?tls=true",
        ),
    };
    Fault::new(
        reason,
        format!("cannot connect to Cassandra at {hosts}: {cause}; {remedy}"),
    )
}

pub fn fault(error: ExecutionError) -> Fault {
    use RequestAttemptError::{BrokenConnectionError, UnableToAllocStreamId};
    let attempt = match &error {
        ExecutionError::LastAttemptError(attempt)
        | ExecutionError::PrepareError(PrepareError::AllAttemptsFailed {
            first_attempt: attempt,
        }) => attempt,
        ExecutionError::BadQuery(_) => return unexpected(error),
        _ => {
            return Fault::new(
                Reason::RemoteUnreachable,
                format!("cannot reach Cassandra: {error}"),
            );
        }
    };
    let reason = match attempt {
        RequestAttemptError::DbError(kind, said) => {
            let reason = match kind {
                DbError::AuthenticationError | DbError::Unauthorized => Reason::RemoteLoginRefused,
                DbError::Invalid if said.contains("disk usage exceeds") => Reason::DiskFull,
                DbError::Invalid
                | DbError::SyntaxError
                | DbError::ConfigError
                | DbError::ProtocolError => Reason::RemoteError,
                _ => Reason::RemoteUnreachable,
            };
            return Fault::new(reason, format!("Cassandra answered: {said}"));
        }
        BrokenConnectionError(_) | UnableToAllocStreamId => Reason::RemoteUnreachable,
        _ => Reason::RemoteError,
    };
    Fault::new(reason, format!("a request to Cassandra failed: {attempt}"))
}

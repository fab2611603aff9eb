//! The back ends that any number of servers can share, and the read-only layouts of older programs.
//!
//! [`record`] is what each keeps for a key, and [`runs`] moves chunks to and from all of them.

mod cassandra;
pub(super) mod hbase;
mod legacy;
mod location;
mod marks;
pub(super) mod record;
mod runs;
mod s3;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
pub use location::SCHEMES;

use self::{
    cassandra::{Cassandra, Hector},
    hbase::{HBase, James},
    legacy::Legacy,
    location::Location,
    s3::S3,
};
use super::backend::{Answer, Backend};
use crate::base::{Fault, Reason, Secret, backoff::Backoff, dial::Dialer, s3::Bucket};

/// A database that takes longer than this over a trivial read counts as down.
const PROBE: Duration = Duration::from_secs(5);
const LOADS_AT_ONCE: usize = 32;
const MOST_TRIES: usize = 6;
const LAST_TRY: Duration = Duration::from_secs(15);

/// Connects to the store at `url`, and makes its tables if they are missing. `password` serves if
/// the URL has none. Of `dialer` only the TLS settings apply, since the operator chose the host.
pub async fn open(
    url: &str,
    password: Option<Secret>,
    dialer: &Dialer,
) -> Result<Arc<dyn Backend>, Fault> {
    let location = Location::parse(url, password)?;
    let backend: Arc<dyn Backend> = match location.remote.url.scheme() {
        "s3" => Arc::new(S3::open(Bucket::open(&location.remote, dialer.ca_file())?).await?),
        "hbase" if location.has("layout", "james")? => {
            Arc::new(Legacy::new(James::open(&location).await?))
        }
        "hbase" => Arc::new(HBase::open(&location).await?),
        _ if location.has("layout", "hector")? => {
            Arc::new(Legacy::new(Hector::open(&location, dialer).await?))
        }
        _ => Arc::new(Cassandra::open(&location, dialer).await?),
    };
    Ok(backend)
}

fn probe<'a, T>(
    database: &'static str,
    read: impl Future<Output = Result<T, Fault>> + Send + 'a,
) -> Answer<'a, ()> {
    Box::pin(async move {
        let answer = tokio::time::timeout(PROBE, read).await;
        answer.map_err(|_| silent(database, PROBE))?.map(drop)
    })
}

/// Sends a request that is safe to repeat a few more times, while it fails for a passing reason.
async fn insist<T, R: Future<Output = Result<T, Fault>>>(
    request: impl Fn() -> R,
) -> Result<T, Fault> {
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
    let (start, mut tries) = (Instant::now(), 1);
    loop {
        match request().await {
            Err(fault)
                if fault.is_transient() && tries < MOST_TRIES && start.elapsed() < LAST_TRY => {}
            outcome => return outcome,
        }
        tries += 1;
        backoff.wait().await;
    }
}

/// Runs `loads` several at a time, and gives what they found, in their order.
async fn gather<T>(
    loads: Vec<impl Future<Output = Result<Option<T>, Fault>>>,
    at_once: usize,
) -> Result<Vec<T>, Fault> {
    let found: Vec<_> = stream::iter(loads).buffered(at_once).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

fn silent(database: &str, waited: Duration) -> Fault {
    let message = format!("{database} did not answer in {waited:?}; check that it runs");
    Fault::new(Reason::RemoteUnreachable, message)
}

//! A sweep as a job.

use std::{collections::HashMap, path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{
    metrics::Metrics,
    settings::Settings,
    source::{
        Source,
        address::{Address, parse_url, with_netrc},
        greeting::Greeter,
    },
    store::{
        checkpoint::Checkpoint,
        ledger::{Ledger, first_checkpoint},
    },
    sweep::Sweep,
};
use crate::{
    base::{Fault, IoContext, blocking, dial::Dialer, text},
    jobs::{JobId, Outcome, Run, Work},
    proto::kvsweep::v1::{Progress, Spec},
};

type Updates = watch::Receiver<Arc<Checkpoint>>;

pub struct Sweeps {
    dialer: Dialer,
    metrics: Metrics,
    pub most_keys: u64,
    /// The checkpoints of the jobs that run here.
    running: Mutex<HashMap<JobId, Updates>>,
}

impl Sweeps {
    pub fn new(dialer: Dialer, metrics: Metrics, most_keys: u64) -> Self {
        Self {
            dialer,
            metrics,
            most_keys,
            running: Mutex::default(),
        }
    }

    /// A job's last saved state and, if it runs here, word of the next.
    pub async fn checkpoint(
        &self,
        id: &JobId,
        dir: &Path,
    ) -> Result<(Arc<Checkpoint>, Option<Updates>), Fault> {
        let updates = self
            .running
            .lock()
            .get(id)
            .filter(|updates| updates.has_changed().is_ok())
            .cloned();
        if let Some(mut updates) = updates {
            let saved = updates.borrow_and_update().clone();
            return Ok((saved, Some(updates)));
        }
        let dir = dir.to_owned();
        Ok((
            blocking(move || Checkpoint::load(&dir))
                .await?
                .unwrap_or_default()
                .into(),
            None,
        ))
    }
}

impl Work for Sweeps {
    const SERVICE: &'static str = "kvsweep";
    /// Tonight's run must not return yesterday's values.
    const RESUME_WITHIN: Duration = Duration::from_secs(6 * 3600);

    type Spec = Spec;
    type Progress = Progress;

    fn describe(spec: &Spec) -> String {
        match text::printable(&[spec.pattern.as_bytes(), &spec.pattern_raw].concat()) {
            pattern if pattern.is_empty() => format!("{} keys from {}", spec.key_count, spec.url),
            pattern => format!("keys matching {pattern} from {}", spec.url),
        }
    }

    /// A sweep has a thread and a runtime to itself. It then reads sockets and writes files in one
    /// loop, with no hand-over between threads for each batch.
    async fn run(&self, run: Run<Self>) -> Result<Outcome, Fault> {
        let Run {
            id,
            dir,
            spec,
            password,
            attempt,
            stop,
            progress,
        } = run;
        let settings = Settings::of(&spec, self.most_keys)?;
        let load = {
            let dir = dir.clone();
            move || {
                Checkpoint::load(&dir)?.map_or_else(|| first_checkpoint(&dir, spec.key_count), Ok)
            }
        };
        let (saved, updates) = watch::channel(Arc::new(blocking(load).await?));
        self.running.lock().insert(id.clone(), updates);

        let (dialer, metrics, span) = (
            self.dialer.clone(),
            self.metrics.clone(),
            tracing::Span::current(),
        );
        let sweep = move || {
            let _span = span.enter();
            let remote = with_netrc(parse_url(&spec.url)?.or_password(password))?;
            let address = Address::of(&remote)?;
            let greeter = Greeter::new(
                dialer,
                &address,
                remote.password,
                settings.timeout,
                settings.replicas,
            )?;
            let source = Source::new(greeter, address, settings.replicas);
            let sweep = Sweep::new(
                Ledger::open(dir, saved)?,
                source,
                settings,
                stop,
                progress,
                metrics,
            );
            let runtime = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .doing(|| "start the sweep")?;
            let outcome = runtime.block_on(tokio::task::coop::unconstrained(sweep.run(attempt)));
            // A name look-up that hangs must not hold the job.
            runtime.shutdown_background();
            outcome
        };
        let outcome = blocking(sweep).await;
        self.running.lock().remove(&id);
        outcome
    }
}

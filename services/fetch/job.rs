//! A Fetch job: explores the host, opens the destination, and drains. A watch does so again after
//! any error that time may cure.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    delivery::Destination,
    drain::{Archive, Drain, note_error},
    error::Error,
    feeds::{self, Feeds},
    ftp::{Host, Session, Source},
    journal::Journals,
    metrics::Counters,
    name::RemotePath,
    plan::{Plan, Target},
    store_note,
};
use crate::{
    base::{Fault, IoContext, Reason, Secret, backoff::Backoff, blocking, durable},
    client::Connection,
    jobs::{Attempt, Outcome, Run, Work},
    proto::fetch::v1::{Phase, Progress, Spec},
    server::{Context, Role},
};

/// Rare enough not to get an account locked.
const LOGIN_RETRY: Duration = Duration::from_secs(600);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

pub struct Fetcher {
    pub context: Context,
    pub chunks: Connection,
    pub chunk_store: String,
    pub journals: Journals,
    pub counters: Counters,
    pub feeds: Feeds,
}

impl Work for Fetcher {
    const SERVICE: &'static str = "fetch";
    /// Every run lists afresh, so an old job cannot give stale results.
    const RESUME_WITHIN: Duration = Duration::MAX;

    type Spec = Spec;
    type Progress = Progress;

    fn describe(spec: &Spec) -> String {
        let options = spec.options.clone().unwrap_or_default();
        let manner = [
            (options.watch, ", watching"),
            (options.delete, ", deleting"),
            (!options.archive.is_empty(), ", archiving"),
            (options.dry_run, ", dry run"),
        ];
        let manner: String = manner
            .into_iter()
            .filter_map(|(set, word)| set.then_some(word))
            .collect();
        format!("{} to {}{manner}", spec.url, spec.destination)
    }

    async fn run(&self, run: Run<Self>) -> Result<Outcome, Fault> {
        let password = match feeds::name_of(&run.id).map(|_| self.feeds.login(&run.id, &run.spec)) {
            None => run.password.clone(),
            Some(Some(password)) => password,
            // It was resumed from a server that had other settings, and must not touch the host.
            Some(None) => {
                run.stop.cancelled().await;
                return Ok(Outcome::Stopped);
            }
        };
        let plan = Arc::new(Plan {
            chunk_store: self.chunk_store.clone(),
            ..Plan::new(&run.spec)?
        });
        run.progress.send_modify(|progress| {
            *progress = Progress {
                last_poll_time: progress.last_poll_time,
                last_file: progress.last_file.clone(),
                last_file_time: progress.last_file_time,
                ..Progress::default()
            };
        });
        if let Target::Chunks { .. } = plan.target {
            // A server's store is its operator's choice, but `job retry` has only a default to go by.
            let must_match = run.attempt == Attempt::Retried && self.context.role != Role::Server;
            let (dir, store) = (run.dir.clone(), self.chunk_store.clone());
            blocking(move || store_note::keep(&dir, &store, must_match)).await?;
        }
        let result = match plan.options.watch {
            true => self.watch(&run, &plan, password).await,
            false => self.drain(&run, &plan, password).await,
        };
        run.progress
            .send_modify(|progress| rest(progress, Phase::Unspecified));
        match result {
            Err(_) if run.stop.is_cancelled() => Ok(Outcome::Stopped),
            other => other,
        }
    }
}

impl Fetcher {
    async fn watch(
        &self,
        run: &Run<Self>,
        plan: &Arc<Plan>,
        password: Option<Secret>,
    ) -> Result<Outcome, Fault> {
        let mut backoff = Backoff::new(Duration::from_millis(500), LONGEST_BACKOFF);
        loop {
            let began = Instant::now();
            let fault = match self.drain(run, plan, password.clone()).await {
                Err(fault) if !is_lasting(&fault) && !run.stop.is_cancelled() => fault,
                ended => return ended,
            };
            if began.elapsed() > LOGIN_RETRY {
                backoff.reset();
            }
            let wait = if fault.reason == Reason::RemoteLoginRefused {
                LOGIN_RETRY
            } else {
                backoff.next_wait()
            };
            tracing::info!("trying again in {} s: {fault}", wait.as_secs().max(1));
            run.progress.send_modify(|progress| {
                rest(progress, Phase::Connecting);
                note_error(progress, fault.message);
            });
            if run
                .stop
                .run_until_cancelled(tokio::time::sleep(wait))
                .await
                .is_none()
            {
                return Ok(Outcome::Stopped);
            }
        }
    }

    async fn drain(
        &self,
        run: &Run<Self>,
        plan: &Arc<Plan>,
        password: Option<Secret>,
    ) -> Result<Outcome, Fault> {
        run.progress
            .send_modify(|progress| rest(progress, Phase::Connecting));
        match run
            .stop
            .run_until_cancelled(self.prepare(run, plan, password))
            .await
        {
            Some(drain) => drain?.run().await,
            None => Ok(Outcome::Stopped),
        }
    }

    async fn prepare<'a>(
        &self,
        run: &'a Run<Self>,
        plan: &Arc<Plan>,
        password: Option<Secret>,
    ) -> Result<Drain<'a>, Fault> {
        let host = blocking({
            let (plan, dialer) = (plan.clone(), self.context.dialer.clone());
            move || Host::new(plan, password, dialer)
        });
        let host = Arc::new(host.await?);
        let mut destination = None;
        let (began, mut breaks) = (Instant::now(), 0..3);
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(3));
        // A host that cannot be reached, or refuses the login, fails at once. One that is busy is
        // waited for, and one that breaks off gets a few more tries.
        let (session, source, archive) = loop {
            match self.explore(&host, plan, &mut destination).await {
                Err(Error::Crowded(_)) if began.elapsed() < 2 * plan.timeout => {}
                Err(Error::Lost(_))
                    if began.elapsed() < plan.timeout && breaks.next().is_some() => {}
                other => break other?,
            }
            backoff.wait().await;
        };

        let ledger = match &destination {
            Some(destination) => destination.ledger.clone(),
            None => {
                let (plan, context) = (plan.clone(), self.context.clone());
                blocking(move || Destination::peek_ledger(&plan, &context))
                    .await?
                    .map(Arc::new)
            }
        };
        if let Some(ledger) = ledger.clone().filter(|_| plan.options.fresh) {
            // Once for the job, so that it does not start over each time that it is resumed.
            let done = run.dir.join("fresh");
            blocking(move || match done.exists() {
                true => Ok(()),
                false => ledger
                    .start_afresh()
                    .and_then(|()| durable::write(&done, b"").doing(|| "record the fresh start")),
            })
            .await?;
        }
        Ok(Drain {
            plan: plan.clone(),
            host,
            session,
            source,
            archive,
            destination,
            ledger,
            journal: self.journals.writer(&run.id),
            spool_dir: &run.dir,
            counters: self.counters.clone(),
            progress: &run.progress,
            stop: &run.stop,
        })
    }

    /// The destination is opened only once the source is found, so a mistyped URL leaves nothing behind.
    async fn explore(
        &self,
        host: &Arc<Host>,
        plan: &Arc<Plan>,
        destination: &mut Option<Arc<Destination>>,
    ) -> Result<(Session, Source, Option<Archive>), Error> {
        let (mut session, mut source) = host.explore().await?;
        let archive = Archive::open(plan, &mut session, &source).await?;
        if plan.options.dry_run {
            return Ok((session, source, archive));
        }
        if destination.is_none() {
            *destination = Some(Arc::new(
                Destination::open(plan.clone(), &self.context, &self.chunks).await?,
            ));
        }
        if let Some(destination) = destination
            .clone()
            .filter(|_| plan.removes() || plan.options.recursive)
            && let Some(probe) = blocking(move || destination.probe()).await?
        {
            let wanted = if plan.options.recursive {
                probe.places.len()
            } else {
                1
            };
            for place in &probe.places[..wanted] {
                if session.has(&probe.path_at(place)).await? {
                    source.destination = Some(place.clone());
                    break;
                }
            }
        }
        // Each file would be found to be there already, and its only copy removed.
        if plan.removes() && source.destination == Some(RemotePath::default()) {
            let message = "the destination is the very directory that the FTP server is serving; choose another";
            return Err(Fault::bad_request(message).into());
        }
        Ok((session, source, archive))
    }
}

/// Whether only a person can put it right, and it is not the host's doing.
fn is_lasting(fault: &Fault) -> bool {
    use Reason::*;
    matches!(
        fault.reason,
        BadRequest
            | BadUrl
            | BadInput
            | NotSupported
            | PathNotAllowed
            | HostNotAllowed
            | InUse
            | FormatTooNew
            | DataDamaged
    )
}

/// Clears what is true only of a run that is under way.
fn rest(progress: &mut Progress, phase: Phase) {
    progress.set_phase(phase);
    (
        progress.connections,
        progress.files_per_second,
        progress.bytes_per_second,
    ) = (0, 0, 0);
    (progress.bytes_partial, progress.time_left) = (0, None);
}

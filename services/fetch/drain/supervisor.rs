//! Opens connections as work appears, replaces workers that fail, and says when the run is over.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};
use tracing::Instrument;

use super::{Shared, pool::Pool, queues::Appetite, worker};
use crate::{
    base::{Fault, blocking},
    fetch::{
        delivery::Pass,
        error::Error,
        ftp::{Host, Session},
    },
    proto::fetch::v1::{Phase, Progress},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a stopped run may go on removing what it has delivered, which the next would fetch again.
const GRACE: Duration = Duration::from_secs(3);
const UPKEEP_EVERY: Duration = Duration::from_secs(3600);

pub struct Supervisor<'a> {
    shared: Arc<Shared>,
    host: Arc<Host>,
    pool: Pool,
    workers: JoinSet<Result<Session, Error>>,
    logins: JoinSet<Result<Session, Error>>,
    saved_pass: Option<Pass>,
    progress: &'a watch::Sender<Progress>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        shared: Arc<Shared>,
        host: Arc<Host>,
        first: Session,
        progress: &'a watch::Sender<Progress>,
    ) -> Self {
        let plan = &shared.plan;
        let patience = (!plan.options.watch).then_some(2 * plan.timeout);
        Self {
            pool: Pool::new(first, plan.connections, patience),
            shared,
            host,
            workers: JoinSet::new(),
            logins: JoinSet::new(),
            saved_pass: None,
            progress,
        }
    }

    /// Says whether the run reached its end, rather than being stopped.
    pub async fn run(&mut self) -> Result<bool, Fault> {
        let shared = self.shared.clone();
        let mut tick = tokio::time::interval(TICK);
        tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut deadline, mut next_upkeep) = (None, Instant::now() + UPKEEP_EVERY);
        loop {
            if let Some(fault) = shared
                .board
                .lock()
                .fatal
                .take()
                .or_else(|| shared.room.gave_up())
            {
                return Err(fault);
            }
            if shared.board.lock().advance() {
                return Ok(true);
            }
            self.dispatch();
            if deadline.is_some_and(|deadline| Instant::now() >= deadline || self.is_at_rest()) {
                return Ok(false);
            }
            tokio::select! {
                () = shared.wake.notified() => {}
                Some(ended) = self.workers.join_next() => match ended {
                    Ok(Ok(session)) => self.pool.give_back(session),
                    Ok(Err(error)) => self.pool.lost(Some(&error)),
                    Err(_) => self.pool.lost(None),
                },
                Some(ended) = self.logins.join_next() => {
                    let result = ended.unwrap_or_else(|panic| Err(Error::Garbled(panic.to_string())));
                    if let Err(error) = &result {
                        shared.board.lock().tally.trouble(error.to_string());
                    }
                    self.pool.logged_in(result)?;
                }
                () = shared.stop.cancelled(), if deadline.is_none() => {
                    shared.board.lock().closing = true;
                    deadline = Some(Instant::now() + GRACE);
                }
                _ = tick.tick() => {
                    futures::future::join_all(self.pool.retire(false).into_iter().map(Session::close)).await;
                    shared.destination.iter().try_for_each(|destination| destination.staging.check())?;
                    if Instant::now() >= next_upkeep {
                        next_upkeep += UPKEEP_EVERY;
                        self.upkeep(false).await?;
                    }
                    self.publish();
                    self.save_pass().await;
                }
            }
        }
    }

    /// Gives work to idle sessions, and starts logins for the work that is left.
    fn dispatch(&mut self) {
        let shared = &self.shared;
        let first_work = |session: &Session| {
            shared.take(Appetite {
                batches: session.batches(),
                free: true,
                small_download: true,
            })
        };
        while let Some((session, work)) = self.pool.lend(first_work) {
            self.workers
                .spawn(worker::run(shared.clone(), session, work).in_current_span());
        }
        let paused = shared.room.is_paused();
        let mut board = shared.board.lock();
        while !paused && self.pool.start_login(board.demand()) {
            let host = self.host.clone();
            self.logins.spawn(async move { host.connect().await });
        }
        board.hungry = !paused && self.pool.could_do_more();
        board.working = self.workers.len();
        board.alone = self.pool.is_at_its_smallest();
    }

    fn is_at_rest(&self) -> bool {
        let board = self.shared.board.lock();
        let waiting = self.shared.meters.held.load(Relaxed) > 0 || !board.queues.durable.is_empty();
        self.workers.is_empty() && (!waiting || self.pool.is_cut_off())
    }

    pub async fn close(&mut self) {
        self.logins.shutdown().await;
        // At the end of a run, workers are about to find that there is nothing more to do.
        let rest = async {
            while let Some(ended) = self.workers.join_next().await {
                ended
                    .into_iter()
                    .flatten()
                    .for_each(|session| self.pool.give_back(session));
            }
        };
        let _ = tokio::time::timeout(TICK, rest).await;
        self.workers.shutdown().await;
        futures::future::join_all(self.pool.retire(true).into_iter().map(Session::close)).await;
    }

    async fn save_pass(&mut self) {
        let pass = self.shared.board.lock().pass;
        let ledger = self
            .shared
            .destination
            .as_ref()
            .and_then(|to| to.ledger.clone());
        if let Some(ledger) = ledger.filter(|_| pass != self.saved_pass) {
            self.saved_pass = pass;
            // The next sync reports a ledger that cannot be written.
            let _ = blocking(move || ledger.save()).await;
        }
    }

    pub async fn upkeep(&self, complete: bool) -> Result<(), Fault> {
        let Some(destination) = self.shared.destination.clone() else {
            return Ok(());
        };

        blocking(move || {
            // The next run sweeps too, and reports what stops it.
            let _ = destination.staging.expire_partials(complete);
            destination
                .ledger
                .as_ref()
                .map_or(Ok(()), |ledger| ledger.sync())
        })
        .await
    }

    pub fn publish(&self) {
        let (paused, mut board) = (self.shared.room.cause(), self.shared.board.lock());
        if let (Some(ledger), Some(pass)) = (&self.shared.ledger, board.pass) {
            ledger.passed(pass);
        }
        let (backlog, failed) = (board.queues.backlog(), board.failures.count());
        let phase = match paused {
            Some(cause) => {
                if self.progress.borrow().phase() != Phase::Paused {
                    tracing::info!("paused, and removing nothing more: {cause}");
                }
                board.tally.trouble(cause.message);
                Phase::Paused
            }
            None if self.pool.is_cut_off() => Phase::Connecting,
            None if board.queues.is_listing() => Phase::Listing,
            None if backlog == 0 => Phase::Idle,
            None if board.queues.is_only_settling() => Phase::Settling,
            None => Phase::Fetching,
        };
        self.progress.send_replace(Progress {
            phase: phase.into(),
            connections: self.pool.open() as u32,
            failures: board.failures.shown(),
            ..board.tally.progress(backlog, failed)
        });
    }
}

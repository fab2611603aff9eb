//! One run over a source: list, look, settle, download, commit, recheck, remove.
//!
//! Workers take tasks from the [`Board`], one connection each. The committer makes their downloads
//! durable. The supervisor here opens connections as work appears, and replaces workers that fail.

mod admit;
mod archive;
mod board;
mod commit;
mod failures;
mod lister;
mod polls;
mod pool;
mod queues;
mod removal;
mod settle;
mod tally;
mod task;
mod transfer;
mod worker;

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior},
};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

pub use self::{archive::Archive, tally::note_error};
use self::{
    board::Board,
    pool::Pool,
    queues::{Appetite, Work},
    tally::{Meters, Tally},
};
use super::{
    delivery::{Destination, Ledger, Room},
    error::Error,
    ftp::{Host, Session, Source},
    journal::Writer,
    metrics::Counters,
    name::RemotePath,
    plan::Plan,
};
use crate::{
    base::{Fault, blocking, pace::Pace},
    jobs::Outcome,
    proto::fetch::v1::{Phase, Progress},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a stopped run may go on removing what it has delivered, which the next would fetch again.
const GRACE: Duration = Duration::from_secs(3);
/// How long a one-off run waits for room.
const ROOM_PATIENCE: Duration = Duration::from_secs(600);
const UPKEEP_EVERY: Duration = Duration::from_secs(3600);

/// Everything that a run needs, with the host explored.
pub struct Drain<'a> {
    pub plan: Arc<Plan>,
    pub host: Arc<Host>,
    pub session: Session,
    pub source: Source,
    pub archive: Option<Archive>,
    /// `None` in a dry run.
    pub destination: Option<Arc<Destination>>,
    pub ledger: Option<Arc<Ledger>>,
    pub journal: Writer,
    pub spool_dir: &'a Path,
    pub counters: Counters,
    pub progress: &'a watch::Sender<Progress>,
    pub stop: &'a CancellationToken,
}

pub struct Shared {
    plan: Arc<Plan>,
    board: Mutex<Board>,
    /// Has the supervisor look at the board.
    wake: Notify,
    stop: CancellationToken,
    room: Room,
    commit: mpsc::UnboundedSender<commit::Item>,
    destination: Option<Arc<Destination>>,
    ledger: Option<Arc<Ledger>>,
    archive: Option<Archive>,
    /// The directory of the source that is the destination.
    own_output: Option<RemotePath>,
    pace: Option<Pace>,
    meters: Meters,
}

impl Shared {
    fn with_board<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut board = self.board.lock();
        let value = change(&mut board);
        if board.hungry && board.demand() > 0 {
            board.hungry = false;
            self.wake.notify_one();
        }
        value
    }

    fn take(&self, appetite: Appetite) -> Option<Work> {
        (!self.room.is_paused()).then(|| self.board.lock().take(appetite))?
    }
}

impl Drain<'_> {
    pub async fn run(self) -> Result<Outcome, Fault> {
        let Self { plan, progress, .. } = self;
        let (commit, inbox) = mpsc::unbounded_channel();
        let tally = Tally::new(progress.borrow().clone(), self.counters);
        let (stop, one_off) = (self.stop.child_token(), !plan.options.watch);
        let shared = Arc::new(Shared {
            meters: tally.meters.clone(),
            board: Mutex::new(Board::new(
                plan.clone(),
                self.source.only_file,
                self.spool_dir,
                tally,
                commit.clone(),
            )),
            wake: Notify::new(),
            room: Room::new(one_off.then_some(ROOM_PATIENCE), stop.clone()),
            stop,
            commit,
            destination: self.destination,
            ledger: self.ledger,
            archive: self.archive,
            own_output: self.source.destination,
            pace: plan.bandwidth.map(Pace::new),
            plan: plan.clone(),
        });
        let mut supervisor = Supervisor {
            shared: shared.clone(),
            host: self.host,
            pool: Pool::new(
                self.session,
                plan.connections,
                one_off.then_some(2 * plan.timeout),
            ),
            workers: JoinSet::new(),
            logins: JoinSet::new(),
            progress,
        };

        let (finish, halt) = (CancellationToken::new(), CancellationToken::new());
        let supervise = async {
            let supervised = supervisor.run().await;
            supervisor.close().await;
            if supervised != Ok(true) {
                shared.stop.cancel();
                halt.cancel();
            }
            finish.cancel();
            supervised
        };
        let commit = async {
            let committed = commit::run(&shared, inbox, self.journal, &finish, &halt).await;
            let failed = committed.err().filter(|_| !shared.stop.is_cancelled());
            failed.inspect(|fault| shared.board.lock().fatal = Some(fault.clone()))
        };
        let (supervised, failed) = tokio::join!(supervise, commit);
        supervisor.publish();
        let complete = supervised == Ok(true) && progress.borrow().files_failed == 0;
        let synced = supervisor.upkeep(complete).await;
        if !supervised? {
            return Ok(Outcome::Stopped);
        }
        failed.map_or(synced, Err)?;
        Ok(outcome(&progress.borrow()))
    }
}

fn outcome(progress: &Progress) -> Outcome {
    let Some(first) = progress.failures.first() else {
        return Outcome::Done;
    };
    let name = crate::base::text::printable(&[first.name.as_bytes(), &first.name_raw].concat());
    Outcome::Incomplete(match progress.files_failed {
        1 => format!("{name} was left on the host: {}", first.message),
        count => format!(
            "{count} files were left on the host, among them {name}: {}",
            first.message
        ),
    })
}

struct Supervisor<'a> {
    shared: Arc<Shared>,
    host: Arc<Host>,
    pool: Pool,
    workers: JoinSet<Result<Session, Error>>,
    logins: JoinSet<Result<Session, Error>>,
    progress: &'a watch::Sender<Progress>,
}

impl Supervisor<'_> {
    /// Says whether the run reached its end, rather than being stopped.
    async fn run(&mut self) -> Result<bool, Fault> {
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

    async fn close(&mut self) {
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

    async fn upkeep(&self, complete: bool) -> Result<(), Fault> {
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

    fn publish(&self) {
        let (paused, mut board) = (self.shared.room.cause(), self.shared.board.lock());
        if let (Some(ledger), Some(began)) = (
            &self.shared.ledger,
            board.whole_pass().or(board.tally.whole_pass),
        ) {
            ledger.passed(began);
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

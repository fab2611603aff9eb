//! One run over a source: list, look, settle, download, commit, recheck, remove.
//!
//! Workers take tasks from the [`Board`], one connection each. The committer makes their downloads
//! durable. The [`Supervisor`] keeps the workers going.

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
mod supervisor;
mod tally;
mod task;
mod transfer;
mod worker;

use std::{path::Path, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::CancellationToken;

pub use self::{archive::Archive, tally::note_error};
use self::{
    board::Board,
    queues::{Appetite, Work},
    supervisor::Supervisor,
    tally::{Meters, Tally},
};
use super::{
    delivery::{Destination, Ledger, Room},
    ftp::{Host, Session, Source},
    journal::Writer,
    metrics::Counters,
    name::RemotePath,
    plan::Plan,
};
use crate::{
    base::{Fault, pace::Pace},
    jobs::Outcome,
    proto::fetch::v1::Progress,
};

/// How long a one-off run waits for room.
const ROOM_PATIENCE: Duration = Duration::from_secs(600);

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
        let mut supervisor = Supervisor::new(shared.clone(), self.host, self.session, progress);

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

//! Waiting for a destination that is full or away. While anyone waits, the whole job is paused.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::base::{Fault, Reason, blocking};

const RETRY_EVERY: Duration = Duration::from_secs(1);

pub struct Room {
    /// `None` waits for ever.
    patience: Option<Duration>,
    stop: CancellationToken,
    waiting: AtomicUsize,
    cause: Mutex<Option<Fault>>,
    gave_up: Mutex<Option<Fault>>,
}

/// Keeps the job paused, from its first wait until it is dropped.
pub struct Waiter<'a> {
    room: &'a Room,
    since: Option<Instant>,
}

impl Room {
    pub fn new(patience: Option<Duration>, stop: CancellationToken) -> Self {
        Self {
            patience,
            stop,
            waiting: 0.into(),
            cause: Mutex::default(),
            gave_up: Mutex::default(),
        }
    }

    /// Whether time may cure `fault`.
    pub fn may_pass(fault: &Fault) -> bool {
        fault.reason == Reason::DiskFull || fault.is_transient()
    }

    pub fn is_paused(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub fn cause(&self) -> Option<Fault> {
        self.is_paused()
            .then(|| self.cause.lock().clone())
            .flatten()
    }

    /// Set once someone has waited for too long, which ends the job.
    pub fn gave_up(&self) -> Option<Fault> {
        self.gave_up.lock().clone()
    }

    pub fn waiter(&self) -> Waiter<'_> {
        Waiter {
            room: self,
            since: None,
        }
    }

    /// Runs blocking `work` on `state` until there is room for it, and hands `state` back.
    pub async fn persist<S: Send + 'static, T: Send + 'static>(
        &self,
        mut state: S,
        work: fn(&mut S) -> Result<T, Fault>,
    ) -> Result<(S, T), Fault> {
        let mut waiter = self.waiter();
        loop {
            let result;
            (result, state) = blocking(move || (work(&mut state), state)).await;
            match result {
                Err(fault) if Self::may_pass(&fault) => waiter.wait(fault).await?,
                other => return other.map(|value| (state, value)),
            }
        }
    }
}

impl Waiter<'_> {
    /// Returns when it is time to try again, or with the reason not to.
    pub async fn wait(&mut self, mut fault: Fault) -> Result<(), Fault> {
        if fault.reason == Reason::DiskFull {
            fault.message = format!("the disk is full ({})", fault.message);
        }
        *self.room.cause.lock() = Some(fault.clone());
        let since = *self.since.get_or_insert_with(|| {
            self.room.waiting.fetch_add(1, Relaxed);
            Instant::now()
        });
        if let Some(patience) = self
            .room
            .patience
            .filter(|&patience| since.elapsed() >= patience)
        {
            let patience = humantime::format_duration(patience);
            fault.message = format!(
                "gave up after {patience}: {}; put that right, and run it again",
                fault.message
            );
            *self.room.gave_up.lock() = Some(fault.clone());
            return Err(fault);
        }
        let pause = self
            .room
            .stop
            .run_until_cancelled(tokio::time::sleep(RETRY_EVERY));
        pause.await.ok_or_else(Fault::shutting_down)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        if self.since.is_some() {
            self.room.waiting.fetch_sub(1, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn wait_for_a_full_disk_ends_with_the_patience() {
        let room = Room::new(Some(Duration::from_millis(1)), CancellationToken::new());
        let full = |(): &mut ()| Err::<(), _>(Fault::new(Reason::DiskFull, "no space"));
        let fault = room.persist((), full).await.unwrap_err();
        assert!(
            fault
                .message
                .starts_with("gave up after 1ms: the disk is full"),
            "{fault}"
        );
        assert_eq!((room.gave_up(), room.is_paused()), (Some(fault), false));
    }
}

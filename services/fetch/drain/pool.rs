//! How many connections to have. It starts with as many as are wanted, falls to what the host
//! allows, and then tries for one more from time to time.

use std::time::{Duration, Instant};

use crate::{
    base::{Fault, Reason, backoff::Backoff},
    fetch::{error::Error, ftp::Session},
};

const IDLE_LIFE: Duration = Duration::from_secs(5);

pub struct Pool {
    most: usize,
    /// This many may be opened without waiting.
    allowed: usize,
    /// Idle or in use.
    open: usize,
    connecting: usize,
    idle: Vec<(Session, Instant)>,
    backoff: Backoff,
    next_try: Instant,
    /// Further tries could get the account locked, so none is made while any connection works.
    login_refused: bool,
    /// How long to do without any connection, or `None` for ever.
    patience: Option<Duration>,
    cut_off_since: Option<Instant>,
}

impl Pool {
    pub fn new(first: Session, most: usize, patience: Option<Duration>) -> Self {
        Self {
            most,
            allowed: most,
            open: 1,
            connecting: 0,
            idle: vec![(first, Instant::now())],
            backoff: Backoff::new(Duration::from_millis(100), Duration::from_secs(3)),
            next_try: Instant::now(),
            login_refused: false,
            patience,
            cut_off_since: None,
        }
    }

    pub fn open(&self) -> usize {
        self.open
    }

    pub fn is_cut_off(&self) -> bool {
        self.open == 0 && (self.connecting > 0 || self.cut_off_since.is_some())
    }

    pub fn is_at_its_smallest(&self) -> bool {
        self.allowed == 0 || self.most == 1
    }

    pub fn could_do_more(&self) -> bool {
        !self.idle.is_empty() || self.open + self.connecting < self.allowed
    }

    /// The idle session that was used last, if `wanted` finds something for it.
    pub fn lend<T>(&mut self, wanted: impl FnOnce(&Session) -> Option<T>) -> Option<(Session, T)> {
        let work = wanted(&self.idle.last()?.0)?;
        self.idle.pop().map(|(session, _)| (session, work))
    }

    /// Whether to start a login now, for work that could use `demand` more connections.
    pub fn start_login(&mut self, demand: usize) -> bool {
        let total = self.open + self.connecting;
        let probes = self.connecting == 0
            && Instant::now() >= self.next_try
            && !(self.login_refused && total > 0);
        // After a rest, one login shows whether the password still holds.
        let freely = total < self.allowed && (self.open > 0 || total == 0);
        let start = self.idle.is_empty()
            && self.connecting < demand
            && total < self.most
            && (freely || probes);
        self.connecting += usize::from(start);
        start
    }

    /// Fails if the run should end.
    pub fn logged_in(&mut self, result: Result<Session, Error>) -> Result<(), Fault> {
        self.connecting -= 1;
        let fault: Fault = match result {
            Ok(session) => {
                if self.cut_off_since.take().is_some() {
                    self.backoff.reset();
                }
                self.open += 1;
                if self.open > self.allowed {
                    self.allowed = (self.open + 1).min(self.most);
                }
                self.login_refused &= self.open > 1;
                self.give_back(session);
                return Ok(());
            }
            Err(error) => error.into(),
        };
        self.shrink();
        self.login_refused |= fault.reason == Reason::RemoteLoginRefused;
        if self.open + self.connecting > 0 {
            return Ok(());
        }
        let cut_off_for = self
            .cut_off_since
            .get_or_insert_with(Instant::now)
            .elapsed();
        let may_pass = matches!(
            fault.reason,
            Reason::RemoteUnreachable | Reason::RemoteError
        );
        match may_pass && self.patience.is_none_or(|patience| cut_off_for < patience) {
            true => Ok(()),
            false => Err(fault),
        }
    }

    pub fn give_back(&mut self, session: Session) {
        self.idle.push((session, Instant::now()));
    }

    /// A session that was in use is gone.
    pub fn lost(&mut self, error: Option<&Error>) {
        self.open -= 1;
        if let Some(Error::Crowded(_)) = error {
            return self.shrink();
        }
        // Whatever broke it has probably broken these too, and each would cost some file a try.
        self.open -= self.idle.drain(..).count();
    }

    /// Takes out the sessions that have been idle for too long, or all idle ones.
    pub fn retire(&mut self, all: bool) -> Vec<Session> {
        let stale = self
            .idle
            .partition_point(|(_, since)| all || since.elapsed() >= IDLE_LIFE);
        self.open -= stale;
        self.idle
            .drain(..stale)
            .map(|(session, _)| session)
            .collect()
    }

    fn shrink(&mut self) {
        self.allowed = self.open;
        if Instant::now() >= self.next_try {
            self.next_try = Instant::now() + self.backoff.next_wait();
        }
    }
}

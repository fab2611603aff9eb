//! A proxy that speaks the Redis protocol, and misbehaves as it is told to. Its dice are seeded.

use std::{
    collections::BTreeSet,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use redis_protocol::resp2::{
    decode::decode,
    encode::encode,
    types::{OwnedFrame as Frame, Resp2Frame},
};

use crate::support::wait_until;

/// A fault that strikes each time so many more values have been read, until none is left.
#[derive(Clone, Copy, Default)]
pub struct Recurring {
    pub every: u64,
    pub left: u32,
}

#[derive(Clone, Default)]
pub struct Faults {
    /// The chance that a key is said not to exist, whatever is asked about it.
    pub false_nils: f64,
    /// Ends the connection in the middle of a reply.
    pub resets: Recurring,
    /// Holds a reply back for `stall`.
    pub stalls: Recurring,
    pub stall: Duration,
    /// Holds back every reply past this many values, until it is raised or unset. A test can then act in
    /// mid-job, however slowly it runs.
    pub gate: Option<u64>,
    /// Commands that are answered with an error.
    pub refused: &'static [&'static str],
    /// A key whose value ends the connection.
    pub poison: Option<&'static str>,
    /// A key, and the type to claim for it.
    pub retyped: Option<(&'static str, &'static str)>,
}

pub struct State {
    pub faults: Faults,
    /// Every command that was sent, with its subcommand if it has one.
    pub commands: BTreeSet<String>,
    /// How many values were asked for.
    pub values: u64,
    dice: StdRng,
    closed: bool,
}

pub struct RedisProxy {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

enum Delivery {
    Whole,
    Half,
    Late(Duration),
}

impl RedisProxy {
    pub fn start(target: u16, seed: u64, faults: Faults) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = State {
            faults,
            commands: BTreeSet::new(),
            values: 0,
            dice: StdRng::seed_from_u64(seed),
            closed: false,
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.lock().closed)
            {
                let state = shared.clone();
                thread::spawn(move || relay(&client, target, &state));
            }
        });
        Self { port, state }
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// One whose only fault is its [`Faults::gate`].
    pub fn gated(target: u16, values: u64) -> Self {
        let gate = Some(values);
        Self::start(
            target,
            1,
            Faults {
                gate,
                ..Faults::default()
            },
        )
    }

    /// Waits until replies are being held back.
    #[track_caller]
    pub fn wait_at_gate(&self) {
        wait_until("the job to reach the gate", || self.state().is_held());
    }

    pub fn move_gate(&self, values: Option<u64>) {
        self.state().faults.gate = values;
    }
}

impl Drop for RedisProxy {
    fn drop(&mut self) {
        self.state.lock().closed = true;
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

fn relay(client: &TcpStream, target: u16, state: &Mutex<State>) -> io::Result<()> {
    let server = &TcpStream::connect(("127.0.0.1", target))?;
    let sockets = [client, server];
    sockets
        .iter()
        .try_for_each(|socket| socket.set_nodelay(true))?;
    let close = || {
        sockets
            .iter()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)))
    };
    let (sent, commands) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let _ = pump(client, server, |command, out| {
                append(out, &command);
                sent.send(command).is_ok()
            });
            close();
        });
        let _ = pump(server, client, |mut reply, out| {
            let Ok(Frame::Array(command)) = commands.recv() else {
                return false;
            };
            let (delivery, before) = (state.lock().meddle(&command, &mut reply), out.len());
            while state.lock().is_held() {
                thread::sleep(Duration::from_millis(2));
            }
            append(out, &reply);
            match delivery {
                Delivery::Whole => {}
                Delivery::Late(stall) => thread::sleep(stall),
                Delivery::Half => out.truncate(before.midpoint(out.len())),
            }
            !matches!(delivery, Delivery::Half)
        });
        close();
    });
    Ok(())
}

/// Passes on what `each` makes of every frame, until it returns false.
fn pump(
    mut from: &TcpStream,
    mut to: &TcpStream,
    mut each: impl FnMut(Frame, &mut Vec<u8>) -> bool,
) -> io::Result<()> {
    let (mut unread, mut piece) = (Vec::new(), vec![0; 256 << 10]);
    loop {
        match from.read(&mut piece)? {
            0 => return Ok(()),
            read => unread.extend_from_slice(&piece[..read]),
        }
        let (mut used, mut out, mut goes_on) = (0, Vec::new(), true);
        while goes_on && let Ok(Some((frame, length))) = decode(&unread[used..]) {
            used += length;
            goes_on = each(frame, &mut out);
        }
        unread.drain(..used);
        to.write_all(&out)?;
        if !goes_on {
            return Ok(());
        }
    }
}

fn append(out: &mut Vec<u8>, frame: &Frame) {
    let start = out.len();
    out.resize(start + frame.encode_len(false), 0);
    encode(&mut out[start..], frame, false).unwrap();
}

impl State {
    fn is_held(&self) -> bool {
        !self.closed && self.faults.gate.is_some_and(|gate| self.values > gate)
    }

    fn meddle(&mut self, command: &[Frame], reply: &mut Frame) -> Delivery {
        let word = |index: usize| {
            command
                .get(index)
                .and_then(Frame::as_str)
                .unwrap_or_default()
        };
        let name = word(0);
        let has_subcommand = matches!(name, "CLIENT" | "CLUSTER" | "XINFO");
        self.commands.insert(if has_subcommand {
            format!("{name} {}", word(1))
        } else {
            name.into()
        });
        if self.faults.refused.contains(&name) {
            *reply = Frame::Error(format!("ERR unsupported command '{name}'"));
        }
        let mut lie = |reply: &mut Frame, nothing: Frame| {
            if self.dice.random_bool(self.faults.false_nils) {
                *reply = nothing;
            }
        };
        let values = match (name, &mut *reply) {
            (_, Frame::Error(_)) => return Delivery::Whole,
            ("MGET", Frame::Array(values)) => {
                values.iter_mut().for_each(|value| lie(value, Frame::Null));
                values.len() as u64
            }
            ("GET", _) => {
                lie(reply, Frame::Null);
                1
            }
            ("HGETALL" | "LRANGE" | "SMEMBERS" | "ZRANGE" | "XRANGE", _) => {
                lie(reply, Frame::Array(Vec::new()));
                1
            }
            ("SCAN", _) => 1,
            _ => {
                match (name, self.faults.retyped) {
                    ("TYPE", Some((key, kind))) if key == word(1) => {
                        *reply = Frame::SimpleString(kind.into())
                    }
                    ("TYPE", _) => lie(reply, Frame::SimpleString(b"none".into())),
                    ("PTTL", _) => lie(reply, Frame::Integer(-2)),
                    _ => {}
                }
                return Delivery::Whole;
            }
        };

        let (before, after) = (self.values, self.values + values);
        self.values = after;
        let strikes = |fault: &mut Recurring| {
            let strikes = fault.left > 0 && before / fault.every < after / fault.every;
            fault.left -= u32::from(strikes);
            strikes
        };
        let is_poisoned = self
            .faults
            .poison
            .is_some_and(|key| command.iter().any(|word| word.as_str() == Some(key)));
        if is_poisoned {
            *reply = Frame::Null;
        }
        if is_poisoned || strikes(&mut self.faults.resets) {
            Delivery::Half
        } else if strikes(&mut self.faults.stalls) {
            Delivery::Late(self.faults.stall)
        } else {
            Delivery::Whole
        }
    }
}

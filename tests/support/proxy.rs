//! A TCP proxy whose connections a test can cut.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
};

pub struct CuttingProxy {
    pub port: u16,
    pub address: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    sockets: Mutex<Vec<TcpStream>>,
    passed: AtomicU64,
    /// Zero for never.
    cut_at: AtomicU64,
    closed: AtomicBool,
}

impl CuttingProxy {
    /// Forwards to a loopback port.
    pub fn to(upstream: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = Arc::<State>::default();
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.closed.load(SeqCst))
            {
                let Ok(server) = TcpStream::connect(("127.0.0.1", upstream)) else {
                    continue;
                };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, state) = (
                        from.try_clone().unwrap(),
                        to.try_clone().unwrap(),
                        shared.clone(),
                    );
                    to.set_nodelay(true).unwrap();
                    shared
                        .sockets
                        .lock()
                        .unwrap()
                        .push(from.try_clone().unwrap());
                    thread::spawn(move || {
                        let _ = state.pump(&from, &to);
                        let _ = to.shutdown(Shutdown::Both);
                    });
                }
            }
        });
        Self {
            port: address.port(),
            address: address.to_string(),
            state,
        }
    }

    /// Breaks every open connection. New ones work.
    pub fn cut(&self) {
        self.state.cut();
    }

    /// Cuts once, when this many more bytes have passed, in both directions together.
    pub fn cut_after(&self, bytes: u64) {
        self.state.cut_at.store(self.passed() + bytes, SeqCst);
    }

    pub fn passed(&self) -> u64 {
        self.state.passed.load(SeqCst)
    }
}

impl State {
    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let length = from.read(&mut buffer)?;
            if length == 0 {
                return Ok(());
            }
            let passed = self.passed.fetch_add(length as u64, SeqCst) + length as u64;
            if self
                .cut_at
                .fetch_update(SeqCst, SeqCst, |at| (at != 0 && passed >= at).then_some(0))
                .is_ok()
            {
                self.cut();
            }
            to.write_all(&buffer[..length])?;
        }
    }

    fn cut(&self) {
        for socket in self.sockets.lock().unwrap().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for CuttingProxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        self.cut();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(&self.address);
    }
}

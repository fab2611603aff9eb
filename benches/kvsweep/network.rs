//! What goes on around a sweep: a long round trip, resets, and another client.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::{Duration, Instant},
};

use super::data;
use crate::support::redis::Redis;

/// Forwards to `redis`, and holds each reply back for `delay`. Returns its URL.
pub fn delaying_proxy(redis: &Redis, delay: Duration) -> String {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0").unwrap(), redis.port);
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            thread::spawn(move || {
                relay(&client, &TcpStream::connect(("127.0.0.1", target))?, delay)
            });
        }
    });
    url
}

fn relay(mut client: &TcpStream, mut server: &TcpStream, delay: Duration) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (sender, held) = mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; 64 << 10];
            while let Ok(length @ 1..) = client.read(&mut buffer)
                && server.write_all(&buffer[..length]).is_ok()
            {}
            server.shutdown(Shutdown::Both)
        });
        scope.spawn(move || {
            let mut buffer = vec![0; 256 << 10];
            while let Ok(length @ 1..) = server.read(&mut buffer)
                && sender
                    .send((Instant::now() + delay, buffer[..length].to_vec()))
                    .is_ok()
            {}
        });
        held.into_iter().try_for_each(|(due, reply)| {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            client.write_all(&reply)
        })
    })
}

/// Runs `work`, and meanwhile `step` after each `pause`.
fn meanwhile<T>(work: impl FnOnce() -> T, pause: Duration, mut step: impl FnMut() + Send) -> T {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                thread::sleep(pause);
                step();
            }
        });
        let _done = Done(&done);
        work()
    })
}

/// Has Redis drop the connections of `work` ten times.
pub fn with_ten_resets<T>(redis: &Redis, work: impl FnOnce() -> T) -> T {
    let (mut connection, mut resets) = (redis.connect(), 0);
    let result = meanwhile(work, Duration::from_millis(70), || {
        if resets < 10 {
            resets += redis::cmd("CLIENT")
                .arg(&["KILL", "TYPE", "normal"])
                .query::<u32>(&mut connection)
                .unwrap();
        }
    });
    assert_eq!(resets, 10);
    result
}

/// The 99th percentile, in milliseconds, of a GET that is sent every millisecond during `work`.
pub fn other_clients_p99<T>(redis: &Redis, work: impl FnOnce() -> T) -> f64 {
    let (mut connection, mut times) = (redis.connect(), Vec::new());
    meanwhile(work, Duration::from_millis(1), || {
        let began = Instant::now();
        redis::cmd("GET")
            .arg(data::key(0))
            .exec(&mut connection)
            .unwrap();
        times.push(began.elapsed());
    });
    times.sort();
    times[times.len() * 99 / 100].as_secs_f64() * 1e3
}

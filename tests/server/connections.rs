//! Connections: their settings, their limits, and how a drain ends them.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use futures::{StreamExt, stream};
use haulyard::client::{Fault, Reason};
use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, Resource, Rlimit, pidfd_getfd, pidfd_open, prlimit,
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};

use super::{city, data, finish, header};
use crate::support::{
    PATIENCE, RunExt, Sandbox, Server, certs::Authority, process::Signal, wait_until,
};

const SETTINGS: u8 = 4;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;

fn connect(server: &Server) -> TcpStream {
    let stream = TcpStream::connect(&server.address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

fn pid(server: &Server) -> Pid {
    Pid::from_raw(server.process.id() as i32).unwrap()
}

/// Greets the server and then says nothing. Gives the type and payload of each frame until it hangs up.
fn frames_to_a_deaf_client(server: &Server) -> Vec<(u8, Vec<u8>)> {
    let mut stream = connect(server);
    stream
        .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0")
        .unwrap();
    let mut received = Vec::new();
    stream.read_to_end(&mut received).unwrap();
    let (mut frames, mut rest) = (Vec::new(), &received[..]);
    while let [a, b, c, kind, _, _, _, _, _, after @ ..] = rest {
        let (payload, next) = after.split_at(u32::from_be_bytes([0, *a, *b, *c]) as usize);
        frames.push((*kind, payload.to_vec()));
        rest = next;
    }
    frames
}

#[test]
fn windows_and_stream_limit_are_announced_and_a_deaf_client_is_pinged_then_dropped() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep", "--keepalive", "200ms"]);
    let frames = frames_to_a_deaf_client(&server);
    let payload = |kind| {
        &frames
            .iter()
            .find(|frame| frame.0 == kind)
            .unwrap_or_else(|| panic!("no frame of type {kind}"))
            .1
    };
    let number = |bytes: &[u8]| u32::from_be_bytes(bytes.try_into().unwrap());

    let settings: Vec<_> = payload(SETTINGS)
        .chunks(6)
        .map(|pair| (pair[1], number(&pair[2..])))
        .collect();
    let (streams, stream_window, frame_size) = ((3, 256), (4, 4 << 20), (5, 1 << 20));
    assert!(
        [streams, stream_window, frame_size]
            .iter()
            .all(|setting| settings.contains(setting)),
        "{settings:?}"
    );
    assert_eq!(number(payload(WINDOW_UPDATE)) + 65_535, 8 << 20);
    assert_eq!(payload(PING).len(), 8);
}

#[test]
fn client_that_opens_and_resets_streams_without_end_is_cut_off() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep"]);
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    for id in (1u32..20_000).step_by(2) {
        // HEADERS for `POST http://a/`, then RST_STREAM with CANCEL.
        bytes.extend(
            [
                &[0, 0, 6, 1, 4][..],
                &id.to_be_bytes(),
                b"\x83\x86\x84\x01\x01a",
            ]
            .concat(),
        );
        bytes.extend([&[0, 0, 4, 3, 0][..], &id.to_be_bytes(), &[0, 0, 0, 8]].concat());
    }
    let mut stream = connect(&server);
    // The server may hang up before it has all of it.
    let _ = stream.write_all(&bytes);
    let ended = stream.read_to_end(&mut Vec::new());
    assert!(
        ended.is_ok()
            || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset)
    );
    sandbox
        .haulyard(["health", "--server", &server.address])
        .run()
        .ok();
}

#[test]
fn unfinished_greeting_is_dropped_with_or_without_tls() {
    let sandbox = Sandbox::new();
    Authority::new(&sandbox.path("")).issue("server");
    for (tls, begun) in [
        (&[][..], &b"PRI * HT"[..]),
        (
            &["--tls-cert", "server.pem", "--tls-key", "server.key"],
            b"\x16\x03\x01",
        ),
    ] {
        let server = sandbox.serve([&["kvsweep", "--handshake-timeout", "200ms"], tls].concat());
        let mut stream = connect(&server);
        // If this thread is held up, the server hangs up first, and answers these bytes with a reset.
        let _ = stream.write_all(begun);
        assert!(matches!(
            stream.read(&mut [0]).map_err(|error| error.kind()),
            Ok(0) | Err(std::io::ErrorKind::ConnectionReset | std::io::ErrorKind::BrokenPipe)
        ));
    }
}

#[test]
fn accepted_sockets_send_without_delay() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep"]);
    let client = connect(&server);
    let process = pidfd_open(pid(&server), PidfdFlags::empty()).unwrap();
    wait_until("the server's end to have TCP_NODELAY", || {
        let sockets =
            (0..100).filter_map(|fd| pidfd_getfd(&process, fd, PidfdGetfdFlags::empty()).ok());
        sockets.map(TcpStream::from).any(|socket| {
            socket.peer_addr().ok() == client.local_addr().ok() && socket.nodelay().unwrap()
        })
    });
}

#[test]
fn accepting_backs_off_when_descriptors_run_out_and_recovers() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep"]);
    let limit = Some(server.process.open_files() as u64 + 4);
    prlimit(
        Some(pid(&server)),
        Resource::Nofile,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )
    .unwrap();

    let clients: Vec<_> = (0..20).map(|_| connect(&server)).collect();
    let failures = || server.log().matches("cannot accept a connection").count();
    wait_until("several tries", || failures() >= 7);
    // A loop without waits would have tried thousands of times between two looks.
    assert!(failures() < 30, "{}", failures());
    drop(clients);
    wait_until("recovery", || {
        sandbox
            .haulyard(["health", "--server", &server.address])
            .run()
            .code
            == Some(0)
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn old_connections_are_replaced_without_a_failed_call() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["iplocate", "chunkstore", "--max-connection-age", "50ms"]);
    let connection = server.connection();
    let (sender, messages) = futures::channel::mpsc::unbounded();
    sender.unbounded_send(header("slow")).unwrap();
    let mut chunks = connection.chunkstore();
    let upload = tokio::spawn(async move { chunks.write(messages).await });

    let start = std::time::Instant::now();
    let callers = [(); 16].map(async |()| {
        while start.elapsed() < Duration::from_secs(1) {
            assert_eq!(city(&connection).await.unwrap(), "福州市");
        }
    });
    futures::future::join_all(callers).await;
    // The upload holds the first connection, so the look-ups have moved to another.
    while server.metric(&["haulyard_connections"]) < 2.0 {
        assert!(start.elapsed() < PATIENCE);
        city(&connection).await.unwrap();
    }
    sender.unbounded_send(finish()).unwrap();
    drop(sender);
    upload.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn drain_ends_watches_finishes_calls_and_ignores_silent_connections() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let _silent = connect(&server);
    let connection = server.connection();
    let mut watch = connection
        .health()
        .watch(HealthCheckRequest::default())
        .await
        .unwrap()
        .into_inner();
    assert_eq!(
        watch.message().await.unwrap().unwrap().status(),
        ServingStatus::Serving
    );
    let (sender, messages) = futures::channel::mpsc::unbounded();
    let upload = tokio::spawn(async move {
        connection
            .chunkstore()
            .write(stream::iter([header("a"), data(9)]).chain(messages))
            .await
    });
    wait_until("the upload", || {
        server.metric(&["haulyard_calls_in_flight", "\"Write\""]) == 1.0
    });

    server.process.signal(Signal::TERM);
    let mut rest: Vec<_> = watch.collect().await;
    assert_eq!(
        Fault::from(rest.pop().unwrap().unwrap_err()).reason,
        Reason::ShuttingDown
    );
    assert_eq!(
        rest.pop().unwrap().unwrap().status(),
        ServingStatus::NotServing
    );

    sender.unbounded_send(finish()).unwrap();
    drop(sender);
    assert_eq!(
        upload
            .await
            .unwrap()
            .unwrap()
            .into_inner()
            .object
            .unwrap()
            .size,
        9
    );
    assert!(
        !server
            .process
            .wait()
            .ok()
            .stderr
            .contains("--drain-timeout")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn drain_gives_up_on_a_stuck_call_at_its_deadline() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore", "--drain-timeout", "300ms"]);
    let mut client = server.connection().chunkstore();
    let stuck = tokio::spawn(async move {
        client
            .write(stream::iter([header("a")]).chain(stream::pending()))
            .await
    });
    wait_until("the upload", || {
        server.metric(&["haulyard_calls_in_flight", "\"Write\""]) == 1.0
    });
    assert!(server.stop().stderr.contains("--drain-timeout"));
    assert!(Fault::from(stuck.await.unwrap().unwrap_err()).is_transient());
}

#[test]
fn during_the_drain_delay_the_server_is_not_ready_but_serves() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep", "--drain-delay", "1h", "--drain-timeout", "2h"]);
    let run = |args: &[&str]| {
        sandbox
            .haulyard(args)
            .args(["--server", &server.address])
            .run()
    };
    server.process.signal(Signal::TERM);
    wait_until("NOT_SERVING", || run(&["health"]).text() == "NOT_SERVING\n");
    run(&["health", "--live"]).ok();
    run(&["job", "ls"]).ok();
}

#[test]
fn unix_socket_serves_outlives_a_kill_and_is_never_taken_from_a_live_server() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["kvsweep", "--listen", "unix:yard.sock"]);
    server.restart();
    sandbox
        .haulyard(["serve", "kvsweep", "--listen", "unix:yard.sock"])
        .run()
        .fails(1, "another program has that address");
    let address = format!("unix:{}", sandbox.path("yard.sock").display());
    sandbox
        .haulyard(["job", "ls", "--server", &address])
        .run()
        .ok();
    server.stop();
    assert!(!sandbox.path("yard.sock").exists());

    let file = sandbox.write("notes", "mine");
    sandbox
        .haulyard(["serve", "kvsweep", "--listen", "unix:notes"])
        .run()
        .fails(1, "cannot listen");
    assert_eq!(std::fs::read(file).unwrap(), b"mine");
}

//! Whose a server's job is, and when a command stops it.

use std::{io::Read, process::Stdio};

use super::{Sweeper, job_id};
use crate::support::{
    RunExt,
    process::Signal,
    redis::{Redis, RedisProxy},
    wait_until,
};

#[test]
fn ctrl_c_in_a_command_that_joined_leaves_the_job_to_the_one_that_started_it() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(2000));
    redis.fill(2000);
    let (proxy, server) = (
        RedisProxy::gated(redis.port, 500),
        sweeper.sandbox.serve(["kvsweep"]),
    );
    let mut command = sweeper.command(&proxy.url(), &format!("--server {}", server.address));
    let mut starter = command.start();
    proxy.wait_at_gate();

    let mut joiner = command.start();
    wait_until("the second command", || {
        joiner.stderr().contains("joining job")
    });
    joiner.signal(Signal::INT);
    let said = joiner.wait().fails(1, "interrupted").stderr;
    proxy.move_gate(None);
    assert!(said.contains(&job_id(&starter.wait().ok())));
    sweeper.expect(2000, 2000);
}

#[test]
fn closed_pipe_stops_the_servers_job_without_a_word() {
    let (redis, sweeper) = (Redis::start(), Sweeper::numbered(30_000));
    redis.fill(30_000);
    let (proxy, server) = (
        RedisProxy::gated(redis.port, 20_000),
        sweeper.sandbox.serve(["kvsweep"]),
    );
    let mut sweep = sweeper
        .haulyard(&format!(
            "sweep {} --keys keys.txt --rate 30000 --server {}",
            proxy.url(),
            server.address
        ))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(sweep.stdout.take());
    let mut said = String::new();
    sweep
        .stderr
        .take()
        .unwrap()
        .read_to_string(&mut said)
        .unwrap();
    assert_eq!((sweep.wait().unwrap().code(), &*said), (Some(1), ""));
    assert!(
        sweeper
            .haulyard("job ls")
            .run()
            .ok()
            .text()
            .contains("cancelled")
    );
}

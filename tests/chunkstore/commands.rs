//! `haulyard chunk`, hosting the store and through a server.

use std::{
    ffi::OsStr,
    fs,
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    process::{Command, Stdio},
    thread,
};

use super::{MIB, data, disk_use};
use crate::support::{
    Process, RunExt, Sandbox, Server, free_port, process::Signal, proxy::CuttingProxy, wait_until,
};

/// `haulyard chunk` and the words of `line`.
pub fn chunk(sandbox: &Sandbox, line: &str) -> Command {
    sandbox.haulyard(["chunk"].into_iter().chain(line.split(' ')))
}

fn remote(sandbox: &Sandbox, address: &str, line: &str) -> Command {
    chunk(sandbox, &format!("{line} --server {address}"))
}

pub fn written(server: &Server) -> usize {
    server.metric(&["chunkstore_written_bytes"]) as usize
}

/// The address of a proxy for one connection, which passes on only the first `limit` bytes sent.
pub fn stalling(port: u16, limit: usize) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &server, &mut &client));
            let _ = io::copy(&mut (&client).take(limit as u64), &mut &server);
            let _ = io::copy(&mut &client, &mut io::sink());
            let _ = server.shutdown(Shutdown::Both);
        });
    });
    address
}

#[test]
fn objects_round_trip_through_files_and_pipes_and_across_a_restart() {
    let sandbox = Sandbox::new();
    let large = data(1, 5 * MIB + 1);
    sandbox.write("large", &large);
    chunk(&sandbox, "put hosted large --chunk-size 64KiB")
        .run()
        .ok();
    chunk(&sandbox, "put empty").run().ok();

    let mut server = sandbox.serve(["chunkstore"]);
    remote(&sandbox, &server.address, "put piped -")
        .run_with_input(&large)
        .ok();
    server.restart();
    let run = |line| remote(&sandbox, &server.address, line).run().ok();
    assert!(run("get hosted").stdout == large);
    assert_eq!(run("get empty").stdout, b"");
    assert_eq!(
        run("get piped --offset 1MiB --length 5").stdout,
        large[MIB..MIB + 5]
    );
    assert_eq!(run("get piped copy --json").json()[0]["size"], large.len());
    assert!(fs::read(sandbox.path("copy")).unwrap() == large);
    assert_eq!(run("stat hosted --json").json()[0]["chunks"], 81);
}

#[test]
fn stat_ls_and_rm_keep_to_their_family_and_prefix() {
    let sandbox = Sandbox::new();
    let run = |line| chunk(&sandbox, line).run();
    for line in [
        "put a/1",
        "put a/2",
        "put ab",
        "put a/3 --table t --family f",
    ] {
        run(line).ok();
    }
    let mut odd = chunk(&sandbox, "put --content-type text/plain --label from=a=b");
    odd.arg(OsStr::from_bytes(b"\xff\n"))
        .run_with_input(b"123456789")
        .ok();
    let stat = chunk(&sandbox, "stat")
        .arg(OsStr::from_bytes(b"\xff\n"))
        .run()
        .ok();
    for line in [
        "crc32c        0xe3069283",
        "label         from=a=b",
        "text/plain",
    ] {
        assert!(stat.text().contains(line), "{}", stat.text());
    }

    let keys = |line| {
        let listing = run(line).ok();
        let last_words = listing
            .text()
            .lines()
            .flat_map(|line| line.rsplit(' ').next());
        Vec::from_iter(last_words).join(" ")
    };
    assert_eq!(keys("ls"), r"a/1 a/2 ab \xff\n");
    assert_eq!(run("rm --prefix a/ --json").ok().json()[0]["deleted"], 2);
    assert_eq!(keys("ls a"), "ab");
    run("rm --prefix ").fails(2, "--all");
    run("rm --all").ok();
    assert_eq!(keys("ls"), "");
    assert_eq!(keys("ls --table t --family f"), "a/3");
}

#[test]
fn mistakes_get_one_sentence_and_the_right_status() {
    let sandbox = Sandbox::new();
    let run = |line: &str| chunk(&sandbox, line).run();
    run("put k").ok();
    sandbox.write("kept", "old");
    for (line, status, words) in [
        ("put k missing", 1, "cannot open missing"),
        ("put k --if-absent", 1, "already exists"),
        ("put k --if-generation 1", 1, "not 1"),
        ("put k --table a/b", 2, "cannot name a table"),
        ("get none kept", 1, "does not exist"),
        ("get k --offset 1", 1, "has 0 bytes"),
        ("stat none", 1, "does not exist"),
        ("rm none", 1, "does not exist"),
        ("put k --store .", 2, "is not a store"),
        ("put k --store kept", 1, "Not a directory"),
        (
            "ls --store gopher://name:hunter2@127.0.0.1:1",
            2,
            "unknown URL scheme",
        ),
        (
            &format!("put k --server 127.0.0.1:{}", free_port()),
            1,
            "cannot reach",
        ),
    ] {
        let stderr = run(line).fails(status, words).stderr;
        assert!(
            stderr.lines().count() == 1 && !stderr.contains("hunter2"),
            "{stderr}"
        );
    }
    run("put k --chunk-size 0").fails(2, "from 1 to 10,000,000");
    assert_eq!(fs::read(sandbox.path("kept")).unwrap(), b"old");
}

#[test]
fn second_process_is_told_who_holds_the_store() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let holder = format!("held by process {}; ", server.process.id());
    assert!(
        chunk(&sandbox, "ls")
            .run()
            .fails(1, &holder)
            .stderr
            .contains("--server")
    );
}

#[test]
fn killed_or_interrupted_client_leaves_the_old_object() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore", "--upload-expiry", "1s"]);
    let command = |line| remote(&sandbox, &server.address, line);
    command("put k").run_with_input(b"old").ok();
    for signal in [Signal::KILL, Signal::INT] {
        let before = written(&server);
        let mut client = Process::spawn_with_input(&mut command("put k"), Stdio::piped());
        let mut input = client.take_input();
        input.write_all(&data(1, 8 * MIB)).unwrap();
        wait_until("the data to arrive", || {
            written(&server) == before + 8 * MIB
        });
        // As in a shell, where Ctrl-C also ends the program that feeds the pipe.
        client.signal(signal);
        drop(input);
        assert_ne!(client.wait().code, Some(0));
        wait_until("the space to come back", || {
            disk_use(&sandbox.path("data")) < MIB
        });
        assert_eq!(command("get k").run().ok().stdout, b"old");
    }
}

#[test]
fn same_command_resumes_a_file_unless_its_contents_have_changed() {
    let sandbox = Sandbox::new();
    let mut server = sandbox.serve(["chunkstore"]);
    let path = sandbox.write("file", data(1, 24 * MIB));
    for tampered in [false, true] {
        let mut first = remote(&sandbox, &stalling(server.port, 12 * MIB), "put k file").start();
        wait_until("the data to arrive", || written(&server) > 11 * MIB);
        first.kill();
        server.stop();
        server.restart();

        if tampered {
            let file = fs::File::options().write(true).open(&path).unwrap();
            let modified = file.metadata().unwrap().modified().unwrap();
            file.write_all_at(b"other", 5).unwrap();
            file.set_modified(modified).unwrap();
        }
        let second = remote(&sandbox, &server.address, "put k file").run().ok();
        assert_eq!(
            second.stderr.contains("resuming after 11.00 MiB"),
            !tampered
        );
        let found = remote(&sandbox, &server.address, "get k").run().ok().stdout;
        assert!(found == fs::read(&path).unwrap());
        server.restart();
    }
}

#[test]
fn piped_upload_resumes_by_itself_after_a_dropped_connection() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["chunkstore"]);
    let proxy = CuttingProxy::to(server.port);
    let whole = data(1, 20 * MIB);
    proxy.cut_after(9 * MIB as u64);
    remote(&sandbox, &proxy.address, "put k")
        .run_with_input(&whole)
        .ok();
    assert!(remote(&sandbox, &server.address, "get k").run().ok().stdout == whole);
}

#[test]
fn commands_that_host_the_store_give_space_back_too() {
    let sandbox = Sandbox::new();
    for len in [3 * MIB, 400_000] {
        for round in 0..15 {
            chunk(&sandbox, "put k")
                .run_with_input(&data(round, len))
                .ok();
        }
        assert!(disk_use(&sandbox.path("data")) < len + 3 * MIB / 2);
        assert!(chunk(&sandbox, "get k").run().ok().stdout == data(14, len));
    }
}

#[test]
fn pipeline_rewrites_an_object_and_a_failed_one_does_not_empty_it() {
    let sandbox = Sandbox::new();
    chunk(&sandbox, "put a").run_with_input(b"1\n2\n").ok();
    let mut pipeline = Command::new("sh");
    pipeline
        .args([
            "-c",
            r#""$0" chunk get a | sort -r | "$0" chunk put a"#,
            env!("CARGO_BIN_EXE_haulyard"),
        ])
        .env("HAULYARD_DATA", sandbox.path("data"));
    pipeline.run().ok();
    chunk(&sandbox, "put a")
        .run_with_input(b"")
        .fails(1, "the pipe was empty");
    assert_eq!(chunk(&sandbox, "get a").run().ok().text(), "2\n1\n");

    chunk(&sandbox, "put new").run_with_input(b"").ok();
    chunk(&sandbox, "put a /dev/null").run().ok();
    assert_eq!(chunk(&sandbox, "get a").run().ok().text(), "");
}

#[test]
fn store_that_is_not_there_does_not_pass_for_an_empty_one() {
    let sandbox = Sandbox::new();
    for line in [
        "verify",
        "copy --to other",
        "ls",
        "rm --all",
        "get k",
        "stat k",
    ] {
        chunk(&sandbox, &format!("{line} --store absent"))
            .run()
            .fails(1, "there is no store in absent");
    }
    assert!(!sandbox.path("absent").exists());
}

//! The one job mechanism, through `haulyard job`.

use std::fs;

use futures::TryStreamExt;
use haulyard::{
    client::{Fault, Reason, jobs},
    proto::kvsweep::v1 as sweep,
};

use super::{endless_fetch, redis_with_keys};
use crate::support::{
    RunExt, Sandbox,
    ftp::{FtpServer, PASSWORD},
    process::Signal,
    redis::RedisProxy,
    wait_until,
};

fn state(sandbox: &Sandbox, id: &str) -> String {
    let job = sandbox
        .haulyard(["job", "show", id, "--json"])
        .run()
        .ok()
        .json()
        .remove(0);
    job["info"]["state"]
        .as_str()
        .unwrap()
        .replace("JOB_STATE_", "")
}

fn request(url: &str, id: &str, key: &str) -> sweep::CreateJobRequest {
    sweep::CreateJobRequest {
        url: url.into(),
        id: id.into(),
        keys: vec![key.into()],
        ..Default::default()
    }
}

#[test]
fn job_of_one_command_is_watched_and_cancelled_from_another() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let (mut command, id) = endless_fetch(&sandbox, &ftp, &[]);
    let mut watcher = sandbox.haulyard(["job", "watch", &id]).start();
    sandbox
        .haulyard(["job", "rm", &id])
        .run()
        .fails(1, &format!("running in process {}", command.id()));

    assert!(
        sandbox
            .haulyard(["job", "cancel", &id])
            .run()
            .ok()
            .text()
            .contains("cancelled")
    );
    command.wait().fails(1, "cancelled");
    watcher.wait().fails(1, "cancelled");
    sandbox.haulyard(["job", "rm", &id]).run().ok();
    sandbox
        .haulyard(["job", "show", &id])
        .run()
        .fails(1, "there is no job");
}

#[test]
fn same_command_carries_on_after_ctrl_c_or_kill_and_no_server_takes_its_job() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let (mut command, id) = endless_fetch(&sandbox, &ftp, &[]);
    wait_until("the job to begin", || sandbox.path("in").exists());
    command.signal(Signal::INT);
    command.wait().fails(1, "run its command again");

    let (mut command, again) = endless_fetch(&sandbox, &ftp, &[]);
    assert_eq!(again, id);
    command.kill();
    let server = sandbox.serve(["fetch"]);
    assert_eq!(state(&sandbox, &id), "INTERRUPTED");
    sandbox
        .haulyard(["job", "retry", &id, "--server", &server.address])
        .run()
        .fails(1, "without --server");

    let (mut command, other) = endless_fetch(&sandbox, &ftp, &["--recursive"]);
    assert_ne!(other, id);
    command.kill();
    assert_eq!(endless_fetch(&sandbox, &ftp, &[]).1, id);
}

#[test]
fn servers_job_outlives_its_caller_and_resumes_after_a_kill() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let mut server = sandbox.serve(["fetch"]);
    let (mut command, id) = endless_fetch(
        &sandbox,
        &ftp,
        &["--server", &server.address, "--poll", "100ms"],
    );
    command.kill();
    server.process.kill();
    assert_eq!(state(&sandbox, &id), "INTERRUPTED");
    sandbox
        .haulyard(["job", "retry", &id])
        .run()
        .fails(1, "with --server");

    server.restart();
    ftp.put("a", "one");
    wait_until("the file", || sandbox.path("data/files/in/a").exists());
}

#[test]
fn fetch_and_sweep_ride_through_sigterm_and_their_commands_see_them_finish() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let contents = crate::support::random_bytes(1, 3 << 20);
    ftp.put("big", &contents);
    let redis = redis_with_keys(&sandbox, 6000);
    let mut server = sandbox.serve(["fetch", "kvsweep"]);
    let start = |args: &[&str]| {
        sandbox
            .haulyard(args)
            .args(["--server", &server.address])
            .start()
    };
    let proxy = RedisProxy::gated(redis.port, 3000);
    let mut sweep = start(&[
        "sweep",
        &proxy.url(),
        "--keys",
        "keys",
        "--format",
        "tsv",
        "--out",
        "out",
    ]);
    proxy.wait_at_gate();
    let mut fetch = start(&["fetch", &ftp.url(), "in", "--delete", "--bandwidth", "1MiB"]);
    wait_until("both jobs to be under way", || {
        server.metric(&["_jobs_running"]) == 2.0
    });

    assert!(!server.stop().stderr.contains("--drain-timeout"));
    assert_eq!(
        sandbox
            .haulyard(["job", "ls"])
            .run()
            .ok()
            .text()
            .matches("interrupted")
            .count(),
        2
    );
    server.restart();
    proxy.move_gate(None);
    fetch.wait().ok();
    sweep.wait().ok();

    assert!(fs::read(sandbox.path("data/files/in/big")).unwrap() == contents);
    assert!(!ftp.path("big").exists());
    let mut lines: Vec<_> = fs::read_to_string(sandbox.path("out"))
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect();
    let mut expected: Vec<_> = (0..6000).map(|n| format!("key:{n}\tvalue:{n}")).collect();
    lines.sort();
    expected.sort();
    assert!(lines == expected);
    assert_eq!(
        sandbox
            .haulyard(["job", "ls"])
            .run()
            .ok()
            .text()
            .matches("succeeded")
            .count(),
        2
    );
}

#[test]
fn failed_job_is_retried_with_a_new_password() {
    let (sandbox, ftp) = (Sandbox::new(), super::ftp_that_checks_passwords());
    ftp.put("a", "one");
    let failed = sandbox
        .haulyard([
            "fetch",
            &ftp.url().replace(PASSWORD, "wrong"),
            "in",
            "--json",
        ])
        .run()
        .fails(1, "");
    let id = failed.json()[0]["info"]["id"].as_str().unwrap().to_owned();
    assert_eq!(state(&sandbox, &id), "FAILED");

    sandbox
        .haulyard(["job", "retry", &id])
        .env("HAULYARD_PASSWORD", PASSWORD)
        .current_dir("/")
        .run()
        .ok();
    assert_eq!(fs::read(sandbox.path("in/a")).unwrap(), b"one");
}

#[tokio::test(flavor = "multi_thread")]
async fn chosen_id_makes_creating_idempotent_and_lists_turn_pages() {
    let sandbox = Sandbox::new();
    let redis = redis_with_keys(&sandbox, 1);
    let server = sandbox.serve(["kvsweep"]);
    let connection = server.connection();
    let create = async |id, key| {
        connection
            .kvsweep()
            .create_job(request(&redis.url(), id, key))
            .await
            .map_err(Fault::from)
    };

    for created in
        futures::future::join_all(["c", "a", "b", "a", "a"].map(|id| create(id, "key:0"))).await
    {
        created.unwrap();
    }
    assert_eq!(
        create("a", "other").await.unwrap_err().reason,
        Reason::JobIdTaken
    );
    assert_eq!(
        create("../a", "other").await.unwrap_err().reason,
        Reason::BadRequest
    );

    let (mut pages, mut page_token) = (Vec::new(), String::new());
    while pages.is_empty() || !page_token.is_empty() {
        let page = connection
            .kvsweep()
            .list_jobs(sweep::ListJobsRequest {
                page_size: 2,
                page_token,
            })
            .await
            .unwrap()
            .into_inner();
        pages.push(
            page.jobs
                .into_iter()
                .map(|job| job.info.unwrap().id)
                .collect::<String>(),
        );
        page_token = page.next_page_token;
    }
    assert_eq!(pages, ["ab", "c"]);
    let last = jobs::watch::<sweep::Job>(&connection, "a")
        .try_collect::<Vec<_>>()
        .await
        .unwrap()
        .pop()
        .unwrap();
    assert_eq!(last.progress.unwrap().found, 1);
}

#[test]
fn jobs_past_the_limit_are_refused_until_one_ends() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let redis = redis_with_keys(&sandbox, 1);
    let server = sandbox.serve(["fetch", "kvsweep", "--max-jobs", "1"]);
    let (_command, id) = endless_fetch(&sandbox, &ftp, &["--server", &server.address]);
    let sweep = || {
        sandbox
            .haulyard([
                "sweep",
                &redis.url(),
                "--keys",
                "keys",
                "--server",
                &server.address,
            ])
            .run()
    };
    sweep().fails(1, "--max-jobs");
    sandbox
        .haulyard(["job", "cancel", &id, "--server", &server.address])
        .run()
        .ok();
    sweep().ok();
}

#[test]
fn jobs_expire_by_their_makers_retention_but_not_one_that_waits_for_its_server() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    sandbox.haulyard(["fetch", &ftp.url(), "kept"]).run().ok();
    let mut server = sandbox.serve(["fetch", "--job-retention", "0s"]);
    sandbox
        .haulyard(["fetch", &ftp.url(), "brief", "--server", &server.address])
        .run()
        .ok();
    let (_command, id) = endless_fetch(&sandbox, &ftp, &["--server", &server.address]);
    server.stop();

    // Expiry has just had its turn, and the next is an hour away, or a retention if that is less.
    for _ in 0..2 {
        assert!(
            sandbox
                .haulyard(["job", "ls"])
                .run()
                .ok()
                .text()
                .contains("brief")
        );
    }
    sandbox
        .haulyard(["job", "ls", "--job-retention", "0s"])
        .run()
        .ok();
    let left = sandbox.haulyard(["job", "ls"]).run().ok();
    assert!(
        left.text().contains("kept") && !left.text().contains("brief"),
        "{}",
        left.text()
    );
    assert_eq!(state(&sandbox, &id), "INTERRUPTED");
}

#[test]
fn server_that_started_first_hands_its_jobs_to_the_next() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let mut old = sandbox.serve(["fetch"]);
    let (_command, _) = endless_fetch(&sandbox, &ftp, &["--server", &old.address]);
    let new = sandbox.serve(["fetch"]);
    old.stop();
    wait_until("the takeover", || {
        new.metric(&["fetch_jobs_running"]) == 1.0
    });
}

#[test]
fn damaged_record_can_be_removed_and_a_newer_one_is_left_untouched() {
    let (sandbox, ftp) = (Sandbox::new(), FtpServer::vsftpd());
    let job = sandbox
        .haulyard(["fetch", &ftp.url(), "in", "--json"])
        .run()
        .ok()
        .json()
        .remove(0);
    let id = job["info"]["id"].as_str().unwrap();
    let record = sandbox.path(format!("data/jobs/fetch/{id}/record"));
    let mut bytes = fs::read(&record).unwrap();

    bytes[8] = 2;
    fs::write(&record, &bytes).unwrap();
    sandbox
        .haulyard(["job", "rm", id, "--job-retention", "0s"])
        .run()
        .fails(1, "version 2 job record");
    assert_eq!(fs::read(&record).unwrap(), bytes);

    (bytes[8], bytes[20]) = (1, !bytes[20]);
    fs::write(&record, &bytes).unwrap();
    assert!(
        sandbox
            .haulyard(["job", "ls"])
            .run()
            .ok()
            .text()
            .contains("is damaged")
    );
    sandbox.haulyard(["job", "rm", id]).run().ok();
    assert!(!record.exists());
}

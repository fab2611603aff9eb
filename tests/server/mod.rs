//! What all four services share: the server, its settings, and jobs.

mod calls;
mod connections;
mod credentials;
mod defaults;
mod jobs;
mod layout;
mod observing;
mod overload;
mod proxies;
mod secrets;
mod settings;
mod suite;
mod usage;

use haulyard::{
    client::{Connection, Fault},
    proto::{
        chunkstore::v1::{Finish, WriteHeader, WriteRequest, write_request::Step},
        iplocate::v1::LocateRequest,
    },
};

use crate::support::{
    Process, RunExt, Sandbox,
    ftp::{Brand, FtpServer},
    redis::Redis,
    wait_for,
};

const LOCATE: &str = "haulyard.iplocate.v1.IpLocateService/Locate";
const DOWNLOAD: &str = "haulyard.fetch.v1.FetchService/Download";
const SWEEP: &str = "haulyard.kvsweep.v1.KvSweepService/Sweep";

/// The tests' vsftpd takes any password.
fn ftp_that_checks_passwords() -> FtpServer {
    FtpServer::start(Brand::ProFtpd, "ftp", &[])
}

async fn city(connection: &Connection) -> Result<String, Fault> {
    let request = LocateRequest {
        ip: "1.0.1.1".into(),
    };
    Ok(connection
        .iplocate()
        .locate(request)
        .await?
        .into_inner()
        .city)
}

fn header(key: &str) -> WriteRequest {
    WriteRequest {
        step: Some(Step::Header(WriteHeader {
            key: key.into(),
            ..Default::default()
        })),
    }
}

fn data(length: usize) -> WriteRequest {
    WriteRequest {
        step: Some(Step::Data(vec![7; length].into())),
    }
}

fn finish() -> WriteRequest {
    WriteRequest {
        step: Some(Step::Finish(Finish::default())),
    }
}

/// Starts a fetch into `in` that never ends by itself, and gives its id. `more` may name a server.
fn endless_fetch(sandbox: &Sandbox, ftp: &FtpServer, more: &[&str]) -> (Process, String) {
    let command = sandbox
        .haulyard(["fetch", &ftp.url(), "in", "--watch"])
        .args(more)
        .start();
    let id = wait_for("the job to run", || {
        let running = |job: &serde_json::Value| job["info"]["state"] == "JOB_STATE_RUNNING";
        let job = sandbox
            .haulyard(["job", "ls", "--json"])
            .run()
            .ok()
            .json()
            .into_iter()
            .find(running)?;
        Some(job["info"]["id"].as_str()?.to_owned())
    });
    (command, id)
}

/// A Redis with `count` keys, which the sandbox's file `keys` lists.
fn redis_with_keys(sandbox: &Sandbox, count: usize) -> Redis {
    let redis = Redis::start();
    redis.fill(count);
    sandbox.write(
        "keys",
        (0..count).map(|n| format!("key:{n}\n")).collect::<String>(),
    );
    redis
}

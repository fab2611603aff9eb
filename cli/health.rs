//! `haulyard health`: one health check, with the answer as the exit status.

use std::{process::ExitCode, time::Duration};

use haulyard::{
    base::{Fault, Reason},
    client::Connection,
    server::{DEFAULT_ADDRESS, LIVENESS},
    suite::Name,
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus};

use crate::{output, shell::Shell};

/// Ask a running server whether it is serving, and exit 0 if it is
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard health iplocate --server 127.0.0.1:50051")]
pub struct Args {
    /// One service [default: all that the server runs]
    service: Option<Name>,

    /// Ask only whether the process answers, even if it is starting or draining
    #[arg(long, conflicts_with = "service")]
    live: bool,

    /// How long to wait for the answer
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let address = shell
        .globals
        .server
        .clone()
        .map_or_else(|| DEFAULT_ADDRESS.parse(), Ok)?;
    let mut client = Connection::open(&address, &shell.globals.credentials()?)?.health();
    let service = if args.live {
        LIVENESS
    } else {
        args.service.map_or("", Name::in_grpc)
    };
    let check = client.check(HealthCheckRequest {
        service: service.into(),
    });
    let reply = tokio::time::timeout(args.timeout, check)
        .await
        .map_err(|_| {
            let message = format!(
                "{address} did not answer in {}",
                humantime::format_duration(args.timeout)
            );
            Fault::new(Reason::DeadlineExceeded, message)
        })??;

    let status = reply.get_ref().status();
    match shell.json {
        true => output::line(serde_json::json!({ "status": status.as_str_name() }))?,
        false => output::line(status.as_str_name())?,
    }
    Ok(if status == ServingStatus::Serving {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

//! The `haulyard` command. It parses, runs one command, and turns the result into an exit status:
//! 0 all done, 1 failed or incomplete, 2 bad usage.

mod chunk;
mod fetch;
mod follow;
mod health;
mod ip;
mod job;
mod logs;
mod output;
mod serve;
mod settings;
mod shell;
mod sweep;
mod usage;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use haulyard::base::{Fault, Reason};

use crate::shell::Shell;

// glibc's allocator gives large buffers back to the system after each message, and faults them in again.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Drain FTP hosts, store byte streams, sweep Redis and locate IP addresses.
///
/// Each command hosts its service in its own process, unless --server names a running one.
#[derive(Parser)]
#[command(
    name = "haulyard",
    version,
    max_term_width = 120,
    after_help = "Example:\n  haulyard ip locate 1.0.1.1"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Global options")]
    globals: shell::Globals,
}

#[derive(Subcommand)]
#[allow(
    clippy::large_enum_variant,
    reason = "there is one, for the life of the process"
)]
enum Command {
    Serve(serve::Args),
    Fetch(fetch::Args),
    Chunk(chunk::Args),
    Sweep(sweep::Args),
    Ip(ip::Args),
    Job(job::Args),
    Health(health::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(haulyard completions bash)")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let runtime = tokio::runtime::Runtime::new().expect("the system allows threads");
    let result = runtime.block_on(run());
    // A thread may still wait on standard input, or on work that the drain's deadline gave up on.
    runtime.shutdown_background();
    result.unwrap_or_else(|fault| {
        if !output::is_closed_pipe(&fault) {
            output::note(format_args!("haulyard: {fault}"));
        }
        match fault.reason {
            Reason::BadRequest | Reason::BadUrl => ExitCode::from(2),
            _ => ExitCode::FAILURE,
        }
    })
}

async fn run() -> Result<ExitCode, Fault> {
    let mut root = usage::without_variable_values(Cli::command());
    let matches = root
        .try_get_matches_from_mut(std::env::args_os())
        .unwrap_or_else(|error| {
            usage::naming_variable(usage::without_password(error), &root).exit()
        });
    usage::refuse_unknown_variables(&root)?;
    let Cli { command, globals } =
        Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    raise_file_limit();
    if let Command::Serve(_) = command {
        return serve::run().await;
    }
    if globals.server.is_some() {
        usage::refuse_server_settings(&matches)?;
    }
    logs::start(&globals.logs, logs::Use::Command);
    let shell = Shell::new(globals)?;
    let command = async {
        match command {
            Command::Serve(_) => unreachable!("handled above"),
            Command::Fetch(args) => fetch::run(args, &shell).await,
            Command::Chunk(args) => chunk::run(args, &shell).await,
            Command::Sweep(args) => sweep::run(args, &shell).await,
            Command::Ip(args) => ip::run(args, &shell).await,
            Command::Job(args) => job::run(args, &shell).await,
            Command::Health(args) => health::run(args, &shell).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "haulyard", &mut script);
                output::line(String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
            }
        }
    };
    shell.run(Box::pin(command)).await
}

/// The usual soft limit of 1,024 is less than one job with 256 connections needs.
fn raise_file_limit() {
    use rustix::process::{Resource::Nofile, getrlimit, setrlimit};
    let mut limit = getrlimit(Nofile);
    limit.current = limit.maximum;
    // Where the system refuses, the old limit stands.
    let _ = setrlimit(Nofile, limit);
}

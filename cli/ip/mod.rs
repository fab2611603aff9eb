//! `haulyard ip`: looks up addresses, enriches files, and checks, exports and reloads tables.

mod report;

use std::{
    io::{IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use haulyard::{
    base::{
        Fault, IoContext, blocking,
        streams::{self, Output},
    },
    client::{self, Connection},
    iplocate::{Config, enrich},
    proto::iplocate::v1::{
        BatchLocateRequest, GetTableRequest, GetTableResponse, LocateResponse, ReloadRequest,
        Status,
    },
    suite::Selection,
};

use crate::{output, shell::Shell};

/// Turn IP addresses into a country, province, city and IDC
#[derive(clap::Args)]
#[command(after_help = "Example:\n  haulyard ip locate 1.0.1.1")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Look up addresses. Exits 1 if one is invalid
    #[command(after_help = "Example:\n  haulyard ip locate 1.0.1.1 240e:3b7::1")]
    Locate {
        /// IPv4 or IPv6 addresses
        #[arg(required = true, value_name = "ADDRESS")]
        addresses: Vec<String>,
        #[command(flatten, next_help_heading = "Table")]
        config: Config,
    },
    /// Add country, province, city and idc to each row of CSV, TSV, JSON Lines, an access log or a list
    #[command(
        after_help = "Example:\n  haulyard ip enrich visits.csv.gz --column ip --out located.csv"
    )]
    Enrich {
        /// The input, which may be packed with gzip or zstd [default: standard input]
        file: Option<PathBuf>,
        /// The output, packed if its name ends in .gz or .zst [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
        #[command(flatten)]
        options: enrich::Options,
        #[command(flatten, next_help_heading = "Table")]
        config: Config,
    },
    /// Report on the table: its rows, what cleaning changed, and its overlaps
    #[command(after_help = "Example:\n  haulyard ip check --ip-table IP.csv")]
    Check {
        #[command(flatten, next_help_heading = "Table")]
        config: Config,
    },
    /// Write the cleaned table as a snapshot, which --ip-table reads
    #[command(after_help = "Example:\n  haulyard ip export ip.snapshot --ip-table IP.csv")]
    Export {
        /// The snapshot [default: standard output]
        file: Option<PathBuf>,
        /// What the snapshot says of its data and date [default: where the table came from]
        #[arg(long, value_name = "TEXT")]
        description: Option<String>,
        #[command(flatten, next_help_heading = "Table")]
        config: Config,
    },
    /// Have a server read its table again
    #[command(after_help = "Example:\n  haulyard ip reload --server localhost:50051")]
    Reload {
        /// Accept a file that has lost over a tenth of its rows
        #[arg(long)]
        force: bool,
    },
}

pub async fn run(args: Args, shell: &Shell) -> Result<ExitCode, Fault> {
    let connect = |config| {
        shell.connect(Selection {
            iplocate: Some(config),
            ..Selection::default()
        })
    };
    if let Command::Enrich { out, config, .. }
    | Command::Export {
        file: out, config, ..
    } = &args.command
    {
        config
            .ip_table
            .iter()
            .try_for_each(|table| streams::keep_input(table, out.as_deref()))?;
    }
    match args.command {
        Command::Locate { addresses, config } => {
            return locate(&connect(config).await?, &addresses, shell).await;
        }
        Command::Enrich {
            file,
            out,
            mut options,
            mut config,
        } => {
            // With no table to read, there is only one thing that --encoding can mean.
            if config.ip_table.is_empty() {
                options.input_encoding = options.input_encoding.or(config.encoding.take());
            }
            enrich(connect(config), file, out, options, shell).await?;
        }
        Command::Check { config } => {
            let reply = get_table(&connect(config).await?).await?;
            match shell.json {
                true => output::line(output::json(&reply))?,
                false => output::line(report::table(&reply.table.unwrap_or_default()))?,
            }
            if !reply.reload_error.is_empty() {
                let cause = reply.reload_error;
                output::note(format_args!(
                    "haulyard: the latest reload was refused: {cause}"
                ));
                return Ok(ExitCode::FAILURE);
            }
        }
        Command::Export {
            file,
            description,
            config,
        } => {
            export(&connect(config).await?, file, description, shell).await?;
        }
        Command::Reload { .. } if !shell.is_remote() => {
            return Err(Fault::bad_request(
                "only a server can reload; name it with --server",
            ));
        }
        Command::Reload { force } => {
            let mut client = connect(Config::default()).await?.iplocate();
            let reply = client.reload(ReloadRequest { force }).await?.into_inner();
            match shell.json {
                true => output::line(output::json(&reply))?,
                false => output::line(report::table(&reply.table.unwrap_or_default()))?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn get_table(connection: &Connection) -> Result<GetTableResponse, Fault> {
    let reply = connection.iplocate().get_table(GetTableRequest {}).await?;
    Ok(reply.into_inner())
}

/// Nobody chose the built-in table, so its user is told what it is and how old.
async fn credit_built_in(connection: &Connection) -> Result<(), Fault> {
    let sources = get_table(connection)
        .await?
        .table
        .unwrap_or_default()
        .sources;
    if let Some(source) = sources.iter().find(|source| source.name == "built-in") {
        output::note(format_args!("Built-in table: {}", source.description));
    }
    Ok(())
}

async fn locate(connection: &Connection, ips: &[String], shell: &Shell) -> Result<ExitCode, Fault> {
    let mut invalid = Vec::new();
    // Few enough that even the longest names fit in a reply.
    for ips in ips.chunks(200) {
        let request = BatchLocateRequest { ips: ips.to_vec() };
        let results = connection
            .iplocate()
            .batch_locate(request)
            .await?
            .into_inner()
            .results;
        let lines = results
            .iter()
            .map(|result| report::answer(result, shell.json));
        output::line(lines.collect::<Vec<_>>().join("\n"))?;
        let is_invalid = |result: &LocateResponse| result.status() == Status::Invalid;
        invalid.extend(results.into_iter().filter(is_invalid));
    }
    if !shell.json {
        credit_built_in(connection).await?;
    }
    let Some((first, rest)) = invalid.split_first() else {
        return Ok(ExitCode::SUCCESS);
    };
    let others = match rest.len() {
        0 => String::new(),
        others => format!(" ({} are invalid in all)", others + 1),
    };
    output::note(format_args!(
        "haulyard: {:?} is not an IP address{others}",
        first.ip
    ));
    Ok(ExitCode::FAILURE)
}

/// Opens the files before connecting, so that a mistyped name does not wait for a table to load.
async fn enrich(
    connect: impl Future<Output = Result<Connection, Fault>>,
    file: Option<PathBuf>,
    out: Option<PathBuf>,
    options: enrich::Options,
    shell: &Shell,
) -> Result<(), Fault> {
    let name = streams::input_name(file.as_deref());
    let to_stdout = streams::named(out.as_deref()).is_none();
    let open = move || {
        Ok::<_, Fault>((
            streams::open(file.as_deref())?,
            Output::compressed(out.as_deref())?,
        ))
    };
    let (input, output) = blocking(open).await?;
    let connection = connect.await?;

    let size = input.metadata().ok().filter(|file| file.is_file());
    let bar = output::bytes_bar(size.map(|file| file.len()));
    if to_stdout && std::io::stdout().is_terminal() {
        bar.finish_and_clear();
    }
    let input = bar.wrap_read(input);
    let input = blocking(|| streams::decompressed(input)).await;
    let input = input.doing(|| format!("read {name}"))?;
    let counts = enrich::enrich(&connection, input, &name, output, options).await;
    bar.finish_and_clear();

    let counts = counts?;
    if shell.json {
        let summary = serde_json::to_string(&counts).expect("numbers are valid JSON");
        // The rows have standard output to themselves.
        match to_stdout {
            true => output::note(summary),
            false => output::line(summary)?,
        }
        return Ok(());
    }
    let enrich::Counts {
        rows,
        found,
        not_found,
        invalid,
    } = counts;
    output::note(format_args!(
        "{rows} rows: {found} found, {not_found} not found, {invalid} invalid"
    ));
    // The work is done, and a server that has gone since does not undo it.
    credit_built_in(&connection).await.or(Ok(()))
}

async fn export(
    connection: &Connection,
    file: Option<PathBuf>,
    description: Option<String>,
    shell: &Shell,
) -> Result<(), Fault> {
    let to_stdout = streams::named(file.as_deref()).is_none();
    if to_stdout && std::io::stdout().is_terminal() {
        return Err(Fault::bad_request(
            "a snapshot is binary; name a file for it",
        ));
    }
    let snapshot = client::iplocate::export(connection, &description.unwrap_or_default()).await?;
    let bytes = snapshot.len();
    let write = move || {
        let mut output = Output::create(file.as_deref())?;
        let name = output.name().to_owned();
        output
            .write_all(&snapshot)
            .doing(|| format!("write {name}"))?;
        output.finish().map(|()| name)
    };
    let name = blocking(write).await?;
    if shell.json && !to_stdout {
        return output::line(serde_json::json!({ "file": name, "bytes": bytes }));
    }
    output::note(format_args!("Wrote a snapshot of {bytes} bytes to {name}"));
    Ok(())
}

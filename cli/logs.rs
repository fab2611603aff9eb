//! Logs, on standard error: JSON from a server, text on a terminal and from a command.

use std::io::{self, IsTerminal, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{Layer, filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

use crate::output::BARS;

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// error, warn, info or debug [default: info for serve, otherwise warn]
    #[arg(
        long,
        global = true,
        env = "HAULYARD_LOG_LEVEL",
        value_name = "LEVEL",
        hide_short_help = true
    )]
    log_level: Option<LevelFilter>,

    /// How logs are written [default: json for serve when not on a terminal, otherwise text]
    #[arg(
        long,
        global = true,
        env = "HAULYARD_LOG_FORMAT",
        value_name = "FORMAT",
        hide_short_help = true
    )]
    log_format: Option<Format>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Server,
    Command,
}

pub fn start(options: &Options, by: Use) {
    let terminal = io::stderr().is_terminal();
    let (level, format) = match by {
        Use::Server if terminal => (LevelFilter::INFO, Format::Text),
        Use::Server => (LevelFilter::INFO, Format::Json),
        Use::Command => (LevelFilter::WARN, Format::Text),
    };
    let level = options.log_level.unwrap_or(level);
    // Protocol libraries log what they send, passwords included, so only these few are heard.
    let libraries =
        ["fjall", "lsm_tree", "opentelemetry"].map(|name| (name, level.min(LevelFilter::ERROR)));
    let filter = Targets::new()
        .with_target("haulyard", level)
        .with_targets(libraries);

    let layer = tracing_subscriber::fmt::layer()
        .with_writer(|| AboveBars)
        .with_ansi(terminal)
        .with_target(false);
    let layer = match options.log_format.unwrap_or(format) {
        Format::Text => layer.boxed(),
        Format::Json => layer
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(layer)
        .init();
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = std::backtrace::Backtrace::capture();
        tracing::error!(%backtrace, "{panic}");
    }));
}

struct AboveBars;

impl Write for AboveBars {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        BARS.suspend(|| io::stderr().write_all(line))
            .map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

//! Server settings come from flags, then `HAULYARD_*` variables, then one TOML file.
//!
//! Each setting is defined once, as a flag. The file's entries are turned into flags, so all three
//! sources are parsed and checked by the same code.

use std::{
    ffi::OsString,
    path::{Path, PathBuf},
};

use clap::{Arg, ArgMatches, Command, CommandFactory, FromArgMatches, parser::ValueSource};
use haulyard::{
    base::{Fault, small},
    fetch::Feed,
};
use toml::{Table, Value};

use crate::{Cli, serve, shell::Globals, usage::without_password};

/// The file's tables. Each holds the flags under the `--help` heading of the same name.
const SECTIONS: [&str; 4] = ["fetch", "chunkstore", "kvsweep", "iplocate"];
/// Flags of `serve` that are not the server's settings.
const NOT_IN_FILE: [&str; 4] = ["config", "server", "json", "help"];
/// A service's settings as its variables and defaults give them.
pub fn defaults<T: clap::Args>() -> T {
    let matches = T::augment_args(Command::new("haulyard")).get_matches_from(["haulyard"]);
    T::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
}

/// Reads the settings of this process, which is `haulyard serve`.
pub fn for_serve() -> Result<(serve::Args, Globals), Fault> {
    let mut root = Cli::command();
    root.build();
    let mut words: Vec<_> = std::env::args_os().collect();
    let matches = root.clone().get_matches_from(&words);
    let given = matches
        .subcommand_matches("serve")
        .expect("the command is serve");
    if given.value_source("server") == Some(ValueSource::CommandLine) {
        return Err(Fault::bad_request(
            "--server is for commands; serve takes --listen",
        ));
    }

    let path = given.get_one::<PathBuf>("config");
    let in_file = |problem| {
        Fault::bad_request(format!(
            "{}: {problem}",
            path.map_or(Path::new(""), |path| path).display()
        ))
    };
    let mut feeds = Vec::new();
    if let Some(path) = path {
        let mut table = parse(&small::read_text(path)?).map_err(in_file)?;
        feeds = take_feeds(&mut table).map_err(in_file)?;
        let serve = root.find_subcommand("serve").expect("serve is a command");
        words.extend(as_flags(table, serve, given).map_err(in_file)?);
    }
    let parsed = root
        .try_get_matches_from(words)
        .and_then(|matches| Cli::from_arg_matches(&matches));
    let Cli { command, globals } =
        parsed.map_err(|error| in_file(first_paragraph(&without_password(error))))?;
    let crate::Command::Serve(mut args) = command else {
        unreachable!("the command is serve")
    };
    args.fetch.feeds = feeds;
    Ok((args, globals))
}

/// The parser's own message quotes the line, which may hold a password.
fn parse(text: &str) -> Result<Table, String> {
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().map_or(text, |span| &text[..span.start]);
        format!(
            "line {}: {}",
            before.matches('\n').count() + 1,
            error.message()
        )
    })
}

fn take_feeds(table: &mut Table) -> Result<Vec<Feed>, String> {
    let feeds = table
        .get_mut("fetch")
        .and_then(|fetch| fetch.as_table_mut()?.remove("feed"));
    feeds.map_or(Ok(Vec::new()), |feeds| {
        feeds
            .try_into()
            .map_err(|error: toml::de::Error| format!("[[fetch.feed]]: {}", error.message()))
    })
}

/// The file's settings as flags, less those that a flag or a variable has `given`.
fn as_flags(table: Table, serve: &Command, given: &ArgMatches) -> Result<Vec<OsString>, String> {
    let mut entries = Vec::new();
    for (key, value) in table {
        match (value, SECTIONS.into_iter().find(|section| *section == key)) {
            (Value::Table(inner), Some(section)) => {
                entries.extend(
                    inner
                        .into_iter()
                        .map(|(key, value)| (Some(section), key, value)),
                );
            }
            (value, _) => entries.push((None, key, value)),
        }
    }

    let (mut flags, mut positional) = (Vec::new(), vec!["--".into()]);
    for (found_in, key, value) in entries {
        let long = key.replace('_', "-");
        let arg = serve
            .get_arguments()
            .find(|arg| arg.get_long().unwrap_or(arg.get_id().as_str()) == long)
            .filter(|_| !NOT_IN_FILE.contains(&long.as_str()))
            .ok_or_else(|| {
                format!("there is no setting `{key}`; `haulyard serve --help` lists them")
            })?;
        match section(arg) {
            belongs if belongs == found_in => {}
            Some(section) => return Err(format!("`{key}` belongs under [{section}]")),
            None => return Err(format!("`{key}` belongs at the top, before any table")),
        }
        if given
            .value_source(arg.get_id().as_str())
            .is_some_and(|source| source != ValueSource::DefaultValue)
        {
            continue;
        }
        let values = match value {
            Value::Array(values) => values,
            value => vec![value],
        };
        for value in values {
            let text = match value {
                Value::Boolean(on) if !arg.get_action().takes_values() => {
                    flags.extend(on.then(|| format!("--{long}").into()));
                    continue;
                }
                Value::String(text) => text,
                Value::Integer(_) | Value::Float(_) | Value::Boolean(_) => value.to_string(),
                _ => return Err(format!("`{key}` takes text, a number or true or false")),
            };
            match arg.is_positional() {
                true => positional.push(text.into()),
                false => flags.push(format!("--{long}={text}").into()),
            }
        }
    }
    flags.extend(positional);
    Ok(flags)
}

/// The service that this is a setting of, if any.
pub fn section(arg: &Arg) -> Option<&'static str> {
    let heading = arg.get_help_heading()?;
    SECTIONS
        .into_iter()
        .find(|section| section.eq_ignore_ascii_case(heading))
}

fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text
        .trim_start_matches("error: ")
        .lines()
        .take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}

//! Mistakes in a command line that clap does not catch, or would explain badly.

use clap::{
    Arg, ArgMatches, Command, CommandFactory,
    error::{ContextKind, ContextValue},
    parser::ValueSource,
};
use haulyard::base::Fault;

use crate::{Cli, settings::section};

/// Variables that no flag reads: secrets, which a flag would show to every user of the machine,
/// and the tests' data.
const WITHOUT_FLAG: [&str; 4] = [
    "HAULYARD_TOKEN",
    "HAULYARD_PASSWORD",
    "HAULYARD_STORE_PASSWORD",
    "HAULYARD_PUBLIC_DATA",
];

/// With `--server`, a flag that sets up the service would be ignored, so it is refused.
pub fn refuse_server_settings(mut matches: &ArgMatches) -> Result<(), Fault> {
    let root = Cli::command();
    let serve = root.find_subcommand("serve").expect("serve is a command");
    let settings: Vec<_> = serve
        .get_arguments()
        .filter(|arg| section(arg).is_some())
        .collect();
    let mut command = &root;
    while let Some((name, inner)) = matches.subcommand() {
        (command, matches) = (command.find_subcommand(name).expect("it was parsed"), inner);
        for arg in command.get_arguments() {
            if let Some(long) = arg.get_long()
                && settings.iter().any(|setting| {
                    setting.get_long() == Some(long) && setting.get_env() == arg.get_env()
                })
                && matches.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine)
            {
                return Err(Fault::bad_request(format!(
                    "--{long} is a setting of the server; give it to `haulyard serve`, or leave out --server"
                )));
            }
        }
    }
    Ok(())
}

/// A misspelt `HAULYARD_SERVER` would otherwise send the work to the wrong place.
pub fn refuse_unknown_variables(root: &Command) -> Result<(), Fault> {
    let reads = |name: &str| {
        all_arguments(root).any(|arg| arg.get_env().is_some_and(|variable| variable == name))
    };
    for (name, _) in std::env::vars_os() {
        let name = name.to_string_lossy();
        // Kubernetes sets such names for every Service whose own name starts with "haulyard".
        let service_link =
            name.ends_with("_SERVICE_HOST") || name.ends_with("_PORT") || name.contains("_PORT_");
        if name.starts_with("HAULYARD_")
            && !service_link
            && !WITHOUT_FLAG.contains(&&*name)
            && !reads(&name)
        {
            return Err(Fault::bad_request(format!(
                "there is no setting {name}; `haulyard serve --help` lists them"
            )));
        }
    }
    Ok(())
}

/// clap quotes a value that it refuses, and one with an `@` may be a URL with a password.
pub fn without_password(mut error: clap::Error) -> clap::Error {
    for kind in [
        ContextKind::InvalidValue,
        ContextKind::InvalidArg,
        ContextKind::InvalidSubcommand,
    ] {
        if error
            .get(kind)
            .is_some_and(|value| value.to_string().contains('@'))
        {
            error.insert(kind, ContextValue::String("...@...".into()));
            error.remove(ContextKind::Suggested);
        }
    }
    error
}

/// `--help` would show what each variable holds, and a URL may hold a password.
pub fn without_variable_values(command: Command) -> Command {
    command
        .mut_args(|arg| {
            let takes_values = arg.get_action().takes_values();
            arg.hide_env_values(takes_values)
        })
        .mut_subcommands(without_variable_values)
}

/// clap blames a flag for a bad value even when the value came from the flag's variable.
pub fn naming_variable(mut error: clap::Error, root: &Command) -> clap::Error {
    let blamed = error.get(ContextKind::InvalidArg).map(ToString::to_string);
    let blamed = blamed.unwrap_or_default();
    let flag = blamed.split(' ').next().unwrap_or_default();
    let is_typed =
        std::env::args_os().any(|word| word.as_encoded_bytes().starts_with(flag.as_bytes()));
    let variable = all_arguments(root)
        .filter(|arg| arg.get_long() == flag.strip_prefix("--"))
        .filter_map(Arg::get_env)
        .find(|name| std::env::var_os(name).is_some());
    if let Some(name) = variable.filter(|_| !is_typed) {
        let tip = format!(
            "the value comes from {}; correct or unset that",
            name.display()
        );
        error.insert(
            ContextKind::Suggested,
            ContextValue::StyledStrs(vec![tip.into()]),
        );
    }
    error
}

fn all_arguments(command: &Command) -> Box<dyn Iterator<Item = &Arg> + '_> {
    Box::new(
        command
            .get_arguments()
            .chain(command.get_subcommands().flat_map(all_arguments)),
    )
}

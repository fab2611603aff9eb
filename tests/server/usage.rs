//! What a new user reads: the help of each command, and the messages for the usual slips.

use crate::support::{RunExt, Sandbox};

/// The lines from a heading of the help to the next blank one.
fn section<'a>(help: &'a str, heading: &'a str) -> impl Iterator<Item = &'a str> {
    let from = help
        .lines()
        .skip_while(move |line| !line.starts_with(heading));
    from.skip(1).take_while(|line| !line.is_empty())
}

#[test]
fn every_command_has_an_example_of_itself_that_parses() {
    let sandbox = Sandbox::new();
    let (mut commands, mut seen) = (vec![String::new()], 0);
    while let Some(command) = commands.pop() {
        let help = sandbox
            .haulyard(command.split_whitespace())
            .arg("--help")
            .run()
            .ok();
        let inner = section(help.text(), "Commands:")
            .filter_map(|line| line.strip_prefix("  ")?.split(' ').next())
            .filter(|name| !matches!(*name, "" | "help"));
        commands.extend(inner.map(|name| format!("{command} {name}")));

        let examples = section(help.text(), "Example").flat_map(|line| line.split(['|', '(', ')']));
        let examples =
            Vec::from_iter(examples.filter_map(|part| Some(part.split_once("haulyard")?.1)));
        assert!(!examples.is_empty(), "haulyard{command} has no example");
        for example in examples {
            assert!(example.starts_with(&command), "{example}");
            // clap refuses an unknown flag or a bad value before it comes to the last word.
            sandbox
                .haulyard(example.split_whitespace())
                .arg("--help")
                .run()
                .ok();
        }
        seen += 1;
    }
    assert!(seen > 25, "{seen}");
}

#[test]
fn slips_get_a_message_that_names_the_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("notes", "mine");
    let server = sandbox.serve(["iplocate"]);
    let elsewhere = |words| format!("{words} --server {}", server.address);
    let serve = |words| format!("serve kvsweep --listen 127.0.0.1:0 {words}");
    for (words, code, saying) in [
        (elsewhere("job ls"), 1, "runs neither Fetch nor KvSweep"),
        (
            elsewhere("chunk ls"),
            1,
            "which services `haulyard serve` was given",
        ),
        (
            elsewhere("health fetch"),
            1,
            "haulyard: this server does not run",
        ),
        (serve("--files notes"), 2, "notes is a file"),
        (serve("--ca-file nothing.pem"), 1, "cannot read nothing.pem"),
        (
            "job ls --data notes".into(),
            1,
            "notes is a file, not a directory",
        ),
        ("job show sweep/a".into(), 1, "there is no job sweep/a"),
        ("ip export new/".into(), 1, "it names a directory"),
    ] {
        sandbox.haulyard(words.split(' ')).run().fails(code, saying);
    }

    let list = |more: &[&str]| {
        sandbox
            .haulyard(["job", "ls"])
            .args(more)
            .env("HAULYARD_SERVER", "")
            .run()
    };
    list(&[]).fails(2, "comes from HAULYARD_SERVER");
    assert!(
        !list(&["--server", "x"])
            .fails(2, "HOST:PORT")
            .stderr
            .contains("HAULYARD_SERVER")
    );
}

//! Flags, then variables, then the file. What is not known is refused.

use crate::support::{RunExt, Sandbox, Server};

fn table(idc: &str) -> String {
    format!("1,16777472,16778239,福建省,福州市,{idc},1.0.1.0,1.0.3.255\n")
}

fn idc(sandbox: &Sandbox, server: &Server) -> String {
    let answer = sandbox
        .haulyard([
            "ip",
            "locate",
            "1.0.1.1",
            "--json",
            "--server",
            &server.address,
        ])
        .run()
        .ok();
    answer.json()[0]["idc"].as_str().unwrap().to_owned()
}

#[test]
fn flag_comes_before_variable_and_variable_before_file() {
    let sandbox = Sandbox::new();
    for source in ["flag", "variable", "file"] {
        sandbox.write(format!("{source}.csv"), table(source));
    }
    sandbox.write("settings.toml", "\u{feff}services = ['iplocate']\r\nmax_calls = 9\r\nmesh-auth = false\r\n[iplocate]\r\nip-table = 'file.csv'\r\n");
    for (flag, variable, expected) in [
        (false, false, "file"),
        (false, true, "variable"),
        (true, true, "flag"),
    ] {
        let mut command = sandbox.haulyard(["serve", "--config", "settings.toml"]);
        command
            .args(flag.then_some("--ip-table=flag.csv"))
            .envs(variable.then_some(("HAULYARD_IP_TABLE", "variable.csv")));
        let server = Server::start(command);
        assert_eq!(idc(&sandbox, &server), expected);
        sandbox
            .haulyard(["health", "fetch", "--server", &server.address])
            .run()
            .fails(1, "does not run");
    }
}

#[test]
fn sighup_takes_up_the_file_and_a_broken_one_changes_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", table("a"));
    sandbox.write("b.csv", table("b"));
    sandbox.write("settings.toml", "iplocate.ip-table = 'a.csv'");
    let server = sandbox.serve(["iplocate", "--config", "settings.toml"]);
    for contents in [
        "iplocate.ip-table = 'b.csv'",
        "iplocate.ip-tabel = 'a.csv'",
        "[[[",
    ] {
        sandbox.write("settings.toml", contents);
        server.reload();
        assert_eq!(idc(&sandbox, &server), "b");
    }
}

#[test]
fn unknown_misplaced_or_malformed_setting_is_refused_by_name() {
    let sandbox = Sandbox::new();
    for (contents, cause) in [
        ("max-cals = 3", "no setting `max-cals`"),
        ("[fetsh]\nx = 1", "no setting `fetsh`"),
        ("store = 'x'", "belongs under [chunkstore]"),
        ("[fetch]\nmax-calls = 3", "belongs at the top"),
        ("max-calls = 0", "--max-calls"),
        ("drain-timeout = 25", "--drain-timeout"),
        ("mesh-auth = 'no'", "--mesh-auth"),
        ("services = ['--mesh-auth']", "--mesh-auth"),
        ("\n\nmax-calls = ", "line 3"),
        (
            "[[fetch.feed]]\nname = 'a'\nurl = 'ftp://a'\ndestination = 'a'\ndelet = true",
            "delet",
        ),
    ] {
        sandbox.write("settings.toml", contents);
        let refusal = sandbox
            .haulyard([
                "serve",
                "--listen",
                "127.0.0.1:0",
                "--config",
                "settings.toml",
            ])
            .run()
            .fails(2, cause);
        assert!(
            refusal.stderr.starts_with("haulyard: settings.toml: "),
            "{}",
            refusal.stderr
        );
    }
    sandbox
        .haulyard(["serve", "--listen", "127.0.0.1:0"])
        .env("HAULYARD_MAX_CALS", "3")
        .run()
        .fails(2, "HAULYARD_MAX_CALS");
    sandbox
        .haulyard(["chunk", "put", "a"])
        .env("HAULYARD_SERVR", "a:1")
        .run()
        .fails(2, "HAULYARD_SERVR");
}

#[test]
fn settings_that_need_each_other_may_come_from_different_sources() {
    let sandbox = Sandbox::new();
    crate::support::certs::Authority::new(&sandbox.path("")).issue("server");
    sandbox.write("settings.toml", "tls-cert = 'server.pem'");
    sandbox
        .haulyard([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--config",
            "settings.toml",
        ])
        .run()
        .fails(2, "--tls-key");
    let server = sandbox.serve([
        "kvsweep",
        "--config",
        "settings.toml",
        "--tls-key",
        "server.key",
    ]);
    assert!(server.log().contains(r#""tls":true"#));
}

#[test]
fn variables_that_kubernetes_sets_are_not_settings() {
    let sandbox = Sandbox::new();
    let mut command = sandbox.haulyard(["serve", "kvsweep"]);
    let names = [
        "HAULYARD_SERVICE_HOST",
        "HAULYARD_SERVICE_PORT_GRPC",
        "HAULYARD_PORT",
        "HAULYARD_IPLOCATE_PORT_50051_TCP_ADDR",
    ];
    command.envs(names.map(|name| (name, "x")));
    Server::start(command).stop();
}

#[test]
fn servers_setting_is_refused_beside_a_server_rather_than_ignored() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["kvsweep"]);
    for args in [
        &["ip", "locate", "1.0.1.1", "--ip-table", "a.csv"][..],
        &["chunk", "ls", "--store", "other"],
    ] {
        sandbox
            .haulyard(args)
            .args(["--server", &server.address])
            .run()
            .fails(2, "is a setting of the server");
    }
}

#[test]
fn manual_lists_every_setting_and_error_reason() {
    let manual = include_str!("../../docs/operations.md");
    let help = Sandbox::new().haulyard(["serve", "--help"]).run().ok();
    let flags = help
        .text()
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("--")?.split(' ').next());
    let reasons = haulyard::proto::DESCRIPTORS
        .get_enum_by_name("haulyard.common.v1.ErrorReason")
        .unwrap();
    let reasons: Vec<_> = reasons
        .values()
        .skip(1)
        .map(|value| value.name().replace("ERROR_REASON_", "`"))
        .collect();
    let missing: Vec<_> = flags
        .map(|flag| format!("`--{flag}"))
        .chain(reasons)
        .filter(|name| !manual.contains(name))
        .collect();
    assert_eq!(missing, [""; 0]);
}

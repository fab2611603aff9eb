//! Values whose lines span many messages.

use redis::Commands;
use serde_json::{Value, json};

use super::{Sweeper, found};
use crate::support::{RunExt, proxy::CuttingProxy, redis::Redis, wait_until};

#[test]
fn long_lines_arrive_once_through_connections_that_break_within_them() {
    let (redis, sweeper) = (Redis::start(), Sweeper::of(["text", "list"]));
    let text: String = (0..1_500_000).map(|n| format!("{n}\t")).collect();
    let items: Vec<_> = (0..100_000)
        .map(|n| format!("\\{n}\"\n{:40}", ""))
        .collect();
    let () = redis.connect().set("text", &text).unwrap();
    let () = redis.connect().rpush("list", &items).unwrap();
    let server = sweeper.sandbox.serve(["kvsweep"]);

    for format in ["jsonl", "tsv"] {
        let proxy = CuttingProxy::to(server.port);
        proxy.cut_after(7 << 20);
        let more = format!("--format {format} --server {}", proxy.address);
        let ran = sweeper.command(&redis.url(), &more).run().ok();
        assert!(
            ran.stderr.contains("waiting for the server"),
            "{}",
            ran.stderr
        );
        if format == "jsonl" {
            let expected = [
                found("text", "string", json!(text)),
                found("list", "list", json!(items)),
            ];
            assert!(sweeper.results() == expected);
        } else {
            let list = Value::from(items.clone()).to_string().replace('\\', "\\\\");
            assert!(
                sweeper.read("out")
                    == format!("text\t{}\nlist\t{list}\n", text.replace('\t', "\\t"))
            );
        }
    }
}

#[test]
fn memory_follows_the_value_and_not_its_escaped_line() {
    const SIZE: usize = 16 << 20;
    let (redis, sweeper) = (Redis::start(), Sweeper::of(["zeros"]));
    redis.run(&format!("SETRANGE zeros {} x", SIZE - 1));
    let server = sweeper.sandbox.serve(["kvsweep"]);
    let idle = server.process.memory();
    let more = format!("--server {}", server.address);
    let (mut sweep, mut peak) = (sweeper.command(&redis.url(), &more).start(), 0);
    wait_until("the sweep", || {
        peak = sweep.peak_memory_if_alive().unwrap_or(peak);
        !sweep.is_running()
    });
    sweep.wait().ok();
    let line = sweeper.sandbox.path("out").metadata().unwrap().len();
    assert!(line > 6 * SIZE as u64);
    for peak in [peak, server.process.peak_memory()] {
        assert!(peak < idle + line, "{peak} beside {idle}");
    }
}

//! A server's table changes whole, or not at all.

use std::{fs::File, io::Write, net::Ipv4Addr, time::Duration};

use futures::{StreamExt, stream};
use haulyard::client::iplocate::{Addresses, Answer, locate_packed};

use super::{answers, ip};
use crate::support::{PATIENCE, Sandbox, Server, wait_until};

/// A row for each of the first `rows` addresses.
fn table(rows: u32, city: &str) -> String {
    let row = |n| format!("{},{city}\n", Ipv4Addr::from_bits(n));
    format!("network,city\n{}", (0..rows).map(row).collect::<String>())
}

fn serve(sandbox: &Sandbox) -> Server {
    sandbox.write("t.csv", table(1000, "old"));
    sandbox.serve(["iplocate", "--ip-table", "t.csv"])
}

fn city(sandbox: &Sandbox, server: &Server) -> String {
    let ran = ip(
        sandbox,
        &format!("locate 0.0.0.1 --server {}", server.address),
    )
    .ok();
    answers(&ran)[0].split('|').nth(2).unwrap().to_owned()
}

#[tokio::test]
async fn table_rewritten_in_place_under_load_gives_old_or_new_answers() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    let path = sandbox.path("t.csv");
    let writer = std::thread::spawn(move || {
        let mut file = File::create(path).unwrap();
        // Each pause leaves a well-formed file, and the last few one that is nearly long enough.
        for lines in table(1000, "new").lines().collect::<Vec<_>>().chunks(30) {
            std::thread::sleep(Duration::from_millis(40));
            file.write_all((lines.join("\n") + "\n").as_bytes())
                .unwrap();
        }
    });

    let addresses: Vec<_> = (0..1000).flat_map(u32::to_be_bytes).collect();
    let batches = stream::repeat(Addresses::Ipv4(addresses.into())).then(|batch| async {
        tokio::time::sleep(Duration::from_millis(2)).await;
        batch
    });
    let mut replies = Box::pin(locate_packed(&server.connection(), batches));
    let mut seen = Vec::new();
    let until_new = async {
        while seen.last().is_none_or(|city| city != "new") {
            let answers = replies.next().await.unwrap().unwrap();
            let Some(first @ Answer::Found(location)) = answers.iter().next() else {
                panic!("a miss")
            };
            assert!(answers.iter().all(|answer| answer == first));
            seen.push(location.city.clone());
        }
    };
    tokio::time::timeout(PATIENCE, until_new).await.unwrap();
    seen.dedup();
    assert_eq!(seen, ["old", "new"]);
    writer.join().unwrap();
}

#[test]
fn empty_or_shrunken_file_leaves_the_old_table_serving_and_says_so() {
    let sandbox = Sandbox::new();
    let server = serve(&sandbox);
    let remote = |command| ip(&sandbox, &format!("{command} --server {}", server.address));

    sandbox.write("t.csv", "");
    let said = || {
        server
            .log()
            .contains("it is empty; the old table is still serving")
    };
    wait_until("the refusal", said);
    remote("check").fails(1, "it is empty");
    remote("reload --force").fails(1, "it is empty");

    sandbox.write("t.csv", table(899, "new"));
    remote("reload").fails(1, "it has 899 rows where it had 1000");
    assert_eq!(city(&sandbox, &server), "old");
    assert!(server.metric(&["iplocate_reloads_total", "refused"]) >= 3.0);

    assert!(remote("reload --force").ok().text().contains("899 IPv4"));
    assert_eq!(city(&sandbox, &server), "new");
    remote("check").ok();
}

#[test]
fn sighup_takes_the_table_that_the_settings_now_name() {
    let sandbox = Sandbox::new();
    sandbox.write("a.csv", table(100, "first"));
    sandbox.write("b.csv", table(10, "second"));
    sandbox.write("haulyard.toml", "[iplocate]\nip-table = \"a.csv\"\n");
    let server = sandbox.serve(["iplocate", "--config", "haulyard.toml"]);
    assert_eq!(city(&sandbox, &server), "first");
    sandbox.write("haulyard.toml", "[iplocate]\nip-table = \"b.csv\"\n");
    server.reload();
    assert_eq!(city(&sandbox, &server), "second");
}

//! The gRPC methods, on a real server.

use std::net::IpAddr;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use haulyard::{
    base::{Fault, Reason},
    client::iplocate::{Addresses, Answer, Answers, MOST_PACKED, locate_all, locate_packed},
    proto::iplocate::v1::{
        BatchLocateRequest, GetTableRequest, LocatePackedRequest, Status,
        locate_packed_response::Reply,
    },
};
use serde_json::json;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::with_table;
use crate::support::Sandbox;

fn cities(batches: &[Answers]) -> Vec<&str> {
    let answers = batches.iter().flat_map(Answers::iter);
    let cities = answers.map(|answer| match answer {
        Answer::Found(location) => location.city.as_str(),
        Answer::NotFound => "not_found",
        Answer::Invalid => "invalid",
    });
    cities.collect()
}

#[test]
fn locate_can_be_typed_by_hand() {
    let sandbox = Sandbox::new();
    let server = sandbox.serve(["iplocate"]);
    let method = "haulyard.iplocate.v1.IpLocateService/Locate";
    let reply = server.grpcurl(method, r#"{"ip": "1.0.1.1"}"#).ok();
    let expected = json!({"ip": "1.0.1.1", "status": "STATUS_FOUND", "country": "中国",
        "province": "福建省", "city": "福州市", "idc": "电信"});
    assert_eq!(reply.json(), [expected]);
    assert!(server.log().contains("ip2region, IPv4 data of 2025-09-06"));
    assert_eq!(server.metric(&["iplocate_lookups_total", "\"found\""]), 1.0);
    assert_eq!(server.metric(&["iplocate_table_rows", "ipv4"]), 683_843.0);
}

#[tokio::test]
async fn shared_vectors_mean_the_same_in_a_batch_and_in_a_packed_stream() {
    let lines = include_str!("addresses.tsv").lines().skip(1);
    let (texts, meanings): (Vec<String>, Vec<&str>) = lines
        .map(|line| line.split_once('\t').unwrap())
        .map(|(text, meaning)| (serde_json::from_str::<String>(text).unwrap(), meaning))
        .unzip();
    // Each address is a range of its own, whose city is the address.
    let valid = meanings
        .iter()
        .filter(|meaning| meaning.parse::<IpAddr>().is_ok());
    let rows: String = valid
        .map(|address| format!("{address},{address}\n"))
        .collect();
    let sandbox = Sandbox::new();
    sandbox.write("t.csv", format!("network,city\n{rows}"));
    let server = sandbox.serve(["iplocate", "--ip-table", "t.csv"]);
    let connection = server.connection();

    assert_eq!(
        cities(&locate_all(&connection, &texts).await.unwrap()),
        meanings
    );
    let request = BatchLocateRequest { ips: texts.clone() };
    let results = connection
        .iplocate()
        .batch_locate(request)
        .await
        .unwrap()
        .into_inner()
        .results;
    assert_eq!(results.len(), texts.len());
    for ((result, text), meaning) in results.iter().zip(&texts).zip(meanings) {
        let city = if result.status() == Status::Invalid {
            "invalid"
        } else {
            &result.city
        };
        assert_eq!((&result.ip, city), (text, meaning));
    }
}

#[tokio::test]
async fn each_packing_is_answered_in_order_and_limits_are_refused() {
    let sandbox = with_table();
    let server = sandbox.serve(["iplocate", "--ip-table", "IP.csv"]);
    let connection = server.connection();
    let call =
        |batches: Vec<_>| locate_packed(&connection, stream::iter(batches)).try_collect::<Vec<_>>();

    let ipv6 = [0xffff_0100_0801, 1].map(u128::to_be_bytes).concat();
    let answers = call(vec![
        Addresses::Ipv4(vec![1, 0, 1, 1, 9, 9, 9, 9].into()),
        Addresses::Lines(Bytes::new()),
        Addresses::Ipv6(ipv6.into()),
        Addresses::Lines("\n1.0.1.1\r\n1.0.8.0".into()),
    ]);
    let expected = [
        "福州市",
        "not_found",
        "其他",
        "not_found",
        "invalid",
        "福州市",
        "其他",
    ];
    assert_eq!(cities(&answers.await.unwrap()), expected);
    let full = call(vec![Addresses::Ipv4(vec![0; MOST_PACKED * 4].into())]).await;
    assert_eq!(full.unwrap()[0].ids().len(), MOST_PACKED);

    for (batch, reason) in [
        (Addresses::Ipv4(vec![0; 5].into()), Reason::BadRequest),
        (
            Addresses::Lines(vec![b'\n'; MOST_PACKED + 1].into()),
            Reason::LimitExceeded,
        ),
    ] {
        assert_eq!(call(vec![batch]).await.unwrap_err().reason, reason);
    }
    let ips = vec![String::new(); 10_001];
    let refusal = connection
        .iplocate()
        .batch_locate(BatchLocateRequest { ips })
        .await;
    assert_eq!(
        Fault::from(refusal.unwrap_err()).reason,
        Reason::LimitExceeded
    );
}

#[tokio::test]
async fn large_dictionary_arrives_whole() {
    let row = |n: u32| format!("{n},{n},{n:0200}\n");
    let sandbox = Sandbox::new();
    sandbox.write(
        "t.csv",
        format!(
            "start,end,city\n{}",
            (1..25_600).map(row).collect::<String>()
        ),
    );
    let server = sandbox.serve(["iplocate", "--ip-table", "t.csv"]);
    let answers = locate_all(&server.connection(), &["0.0.0.1", "0.0.99.255"]).await;
    assert_eq!(
        cities(&answers.unwrap()),
        [1, 25_599].map(|n| format!("{n:0200}"))
    );
}

#[tokio::test]
async fn known_dictionary_is_not_sent_and_a_quiet_stream_has_a_heartbeat() {
    let sandbox = with_table();
    let server = sandbox.serve(["iplocate", "--ip-table", "IP.csv"]);
    let mut client = server.connection().iplocate();
    let table = client
        .get_table(GetTableRequest {})
        .await
        .unwrap()
        .into_inner()
        .table;
    let (send, requests) = tokio::sync::mpsc::unbounded_channel();
    let request = LocatePackedRequest {
        addresses: Some(Addresses::Lines("1.0.1.1\nx\n9.9.9.9".into())),
        known_version: table.unwrap().version,
    };
    send.send(request).unwrap();
    let replies = client
        .locate_packed(UnboundedReceiverStream::new(requests))
        .await;
    let mut replies = replies.unwrap().into_inner();

    let (mut send, mut seen) = (Some(send), Vec::new());
    while let Some(message) = replies.message().await.unwrap() {
        match message.reply {
            Some(reply) => seen.push(reply),
            None => drop(send.take()),
        }
    }
    let ids = [2, 1, 0].map(u32::to_le_bytes).concat();
    assert_eq!(seen, [Reply::Ids(ids.into()), Reply::Finished(true)]);
}

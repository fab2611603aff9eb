//! Look-ups through gRPC, with the server and this client sharing the machine.

use std::{net::Ipv4Addr, time::Instant};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::iplocate::{Addresses, locate_packed},
    proto::iplocate::v1::{BatchLocateRequest, LocateRequest},
};

use super::data::{ADDRESSES, Ranges, Spread};
use crate::{
    report::{Report, Row, median},
    support::Sandbox,
};

const BATCH: usize = 1 << 16;

pub async fn run(report: &mut Report) {
    let (sandbox, ranges) = (Sandbox::new(), Ranges::read(4));
    sandbox.write("table", &ranges.source);
    let server = sandbox.serve(["iplocate", "--ip-table", "table"]);
    let connection = server.connection();
    let addresses = ranges.addresses(Spread::EveryRow, ADDRESSES).into_iter();
    let addresses: Vec<_> = addresses.map(|a| (a as u32).to_be_bytes()).collect();
    let texts: Vec<_> = addresses
        .iter()
        .map(|a| Ipv4Addr::from(*a).to_string())
        .collect();
    let ((table, _), mut expected) = (ranges.table().await, vec![0; ADDRESSES]);
    table.locate_ipv4(&addresses, &mut expected);
    let mut add = |work: &str, rate: f64, target: Option<f64>| {
        let show = |rate: f64| match rate {
            ..1e6 => format!("{:.0},000/s", rate / 1e3),
            _ => format!("{:.1} M/s", rate / 1e6),
        };
        report.add(Row {
            work: work.to_owned(),
            ours: show(rate),
            peers: String::new(),
            result: String::new(),
            target: target.map(|target| (show(target), rate >= target)),
        });
    };

    let binary = addresses
        .chunks(BATCH)
        .map(|a| Addresses::Ipv4(Bytes::copy_from_slice(a.as_flattened())));
    let lines = texts
        .chunks(BATCH)
        .map(|texts| Addresses::Lines(texts.join("\n").into()));
    for (work, batches, target) in [
        (
            "`LocatePacked`, as bytes",
            binary.collect::<Vec<_>>(),
            Some(80e6),
        ),
        ("`LocatePacked`, as text", lines.collect(), None),
    ] {
        let mut rates = Vec::new();
        for _ in 0..5 {
            let start = Instant::now();
            let replies = locate_packed(&connection, stream::iter(batches.clone()));
            let mut rest = &expected[..];
            let check = replies.try_for_each(|answers| {
                let expected = rest.split_off(..answers.ids().len()).unwrap();
                assert!(answers.ids().eq(expected.iter().copied()));
                async { Ok(()) }
            });
            check.await.unwrap();
            assert!(rest.is_empty());
            rates.push(ADDRESSES as f64 / start.elapsed().as_secs_f64());
        }
        add(work, median(rates), target);
    }

    let city = |at: usize| table.location(expected[at]).unwrap()[2];
    let (connection, texts) = (&connection, &texts);
    let start = Instant::now();
    let batches =
        stream::iter((0..2_000_000).step_by(1000)).for_each_concurrent(4, |first| async move {
            let ips = texts[first..first + 1000].to_vec();
            let reply = connection
                .iplocate()
                .batch_locate(BatchLocateRequest { ips })
                .await;
            let results = reply.unwrap().into_inner().results;
            assert!(
                results
                    .iter()
                    .map(|result| &result.city)
                    .eq((first..first + 1000).map(city))
            );
        });
    batches.await;
    add(
        "`BatchLocate`, 1,000 a call",
        2e6 / start.elapsed().as_secs_f64(),
        Some(2e6),
    );

    let start = Instant::now();
    let calls = stream::iter(0..200_000).for_each_concurrent(128, |at| async move {
        let ip = texts[at].clone();
        let reply = connection.iplocate().locate(LocateRequest { ip }).await;
        assert_eq!(reply.unwrap().into_inner().city, city(at));
    });
    calls.await;
    add(
        "`Locate`, 128 at a time",
        2e5 / start.elapsed().as_secs_f64(),
        Some(70e3),
    );
}

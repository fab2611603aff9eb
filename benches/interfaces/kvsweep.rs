//! KvSweep over TLS, on keys of every type and on large values, and the list of its jobs.

use std::fs;

use futures::{StreamExt, TryStreamExt, stream};
use haulyard::{
    client::Connection,
    proto::kvsweep::v1::{
        CreateJobRequest, KeyResult, ListJobsRequest, ReadResultsRequest, SweepRequest,
        UploadKeysRequest,
    },
};
use serde_json::{Value, json};

use super::rig::{Output, Rig, mixed_size};
use crate::support::{free_port, redis::Redis};

/// Keys that are in no order, and end with their number.
fn key(n: usize) -> String {
    format!("session:{:016x}:{n}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

/// Text that needs escaping, of about this many bytes.
fn text(n: usize, size: usize) -> Value {
    let sentence = format!("{{\"user\": {n}, \"city\": \"福州\", \"path\": \"/search?q=rust\"}}\n");
    sentence.repeat(size.div_ceil(sentence.len())).into()
}

/// As a sweep prints them. One in twenty is absent, and a fifth are structures.
fn mixed_value(n: usize) -> Value {
    match n % 20 {
        1 => Value::Null,
        2 | 3 => json!({"id": n.to_string(), "last": text(n, 1)}),
        4 => json!(["first", n.to_string(), "last"]),
        5 => json!([{"member": n.to_string(), "score": 1.5}]),
        _ => text(n, mixed_size(n, 20, 1000)),
    }
}

pub fn mixed_types(rig: &mut Rig) {
    let count = rig.size(10, 100_000);
    let works = ["Sweep mixed types: keys", "Find them with `--match`"];
    sweeps(rig, works, count, mixed_value);
}

pub fn large_values(rig: &mut Rig) {
    let count = rig.size(1, 30);
    let works = ["Sweep values of 0.1 to 5 MB", "Find those with `--match`"];
    sweeps(rig, works, count, |n| {
        text(n, mixed_size(n, 100_000, 5_000_000))
    });
}

fn sweeps(rig: &mut Rig, works: [&'static str; 2], count: usize, value: fn(usize) -> Value) {
    let (home, port) = (rig.home.clone(), free_port());
    let issued = rig.authority.issue("redis");
    let (certificate, private) = (issued.certificate.display(), issued.key.display());
    let redis = Redis::with(&format!(
        "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {private}\ntls-auth-clients no"
    ));
    let values: Vec<_> = (0..count).map(value).collect();
    load(&redis, &values);
    let keys: Vec<_> = (0..count).map(key).collect();
    home.write("keys", keys.join("\n"));
    let url = format!("rediss://localhost:{port}");
    let present = values.iter().filter(|value| !value.is_null()).count();

    rig.each_way("", |rig| {
        let cases = [
            ("--keys keys", Some(&keys[..]), count),
            ("--match session:*", None, present),
        ];
        for (work, (choice, keys, expected)) in works.into_iter().zip(cases) {
            let arguments = format!("sweep {url} {choice} --out results");
            let results = match rig.time(work, &arguments, async |to| sweep(to, &url, keys).await) {
                Output::Printed(_) => from_lines(&fs::read(home.path("results")).unwrap()),
                Output::Returned(results) => from_messages(results),
            };
            let _ = fs::remove_file(home.path("results"));
            let mut seen = vec![false; count];
            assert_eq!(results.len(), expected);
            for (key, value) in results {
                let n: usize = key.rsplit(':').next().unwrap().parse().unwrap();
                assert!(
                    value == values[n] && !std::mem::replace(&mut seen[n], true),
                    "{key}"
                );
            }
        }
    });
}

pub fn jobs(rig: &mut Rig) {
    let (redis, count) = (Redis::start(), rig.size(1, 200));
    redis.fill(1);
    rig.call(async |connection| {
        let sweeps = stream::iter(0..count).for_each_concurrent(4, async |_| {
            let request = SweepRequest {
                url: redis.url(),
                keys: vec!["key:0".into()],
                ..SweepRequest::default()
            };
            let replies = connection.kvsweep().sweep(request).await.unwrap();
            let _: Vec<_> = replies.into_inner().try_collect().await.unwrap();
        });
        sweeps.await;
    });
    rig.each_way("", |rig| {
        let listed = match rig.time("List jobs", "job ls --json", count_jobs) {
            Output::Printed(lines) => lines.split_inclusive(|byte| *byte == b'\n').count(),
            Output::Returned(listed) => listed,
        };
        assert_eq!(listed, count);
    });
}

fn load(redis: &Redis, values: &[Value]) {
    let (mut connection, mut commands) = (redis.connect(), redis::pipe());
    for (n, value) in values.iter().enumerate() {
        match value {
            Value::String(text) => _ = commands.set(key(n), text),
            Value::Object(fields) => {
                for (field, text) in fields {
                    commands.hset(key(n), field, text.as_str().unwrap());
                }
            }
            Value::Array(items) => {
                for item in items {
                    match item.as_str() {
                        Some(text) => commands.rpush(key(n), text),
                        None => commands.zadd(key(n), n, item["score"].to_string()),
                    };
                }
            }
            _ => {}
        }
        if n % 200 == 0 || n + 1 == values.len() {
            std::mem::take(&mut commands).exec(&mut connection).unwrap();
        }
    }
}

async fn sweep(connection: Connection, url: &str, keys: Option<&[String]>) -> Vec<KeyResult> {
    let mut client = connection.kvsweep();
    let mut create = CreateJobRequest {
        url: url.to_owned(),
        ..CreateJobRequest::default()
    };
    let job = if let Some(keys) = keys {
        let part = |keys: &[String]| UploadKeysRequest {
            keys: keys.to_vec(),
            ..UploadKeysRequest::default()
        };
        let mut parts: Vec<_> = keys.chunks(10_000).map(part).collect();
        parts[0].create = Some(create);
        parts.last_mut().unwrap().finish = true;
        client
            .upload_keys(stream::iter(parts))
            .await
            .unwrap()
            .into_inner()
            .job
    } else {
        create.pattern = "session:*".into();
        client.create_job(create).await.unwrap().into_inner().job
    };
    let request = ReadResultsRequest {
        id: job.unwrap().info.unwrap().id,
        ..ReadResultsRequest::default()
    };
    let replies = client.read_results(request).await.unwrap().into_inner();
    replies.map(|reply| reply.unwrap().results).concat().await
}

fn from_lines(lines: &[u8]) -> Vec<(String, Value)> {
    let results = serde_json::Deserializer::from_slice(lines).into_iter::<Value>();
    let pair = |mut line: Value| {
        (
            line["key"].as_str().unwrap().to_owned(),
            line["value"].take(),
        )
    };
    results.map(Result::unwrap).map(pair).collect()
}

/// Only this workload's strings are long enough to continue in a further result.
fn from_messages(results: Vec<KeyResult>) -> Vec<(String, Value)> {
    let (mut pairs, mut text) = (Vec::new(), Vec::new());
    for result in results {
        text.extend([result.value.as_bytes(), &result.value_raw].concat());
        if result.continues {
            continue;
        }
        let elements = result.elements.into_iter();
        let value = match result.r#type.as_str() {
            "string" => String::from_utf8(std::mem::take(&mut text)).unwrap().into(),
            "hash" => elements.map(|item| (item.field, item.value)).collect(),
            "list" => elements.map(|item| item.value).collect(),
            "zset" => elements
                .map(|item| json!({"member": item.value, "score": item.score}))
                .collect(),
            _ => Value::Null,
        };
        pairs.push((result.key, value));
    }
    pairs
}

async fn count_jobs(connection: Connection) -> usize {
    let (mut count, mut request) = (0, ListJobsRequest::default());
    loop {
        let page = connection
            .kvsweep()
            .list_jobs(request.clone())
            .await
            .unwrap()
            .into_inner();
        count += page.jobs.len();
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return count;
        }
    }
}

//! The gRPC calls, through grpcurl and the Rust client.

use futures::{TryStreamExt, stream};
use haulyard::{
    base::{Fault, Reason},
    client::{
        Connection,
        jobs::{self, Job as _},
        kvsweep as client,
    },
    proto::kvsweep::v1::{
        CreateJobRequest, Job, KeyResult, KeyStatus, Options, ReadResultsRequest,
        ReadResultsResponse, UploadKeysRequest,
    },
};
use prost::Message;
use redis::Commands;
use serde_json::json;

use crate::support::{
    Sandbox, free_port, random_bytes,
    redis::{Redis, RedisProxy},
};

const SWEEP: &str = "haulyard.kvsweep.v1.KvSweepService/Sweep";

fn request(redis: &Redis, keys: impl IntoIterator<Item = impl Into<String>>) -> CreateJobRequest {
    CreateJobRequest {
        url: redis.url(),
        keys: keys.into_iter().map(Into::into).collect(),
        id: "job".into(),
        ..Default::default()
    }
}

async fn read(
    connection: &Connection,
    position: &str,
    round: u32,
) -> Result<Vec<ReadResultsResponse>, Fault> {
    let request = ReadResultsRequest {
        id: "job".into(),
        position: position.into(),
        round,
        ..Default::default()
    };
    client::read(connection, request).try_collect().await
}

fn keys(responses: &[ReadResultsResponse]) -> Vec<&str> {
    responses
        .iter()
        .flat_map(|response| &response.results)
        .map(|result| &*result.key)
        .collect()
}

#[test]
fn sweep_can_be_typed_into_grpcurl() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.run("SET a 1");
    let server = sandbox.serve(["kvsweep"]);
    let replies = server
        .grpcurl(
            SWEEP,
            &json!({"url": redis.url(), "keys": ["a", "b"]}).to_string(),
        )
        .ok()
        .json();
    let results: Vec<_> = replies
        .iter()
        .filter_map(|reply| reply["results"].as_array())
        .flatten()
        .collect();
    assert_eq!(
        *results[0],
        json!({"key": "a", "status": "KEY_STATUS_FOUND", "type": "string", "value": "1", "round": 1})
    );
    assert_eq!(
        (results.len(), &results[1]["status"]),
        (2, &json!("KEY_STATUS_MISSING"))
    );
    assert_eq!(
        replies.last().unwrap()["job"]["info"]["state"],
        "JOB_STATE_SUCCEEDED"
    );
    assert_eq!(
        ["found", "missing", "failed"].map(|status| server.metric(&["kvsweep_keys", status])),
        [1.0, 1.0, 0.0]
    );

    let closed = json!({"url": format!("redis://127.0.0.1:{}", free_port()), "keys": ["a"]});
    assert!(
        server
            .grpcurl(SWEEP, &closed.to_string())
            .stderr
            .contains("Unavailable")
    );
    let password_alone = json!({"url": redis.url().replace("//", "//MARK@"), "keys": ["a"]});
    assert!(
        server
            .grpcurl(SWEEP, &password_alone.to_string())
            .stderr
            .contains("InvalidArgument")
    );
    assert!(!server.log().contains("MARK"));
    let both = json!({"url": redis.url(), "keys": ["a"], "pattern": "*"});
    assert!(
        server
            .grpcurl(SWEEP, &both.to_string())
            .stderr
            .contains("InvalidArgument")
    );
}

#[tokio::test]
async fn results_stream_while_the_job_runs_from_any_position_and_by_round() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.fill(3000);
    redis.run("HSET hash f v");
    let server = sandbox.serve(["kvsweep"]);
    let connection = server.connection();
    let names = (0..3000).map(|n| format!("key:{n}")).chain(["hash".into()]);
    let proxy = RedisProxy::gated(redis.port, 2000);
    let create = CreateJobRequest {
        url: proxy.url(),
        options: Some(Options {
            rate: 4000,
            ..Options::default()
        }),
        ..request(&redis, names)
    };
    client::create(&connection, create).await.unwrap();

    // The job can end only once results have come.
    let from_the_start = ReadResultsRequest {
        id: "job".into(),
        ..Default::default()
    };
    let all = client::read(&connection, from_the_start).inspect_ok(|response| {
        if !response.results.is_empty() {
            proxy.move_gate(None);
        }
    });
    let all: Vec<_> = all.try_collect().await.unwrap();
    assert_eq!(keys(&all).len(), 3001);
    for (index, response) in all
        .iter()
        .enumerate()
        .filter(|(_, response)| !response.position.is_empty())
    {
        assert_eq!(
            keys(&read(&connection, &response.position, 0).await.unwrap()),
            keys(&all[index + 1..])
        );
    }
    assert_eq!(keys(&read(&connection, "", 2).await.unwrap()), ["hash"]);
    for position in ["x", "3", "999999999", "12-1-x"] {
        assert_eq!(
            read(&connection, position, 0).await.unwrap_err().reason,
            Reason::BadRequest
        );
    }
}

#[tokio::test]
async fn large_values_span_small_messages_and_are_joined_again() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    let (text, binary) = ("福".repeat(700_000), random_bytes(1, 3_000_000));
    let mut direct = redis.connect();
    let () = direct.set("text", &text).unwrap();
    let () = direct.set("binary", &binary).unwrap();
    let () = direct.hset("hash", &text, &binary).unwrap();
    redis.for_each(60_000, "redis.call('ZADD', 'zset', i / 2, 'member:' .. i)");
    let server = sandbox.serve(["kvsweep"]);
    let connection = server.connection();
    client::create(
        &connection,
        request(&redis, ["text", "binary", "hash", "zset"]),
    )
    .await
    .unwrap();

    let results: Vec<KeyResult> = client::results(&connection, "job")
        .try_collect()
        .await
        .unwrap();
    let [first, second, hash, zset] = &results[..] else {
        panic!("{} results", results.len())
    };
    assert!(first.value == text && second.value_raw == binary);
    assert!(
        hash.elements.len() == 1
            && hash.elements[0].field == text
            && hash.elements[0].value_raw == binary
    );
    let members = zset
        .elements
        .iter()
        .map(|element| (element.value.clone(), element.score));
    assert!(members.eq((0..60_000).map(|n| (format!("member:{n}"), Some(f64::from(n) / 2.0)))));
    assert!(
        read(&connection, "", 0)
            .await
            .unwrap()
            .iter()
            .all(|response| response.encoded_len() < 1200 << 10)
    );
}

#[tokio::test]
async fn upload_makes_a_job_only_when_finished_and_an_id_makes_it_idempotent() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    let server = sandbox.serve(["kvsweep"]);
    let connection = server.connection();
    let upload = async |lines: &'static str, finish| {
        let messages = [
            UploadKeysRequest {
                create: Some(request(&redis, ["a"])),
                lines: "b\nc".into(),
                ..Default::default()
            },
            UploadKeysRequest {
                lines: lines.into(),
                finish,
                ..Default::default()
            },
        ];
        connection
            .kvsweep()
            .upload_keys(stream::iter(messages))
            .await
            .map_err(Fault::from)
    };
    assert_eq!(
        upload("d", false).await.unwrap_err().reason,
        Reason::UnfinishedStream
    );
    assert_eq!(
        std::fs::read_dir(sandbox.path("data/jobs/kvsweep"))
            .unwrap()
            .count(),
        0
    );

    upload("d", true).await.unwrap();
    upload("d\n", true).await.unwrap();
    assert_eq!(
        upload("e", true).await.unwrap_err().reason,
        Reason::JobIdTaken
    );
    assert_eq!(
        keys(&read(&connection, "", 0).await.unwrap()),
        ["a", "b", "cd"]
    );
    assert_eq!(
        jobs::list::<Job>(&connection)
            .try_collect::<Vec<_>>()
            .await
            .unwrap()
            .len(),
        1
    );
}

#[tokio::test]
async fn retry_replaces_failed_results_and_voids_positions_among_them() {
    let (redis, sandbox) = (Redis::start(), Sandbox::new());
    redis.fill(2);
    redis.run("ACL SETUSER default resetkeys ~key:1");
    let server = sandbox.serve(["kvsweep"]);
    let connection = server.connection();
    client::create(&connection, request(&redis, ["key:0", "key:1"]))
        .await
        .unwrap();
    let before = read(&connection, "", 0).await.unwrap();
    assert_eq!(keys(&before), ["key:1", "key:0"]);
    assert_eq!(
        client::discard(&connection, "job")
            .await
            .unwrap_err()
            .reason,
        Reason::JobState
    );

    redis.run("ACL SETUSER default allkeys");
    Job::retry(&connection, "job", None).await.unwrap();
    let results: Vec<_> = client::results(&connection, "job")
        .try_collect()
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(results.iter().map(KeyResult::status)),
        [KeyStatus::Found; 2]
    );
    assert_eq!(
        read(&connection, &before.last().unwrap().position, 0)
            .await
            .unwrap_err()
            .reason,
        Reason::JobState
    );
}

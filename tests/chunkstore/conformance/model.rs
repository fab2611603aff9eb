//! Random operations, message sizes and chunk sizes, against a map.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::TryStreamExt;
use haulyard::{
    base::Reason,
    client::chunkstore::{Position, WriteOptions},
    proto::chunkstore::v1::{Flush, write_request::Step},
};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{RngSeed, TestRunner},
};

use crate::chunkstore::{
    chunked, data, range, reason,
    rig::{Call, Kind, Rig},
};

const KEYS: [&str; 4] = ["a", "a/1", "a/2", "b"];

#[derive(Clone, Debug)]
enum Operation {
    Put {
        len: usize,
        chunk: usize,
        if_absent: bool,
    },
    /// Each message may be followed by a flush, or by a break and a resume.
    Write {
        messages: Vec<(usize, After)>,
        chunk: usize,
        named: bool,
        finish: bool,
    },
    Read {
        offset: usize,
        len: usize,
    },
    Delete,
    List,
    Collect,
    Reopen,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum After {
    Nothing,
    Flush,
    Break,
}

fn operation() -> impl Strategy<Value = Operation> {
    let len = || prop_oneof![2 => 0..20_usize, 4 => 0..9000_usize, 1 => 0..200_000_usize];
    let chunk = || prop_oneof![1 => 1..9_usize, 3 => 9..5000_usize, 1 => Just(4088), 1 => 5000..300_000_usize];
    let after =
        prop_oneof![3 => Just(After::Nothing), 1 => Just(After::Flush), 1 => Just(After::Break)];
    let write = (
        vec((len(), after), 0..6),
        chunk(),
        any::<bool>(),
        prop::bool::weighted(0.8),
    );
    prop_oneof![
        3 => (len(), chunk(), any::<bool>())
            .prop_map(|(len, chunk, if_absent)| Operation::Put { len, chunk, if_absent }),
        6 => write.prop_map(|(messages, chunk, named, finish)| Operation::Write { messages, chunk, named, finish }),
        5 => (len(), len()).prop_map(|(offset, len)| Operation::Read { offset, len }),
        2 => Just(Operation::Delete),
        2 => Just(Operation::List),
        1 => Just(Operation::Collect),
        1 => Just(Operation::Reopen),
    ]
}

pub async fn random_operations_agree_with_a_map(kind: Kind) {
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 24,
        max_shrink_iters: 100,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let scripts = vec((prop::sample::select(&KEYS[..]), operation()), 1..40);
    let runtime = tokio::runtime::Handle::current();
    let outcome = tokio::task::block_in_place(|| {
        runner.run(&scripts, |script| {
            runtime.block_on(play(kind, script));
            Ok(())
        })
    });
    outcome.unwrap();
}

async fn play(kind: Kind, script: Vec<(&str, Operation)>) {
    let mut rig = Rig::new(kind);
    let mut model = BTreeMap::<&str, (Bytes, usize)>::new();
    for (seed, (key, operation)) in (0..).zip(script) {
        match operation {
            Operation::Put {
                len,
                chunk,
                if_absent,
            } => {
                let options = WriteOptions {
                    if_absent,
                    ..chunked(chunk)
                };
                let stored = rig.chunks.put(key, data(seed, len), options).await;
                if if_absent && model.contains_key(key) {
                    assert_eq!(reason(stored), Reason::PreconditionFailed);
                } else {
                    stored.unwrap();
                    model.insert(key, (data(seed, len), chunk));
                }
            }
            Operation::Write {
                messages,
                chunk,
                named,
                finish,
            } => {
                let whole = data(seed, messages.iter().map(|(len, _)| len).sum());
                let call = write(&rig, key, &whole, &messages, chunk, named).await;
                if finish {
                    call.finish().await.unwrap();
                    model.insert(key, (whole, chunk));
                } else {
                    assert_eq!(reason(call.end().await), Reason::UnfinishedStream);
                }
            }
            Operation::Read { offset, len } => {
                let found = range(&rig.chunks, key, offset, len).await;
                match model.get(key).map(|(whole, _)| whole.get(offset..)) {
                    None => assert_eq!(reason(found), Reason::ObjectNotFound),
                    Some(None) => assert_eq!(reason(found), Reason::LimitExceeded),
                    Some(Some(rest)) => assert!(found.unwrap() == rest[..len.min(rest.len())]),
                }
            }
            Operation::Delete => {
                assert_eq!(
                    rig.chunks.delete(key, None).await,
                    Ok(model.remove(key).is_some())
                );
            }
            Operation::List => {
                let listed = rig.chunks.list(key).map_ok(|object| object.key);
                let listed: Vec<_> = listed.try_collect().await.unwrap();
                let expected = model.keys().copied().filter(|other| other.starts_with(key));
                assert_eq!(listed, Vec::from_iter(expected));
            }
            Operation::Collect => rig.service.collect().await.unwrap(),
            Operation::Reopen => rig = rig.reopen().await,
        }
    }

    for (key, (whole, chunk)) in &model {
        let (object, found) = rig.chunks.get(key).await.unwrap();
        assert!(found == whole);
        assert_eq!(object.chunks as usize, whole.len().div_ceil(*chunk));
    }
    for key in KEYS {
        rig.chunks.abort_write(key, "up").await.unwrap();
        assert_eq!(
            rig.chunks.delete(key, None).await,
            Ok(model.contains_key(key))
        );
    }
    rig.collect_to(0).await;
    rig.close().await;
}

/// Sends `whole`, and returns the call that is open at its end.
async fn write(
    rig: &Rig,
    key: &str,
    whole: &Bytes,
    messages: &[(usize, After)],
    chunk: usize,
    named: bool,
) -> Call {
    let id = if named { "up" } else { "" };
    let mut call = Call::open(&rig.connection, key, id, chunked(chunk), None).await;
    let mut sent = 0;
    for (len, after) in messages {
        call.data(whole.slice(sent..sent + len)).await;
        sent += len;
        if *after == After::Flush {
            call.send(Step::Flush(Flush {})).await;
        } else if *after == After::Break && named {
            assert_eq!(reason(call.end().await), Reason::UnfinishedStream);
            let full = sent / chunk * chunk;
            let state = rig.chunks.query_write(key, id).await.unwrap().unwrap();
            assert_eq!(state.durable, Some(Position::after(&whole[..full])));
            call = Call::open(&rig.connection, key, id, chunked(chunk), state.durable).await;
            call.data(whole.slice(full..sent)).await;
        }
    }
    call
}

//! What callers are promised, through the gRPC methods.

use std::time::Duration;

use futures::future::join_all;
use haulyard::{
    base::Reason,
    client::chunkstore::{Chunks, Position, WriteOptions},
    proto::chunkstore::v1::{Finish, write_request::Step},
};

use crate::chunkstore::{
    MIB, assert_holds, chunked, data,
    faulty::Mishap,
    range, reason,
    rig::{Call, Kind, Rig, until},
    store,
};

const HOUR: Duration = Duration::from_secs(3600);

fn if_absent() -> WriteOptions {
    WriteOptions {
        if_absent: true,
        ..WriteOptions::default()
    }
}

/// Sends 5 MiB and a bit of `whole` as the upload "up" of the key "k", and breaks off.
async fn break_off(rig: &Rig, whole: &bytes::Bytes) -> Position {
    let call = Call::open(&rig.connection, "k", "up", chunked(MIB), None).await;
    call.data(whole.slice(..5 * MIB + 99)).await;
    assert_eq!(reason(call.end().await), Reason::UnfinishedStream);
    let state = rig.chunks.query_write("k", "up").await.unwrap().unwrap();
    assert_eq!(state.durable, Some(Position::after(&whole[..5 * MIB])));
    state.durable.unwrap()
}

pub async fn broken_replacement_leaves_the_old_object(kind: Kind) {
    let rig = Rig::new(kind);
    for (old, parts) in [(data(1, 50), 0), (data(2, 2 * MIB), 1)] {
        store(&rig.chunks, "k", &old).await.unwrap();
        let call = Call::open(&rig.connection, "k", "", chunked(MIB), None).await;
        call.data(data(3, 3 * MIB)).await;
        assert_holds(&rig.chunks, "k", &old).await;
        assert_eq!(reason(call.end().await), Reason::UnfinishedStream);
        rig.collect_to(parts).await;
        assert_holds(&rig.chunks, "k", &old).await;
    }
}

pub async fn chunks_do_not_follow_messages_and_every_range_is_exact(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 10 * MIB);
    let call = Call::open(&rig.connection, "k", "", chunked(2 * MIB), None).await;
    call.data(whole.slice(..5 * MIB)).await;
    call.data(whole.slice(5 * MIB..)).await;
    let object = call.finish().await.unwrap();
    assert_eq!((object.chunks, object.chunk_size), (5, 2 * MIB as u32));
    assert_eq!(Position::end_of(&object), Position::after(&whole));

    let edges = [
        0,
        1,
        2 * MIB - 1,
        2 * MIB,
        5 * MIB,
        8 * MIB + 1,
        10 * MIB - 1,
        10 * MIB,
    ];
    for start in edges {
        for end in edges.into_iter().filter(|end| *end >= start) {
            let found = range(&rig.chunks, "k", start, end - start).await.unwrap();
            assert!(found == whole[start..end], "{start}..{end}");
        }
    }
    let past = range(&rig.chunks, "k", 10 * MIB + 1, 1).await;
    assert_eq!(reason(past), Reason::LimitExceeded);
}

pub async fn upload_resumes_after_collection_and_a_restart(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 12 * MIB);
    let durable = break_off(&rig, &whole).await;
    assert_eq!(rig.chunks.stat("k").await, Ok(None));
    rig.collect_to(1).await;

    let rig = rig.reopen().await;
    let call = Call::open(&rig.connection, "k", "up", chunked(MIB), Some(durable)).await;
    call.data(whole.slice(5 * MIB..)).await;
    let object = call.finish().await.unwrap();
    rig.collect_to(2).await;
    assert_holds(&rig.chunks, "k", &whole).await;
    let state = rig.chunks.query_write("k", "up").await.unwrap().unwrap();
    assert_eq!(state.object, Some(object));

    assert_eq!(rig.chunks.delete("k", None).await, Ok(true));
    rig.collect_to(0).await;
}

pub async fn upload_started_again_from_zero_drops_what_came_before(kind: Kind) {
    let rig = Rig::new(kind);
    break_off(&rig, &data(1, 12 * MIB)).await;
    let other = data(2, 12 * MIB);
    let call = Call::open(&rig.connection, "k", "up", chunked(MIB), None).await;
    call.data(other.clone()).await;
    call.finish().await.unwrap();
    rig.collect_to(1).await;
    assert_holds(&rig.chunks, "k", &other).await;
}

pub async fn resume_at_another_position_is_refused(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 12 * MIB);
    let durable = break_off(&rig, &whole).await;
    for (id, from, why) in [
        (
            "up",
            Position::after(&data(2, 5 * MIB)),
            Reason::PreconditionFailed,
        ),
        (
            "up",
            Position::after(&whole[..6 * MIB]),
            Reason::PreconditionFailed,
        ),
        ("other", durable, Reason::UploadNotFound),
        ("", durable, Reason::BadRequest),
    ] {
        let call = Call::open(&rig.connection, "k", id, chunked(MIB), Some(from)).await;
        assert_eq!(reason(call.finish().await), why);
    }
    let state = rig.chunks.query_write("k", "up").await.unwrap().unwrap();
    assert_eq!(state.durable, Some(durable));
}

pub async fn superseded_attempt_cannot_reach_the_object(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 6 * MIB);
    let old = Call::open(&rig.connection, "k", "up", chunked(MIB), None).await;
    old.data(whole.slice(..2 * MIB)).await;
    let durable = old.flush_to(&rig.chunks, "k", "up", 2 * MIB).await;

    let new = Call::open(&rig.connection, "k", "up", chunked(MIB), Some(durable)).await;
    new.data(whole.slice(2 * MIB..4 * MIB)).await;
    new.flush_to(&rig.chunks, "k", "up", 4 * MIB).await;
    old.data(data(2, 4 * MIB)).await;
    assert_eq!(reason(old.finish().await), Reason::Superseded);

    new.data(whole.slice(4 * MIB..)).await;
    new.finish().await.unwrap();
    rig.collect_to(2).await;
    assert_holds(&rig.chunks, "k", &whole).await;
}

pub async fn commit_whose_reply_is_lost_survives_collection(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 2 * MIB);
    for (key, mishap) in [("a", Mishap::ReplyLost), ("b", Mishap::Repeated)] {
        let call = Call::open(&rig.connection, key, "up", if_absent(), None).await;
        call.data(whole.clone()).await;
        call.flush_to(&rig.chunks, key, "up", 2 * MIB).await;
        *rig.backend.next_swap.lock() = Some(mishap);
        call.finish().await.unwrap();
        // A client that never heard the reply may give up on the upload.
        rig.chunks.abort_write(key, "up").await.unwrap();
        rig.service.collect().await.unwrap();
        assert_holds(&rig.chunks, key, &whole).await;

        *rig.backend.next_swap.lock() = Some(mishap);
        rig.chunks
            .put("small", "x".into(), if_absent())
            .await
            .unwrap();
        *rig.backend.next_swap.lock() = Some(mishap);
        assert_eq!(rig.chunks.delete("small", None).await, Ok(true));
    }
}

/// Begun again, it would commit a part that is already listed as retired.
pub async fn upload_that_was_ended_before_it_knew_it_had_begun_does_not_begin_again(kind: Kind) {
    let rig = Rig::new(kind);
    store(&rig.chunks, "k", &"old".into()).await.unwrap();
    *rig.backend.next_swap.lock() = Some(Mishap::RepeatedLate);
    let call = Call::open(&rig.connection, "k", "up", chunked(MIB), None).await;
    let begun = async || rig.chunks.query_write("k", "up").await.unwrap().is_some();
    until("the upload to begin", begun).await;
    rig.chunks.abort_write("k", "up").await.unwrap();
    rig.backend.release.notify_one();

    call.data(data(1, 1000)).await;
    let outcome = call.finish().await;
    rig.collect_to(0).await;
    assert_holds(&rig.chunks, "k", b"old").await;
    assert_eq!(reason(outcome), Reason::Superseded);
}

pub async fn hundred_replacements_leave_one_copy(kind: Kind) {
    let rig = Rig::new(kind);
    for round in 0..100 {
        let call = Call::open(&rig.connection, "k", "up", chunked(MIB), None).await;
        call.data(data(round, 1000)).await;
        call.finish().await.unwrap();
    }
    rig.collect_to(1).await;
    assert_holds(&rig.chunks, "k", &data(99, 1000)).await;
}

pub async fn swap_that_never_arrived_is_an_error(kind: Kind) {
    let rig = Rig::new(kind);
    store(&rig.chunks, "k", &"old".into()).await.unwrap();
    *rig.backend.next_swap.lock() = Some(Mishap::RequestLost);
    let refused = store(&rig.chunks, "k", &"new".into()).await;
    assert_eq!(reason(refused), Reason::RemoteUnreachable);
    assert_holds(&rig.chunks, "k", b"old").await;
}

pub async fn racing_writers_give_one_whole_winner(kind: Kind) {
    let rig = Rig::new(kind);
    let contents: Vec<_> = (0..8)
        .map(|n| data(n, [60, 2 * MIB][n as usize % 2]))
        .collect();
    let race = async |key, options: WriteOptions| {
        let puts = contents
            .iter()
            .map(|data| rig.chunks.put(key, data.clone(), options.clone()));
        join_all(puts).await
    };

    let stored = race("free", WriteOptions::default()).await;
    let (object, found) = rig.chunks.get("free").await.unwrap();
    let winner = stored
        .iter()
        .position(|stored| stored.as_ref() == Ok(&object));
    assert!(found == contents[winner.unwrap()]);

    let if_generation = WriteOptions {
        if_generation: object.generation,
        ..WriteOptions::default()
    };
    for (key, options) in [("free", if_generation), ("new", if_absent())] {
        let mut outcomes = race(key, options).await;
        let winner = outcomes.iter().position(Result::is_ok).unwrap();
        assert_holds(&rig.chunks, key, &contents[winner]).await;
        outcomes.remove(winner).unwrap();
        assert!(
            outcomes
                .into_iter()
                .all(|lost| reason(lost) == Reason::PreconditionFailed)
        );
        assert_eq!(rig.chunks.delete(key, None).await, Ok(true));
    }
    rig.collect_to(0).await;
}

pub async fn precondition_is_checked_at_commit(kind: Kind) {
    let rig = Rig::new(kind);
    let call = Call::open(&rig.connection, "k", "up", if_absent(), None).await;
    call.data(data(1, MIB)).await;
    call.flush_to(&rig.chunks, "k", "up", MIB).await;
    let first = store(&rig.chunks, "k", &"first".into()).await.unwrap();
    assert_eq!(reason(call.finish().await), Reason::PreconditionFailed);
    rig.collect_to(0).await;

    let refused = rig.chunks.delete("k", Some("another")).await;
    assert_eq!(reason(refused), Reason::PreconditionFailed);
    assert_holds(&rig.chunks, "k", b"first").await;
    assert_eq!(
        rig.chunks.delete("k", Some(&first.generation)).await,
        Ok(true)
    );
}

pub async fn wrong_size_or_checksum_is_not_committed(kind: Kind) {
    let rig = Rig::new(kind);
    for (id, len) in [("", 10), ("", 2 * MIB), ("up", 10)] {
        for (size, crc32c) in [(Some(11), None), (None, Some(0))] {
            let call = Call::open(&rig.connection, "k", id, chunked(MIB), None).await;
            call.data(data(1, len)).await;
            call.send(Step::Finish(Finish { size, crc32c })).await;
            assert_eq!(reason(call.end().await), Reason::ChecksumMismatch);
        }
    }
    assert_eq!(rig.chunks.stat("k").await, Ok(None));
    rig.collect_to(0).await;
}

pub async fn reader_finishes_an_object_that_was_replaced(kind: Kind) {
    let rig = Rig::new(kind);
    let old = data(1, 4 * MIB);
    store(&rig.chunks, "k", &old).await.unwrap();
    let mut reader = rig.chunks.read("k", 0, None).await.unwrap();
    store(&rig.chunks, "k", &"new".into()).await.unwrap();
    rig.service.collect().await.unwrap();
    assert_eq!(rig.parts(), 1);

    let mut found = Vec::new();
    tokio::io::copy(&mut reader, &mut found).await.unwrap();
    assert!(found == old);
    until("the space to come back by itself", async || {
        rig.parts() == 0
    })
    .await;
}

pub async fn upload_moves_between_servers(kind: Kind) {
    let rig = Rig::new(kind);
    let whole = data(1, 7 * MIB);
    let durable = break_off(&rig, &whole).await;
    let (neighbour, connection) = rig.neighbour(HOUR);
    let call = Call::open(&connection, "k", "up", chunked(MIB), Some(durable)).await;
    call.data(whole.slice(5 * MIB..)).await;
    rig.service.collect().await.unwrap();
    call.finish().await.unwrap();
    neighbour.collect().await.unwrap();
    assert_holds(&rig.chunks, "k", &whole).await;
}

pub async fn read_that_another_server_collects_under_is_aborted(kind: Kind) {
    let rig = Rig::new(Kind {
        distant: true,
        ..kind
    });
    store(&rig.chunks, "k", &data(1, 4 * MIB)).await.unwrap();
    let mut reader = rig.chunks.read("k", 0, None).await.unwrap();
    let (neighbour, connection) = rig.neighbour(HOUR);
    assert_eq!(Chunks::new(connection).delete("k", None).await, Ok(true));
    neighbour.collect().await.unwrap();
    let mut next = reader.next().await;
    while let Ok(Some(_)) = next {
        next = reader.next().await;
    }
    assert_eq!(reason(next), Reason::Superseded);
}

pub async fn quiet_upload_expires(kind: Kind) {
    let rig = Rig::new(kind);
    break_off(&rig, &data(1, 6 * MIB)).await;
    let (impatient, _) = rig.neighbour(Duration::ZERO);
    impatient.collect().await.unwrap();
    assert_eq!(rig.chunks.query_write("k", "up").await, Ok(None));
    rig.collect_to(0).await;
}

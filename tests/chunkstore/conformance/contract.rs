//! The promises of the back-end trait itself.

use bytes::Bytes;
use futures::TryStreamExt;
use haulyard::{base::Reason, chunkstore::backend::*};

use crate::chunkstore::{data, reason, rig::Kind};

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("t", "f", name.as_bytes()).unwrap()
}

fn row(manifest: &str, unsettled: bool) -> Option<Row> {
    Some(Row {
        manifest: manifest.to_owned().into(),
        inline: format!("data of {manifest}").into(),
        unsettled,
    })
}

pub async fn swap_applies_only_to_the_expected_version(kind: Kind) {
    let directory = tempfile::tempdir().unwrap();
    let backend = (kind.open)(directory.path());
    let key = &key("a\0\u{ff}*");
    assert!(backend.swap(key, None, row("one", false)).await.unwrap());
    assert!(!backend.swap(key, None, row("two", false)).await.unwrap());
    let first = backend.load(key, false).await.unwrap().unwrap().version;

    let racers =
        (0..20).map(|n| backend.swap(key, Some(first.clone()), row(&n.to_string(), false)));
    let outcomes = futures::future::try_join_all(racers).await.unwrap();
    assert_eq!(outcomes.iter().filter(|won| **won).count(), 1);
    let winner = outcomes.iter().position(|won| *won).unwrap();
    assert!(!backend.swap(key, Some(first), None).await.unwrap());

    drop(backend);
    let backend = (kind.open)(directory.path());
    let loaded = backend.load(key, true).await.unwrap().unwrap();
    assert_eq!(loaded.manifest, winner.to_string());
    assert_eq!(loaded.inline, format!("data of {winner}"));
    assert!(backend.swap(key, Some(loaded.version), None).await.unwrap());
    assert!(backend.load(key, true).await.unwrap().is_none());
    assert!(backend.swap(key, None, row("three", false)).await.unwrap());
}

pub async fn scan_pages_through_a_prefix_in_order(kind: Kind) {
    let directory = tempfile::tempdir().unwrap();
    let backend = (kind.open)(directory.path());
    for name in ["b3", "a", "b", "b1", "c", "b2", "b/4"] {
        let swap = backend.swap(&key(name), None, row(name, name == "c")).await;
        assert!(swap.unwrap());
    }
    let version = backend
        .load(&key("b1"), false)
        .await
        .unwrap()
        .unwrap()
        .version;
    assert!(backend.swap(&key("b1"), Some(version), None).await.unwrap());

    let scan = async |scope: Scope, limit| {
        let (mut found, mut after) = (Vec::new(), None);
        loop {
            let page = backend.scan(scope.clone(), after, limit).await.unwrap();
            assert!(page.manifests.len() <= limit);
            found.extend(page.manifests.into_iter().map(|(_, manifest)| manifest));
            after = page.next;
            if after.is_none() {
                return found;
            }
        }
    };
    for limit in [1, 2, 100] {
        let prefix = Scope::Prefix(ObjectKey::prefix("t", "f", b"b").unwrap());
        assert_eq!(scan(prefix, limit).await, ["b", "b/4", "b2", "b3"]);
        assert_eq!(scan(Scope::Prefix(Bytes::new()), limit).await.len(), 6);
        assert!(scan(Scope::Unsettled, limit).await.contains(&"c".into()));
    }
}

pub async fn part_reads_back_by_cells_and_is_discarded(kind: Kind) {
    let directory = tempfile::tempdir().unwrap();
    let backend = (kind.open)(directory.path());
    let part = Part {
        key: key("k"),
        id: Id::random(),
        cell_len: 100_003,
    };
    let cell = u64::from(part.cell_len);
    let stored = data(1, 2_345_678);
    let read = async |start: u64, end: u64| {
        let pieces: Vec<_> = backend.read(part.clone(), start..end).try_collect().await?;
        let whole = |piece: &Bytes| (piece.len() as u64).is_multiple_of(cell);
        assert!(pieces.iter().rev().skip(1).all(whole));
        assert!(pieces.concat() == stored[start as usize..end as usize]);
        Ok::<_, haulyard::base::Fault>(())
    };

    let mut writer = backend.create(part.clone()).await.unwrap();
    writer
        .write(vec![stored.slice(..7), stored.slice(7..250_000)])
        .await
        .unwrap();
    writer.sync().await.unwrap();
    read(0, 2 * cell).await.unwrap();
    writer.write(vec![stored.slice(250_000..)]).await.unwrap();
    writer.finish().await.unwrap();
    read(cell, stored.len() as u64).await.unwrap();

    backend.discard(part.clone(), 2).await.unwrap();
    read(0, 2 * cell).await.unwrap();
    assert_eq!(reason(read(2 * cell, 3 * cell).await), Reason::DataDamaged);
    for _ in 0..2 {
        backend.discard(part.clone(), 0).await.unwrap();
    }
    assert_eq!(reason(read(0, cell).await), Reason::DataDamaged);
}

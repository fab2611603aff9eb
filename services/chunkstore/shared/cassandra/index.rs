//! Keys in order. Each index is spread over partitions by a hash of the key, so that none grows hot
//! or huge, and a scan merges them.

use bytes::Bytes;
use futures::future::try_join_all;

use super::{Cassandra, cluster::rows};
use crate::{
    base::Fault,
    chunkstore::{
        backend::{Answer, ObjectKey, Page, Scope},
        shared::{
            marks::{self, Index, Indexed},
            record::Mark,
        },
    },
    client::chunkstore::crc32c,
};

/// Part of the stored format.
const BUCKETS: u32 = 64;
/// Added to a prefix, it sorts after every key that has the prefix.
const BEYOND: [u8; 4400] = [0xff; 4400];

fn bucket(index: Index, hash: u32) -> i32 {
    let first = if index == Index::Listed { 0 } else { BUCKETS };
    (first + hash % BUCKETS) as i32
}

fn entry(index: Index, key: &ObjectKey, mark: Mark) -> (i32, &Bytes, i64) {
    (
        bucket(index, crc32c(key.joined())),
        key.joined(),
        mark.0 as i64,
    )
}

impl Indexed for Cassandra {
    const INDEXES: &[Index] = &[Index::Listed, Index::Unsettled];

    fn enter<'a>(&'a self, index: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
        Box::pin(async move {
            self.cluster
                .run(&self.statements.enter, entry(index, key, mark))
                .await
                .map(drop)
        })
    }

    fn strike<'a>(&'a self, index: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
        Box::pin(async move {
            self.cluster
                .run(&self.statements.strike, entry(index, key, mark))
                .await
                .map(drop)
        })
    }

    fn record<'a>(&'a self, key: &'a ObjectKey, conclusive: bool) -> Answer<'a, Option<Bytes>> {
        let statement = match conclusive {
            true => &self.statements.load_record_conclusively,
            false => &self.statements.load_record,
        };
        Box::pin(async move {
            let found = self.cluster.run(statement, (key.joined(),)).await?;
            let row = rows::<(Option<Bytes>,)>(found)?.pop();
            Ok(row.map(|(record,)| record.unwrap_or_default()))
        })
    }
}

impl Cassandra {
    pub(super) async fn scan_index(
        &self,
        scope: Scope,
        after: Option<ObjectKey>,
        limit: usize,
    ) -> Result<Page, Fault> {
        let (index, prefix) = match scope {
            Scope::Prefix(prefix) => (Index::Listed, prefix),
            Scope::Unsettled => (Index::Unsettled, Bytes::new()),
        };
        let start = &after.map_or(prefix.to_vec(), |after| [after.joined(), &[0][..]].concat());
        let end = &[&prefix, &BEYOND[..]].concat();
        let share = 2 * limit / BUCKETS as usize + 8;
        let read = |hash| async move {
            let values = (bucket(index, hash), start, end, share as i32);
            let found =
                rows::<(Bytes, i64)>(self.cluster.run(&self.statements.entries, values).await?)?;
            let entry = |(key, mark)| (ObjectKey::from_joined(key), Mark(mark as u64));
            Ok::<_, Fault>(Vec::from_iter(found.into_iter().map(entry)))
        };
        let buckets = try_join_all((0..BUCKETS).map(read)).await?;
        let (entries, next) = merge(buckets, share, limit);
        let manifests = marks::manifests(self, index, entries).await?;
        Ok(Page { manifests, next })
    }
}

/// Up to `limit` entries, and the key that the next page follows. A bucket that gave its whole
/// `share` may hold more, so nothing past its last key is known to come next.
fn merge<K: Ord + Clone>(
    buckets: Vec<Vec<(K, Mark)>>,
    share: usize,
    limit: usize,
) -> (Vec<(K, Mark)>, Option<K>) {
    let horizon = buckets.iter().filter_map(|bucket| bucket.get(share - 1));
    let mut next = horizon.map(|(key, _)| key).min().cloned();
    let mut entries = buckets.concat();
    entries.retain(|(key, _)| next.as_ref().is_none_or(|horizon| key <= horizon));
    entries.sort();
    if entries.len() > limit {
        entries.truncate(limit);
        next = entries.last().map(|(key, _)| key.clone());
    }
    (entries, next)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::btree_map, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(8),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn pages_give_every_key_once_however_the_buckets_are_filled(
            homes in btree_map(any::<u8>(), prop_oneof![Just(0), 0..4], 0..60),
            share in 1..5_usize,
            limit in 1..12_usize,
        ) {
            let (mut found, mut after) = (Vec::new(), None);
            loop {
                let bucket = |number| {
                    let left = homes.iter().filter(|(key, home)| **home == number && Some(**key) > after);
                    left.take(share).map(|(key, _)| (*key, Mark(1))).collect()
                };
                let (entries, next) = merge((0..4).map(bucket).collect(), share, limit);
                prop_assert!(entries.len() <= limit);
                found.extend(entries.into_iter().map(|(key, _)| key));
                after = next;
                if after.is_none() {
                    break;
                }
            }
            prop_assert_eq!(found, Vec::from_iter(homes.into_keys()));
        }
    }
}

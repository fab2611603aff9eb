//! Indexes of keys, for a database that cannot change one in the same step as a row.
//!
//! An entry is written before the swap that needs it, and removed after the swap that ends the need.
//! So an index may list too much, but never too little. Readers drop what a crash left behind.

use bytes::Bytes;
use futures::future::try_join_all;

use super::{
    LOADS_AT_ONCE, gather,
    record::{self, Mark, Marks},
};
use crate::{
    base::Fault,
    chunkstore::backend::{Answer, ObjectKey},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Index {
    Listed,
    Unsettled,
}

impl Index {
    fn mark(self, marks: Marks) -> Option<Mark> {
        match self {
            Self::Listed => marks.listed,
            Self::Unsettled => marks.unsettled,
        }
    }
}

pub trait Indexed: Sync {
    const INDEXES: &[Index];

    fn enter<'a>(&'a self, index: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()>;

    fn strike<'a>(&'a self, index: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()>;

    /// With `conclusive`, no swap that was interrupted earlier can take effect afterwards.
    fn record<'a>(&'a self, key: &'a ObjectKey, conclusive: bool) -> Answer<'a, Option<Bytes>>;
}

/// Runs `swap`, which changes a row's marks from `old` to `new`.
pub async fn around<D: Indexed>(
    database: &D,
    key: &ObjectKey,
    (old, new): (Marks, Marks),
    swap: impl Future<Output = Result<bool, Fault>>,
) -> Result<bool, Fault> {
    let only_in = |one: Marks, other: Marks| -> Vec<(Index, Mark)> {
        let differing = D::INDEXES
            .iter()
            .filter(|index| index.mark(one) != index.mark(other));
        differing
            .filter_map(|&index| Some((index, index.mark(one)?)))
            .collect()
    };
    let entering = only_in(new, old).into_iter();
    try_join_all(entering.map(|(index, mark)| database.enter(index, key, mark))).await?;
    let swapped = swap.await?;
    if swapped {
        let striking = only_in(old, new).into_iter();
        let _ = try_join_all(striking.map(|(index, mark)| database.strike(index, key, mark))).await;
    }
    Ok(swapped)
}

/// The manifests of the keys in `entries`, which are sorted.
pub async fn manifests<D: Indexed>(
    database: &D,
    index: Index,
    entries: Vec<(ObjectKey, Mark)>,
) -> Result<Vec<(ObjectKey, Bytes)>, Fault> {
    let visit = |(key, mark): (ObjectKey, Mark)| async move {
        let is_spare = |record: &Option<Bytes>| match Marks::of(record.as_deref()) {
            // The marks of a damaged record are unknown.
            Marks { listed: None, .. } => record.is_none(),
            marks => index.mark(marks) != Some(mark),
        };
        let record = database.record(&key, false).await?;
        if mark.is_old() && is_spare(&record) && is_spare(&database.record(&key, true).await?) {
            // Whoever may only read must still be able to list.
            let _ = database.strike(index, &key, mark).await;
        }
        let manifest = record.map(|record| record::manifest(&key, &record));
        Ok::<_, Fault>(manifest.transpose()?.map(|manifest| (key, manifest)))
    };
    let mut found = gather(entries.into_iter().map(visit).collect(), LOADS_AT_ONCE).await?;
    found.dedup_by(|(one, _), (other, _)| one == other);
    Ok(found)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use parking_lot::Mutex;

    use super::*;
    use crate::{base::Reason, chunkstore::backend::Row};

    /// One key's record and entries. No real database lets a day pass in a test.
    #[derive(Default)]
    struct OneKey {
        record: Option<Bytes>,
        entries: Mutex<BTreeSet<Mark>>,
    }

    impl Indexed for OneKey {
        const INDEXES: &[Index] = &[Index::Listed];

        fn enter<'a>(&'a self, _: Index, _: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
            self.entries.lock().insert(mark);
            Box::pin(async { Ok(()) })
        }

        fn strike<'a>(&'a self, _: Index, _: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
            self.entries.lock().remove(&mark);
            Box::pin(async { Ok(()) })
        }

        fn record<'a>(&'a self, _: &'a ObjectKey, _: bool) -> Answer<'a, Option<Bytes>> {
            Box::pin(async { Ok(self.record.clone()) })
        }
    }

    #[tokio::test]
    async fn only_an_old_entry_that_no_row_claims_is_dropped() {
        let key = ObjectKey::new("", "", b"k").unwrap();
        let (claimed, spare) = (Mark(1), Mark(2));
        let marks = Marks {
            listed: Some(claimed),
            unsettled: None,
        };
        let database = OneKey {
            record: Some(marks.record(b"m")),
            entries: Mutex::new([claimed, spare].into()),
        };
        let young = Marks::default().after(Some(&Row::default()));
        let lost = async { Err(Fault::new(Reason::RemoteUnreachable, "")) };
        around(&database, &key, (marks, young), lost)
            .await
            .unwrap_err();

        let entries = Vec::from_iter(database.entries.lock().iter().map(|m| (key.clone(), *m)));
        let found = manifests(&database, Index::Listed, entries).await.unwrap();
        assert_eq!(found, [(key, "m".into())]);
        assert_eq!(
            *database.entries.lock(),
            [claimed, young.listed.unwrap()].into()
        );
    }
}

//! Finding keys: all of them by their objects' names, and the unsettled ones by their marks.

use bytes::Bytes;
use object_store::{
    ObjectStoreExt, PutPayload,
    list::{PaginatedListOptions, PaginatedListStore},
    path::Path,
};

use super::{LONGEST_NAME, OBJECTS, S3, foreign, names};
use crate::{
    base::Fault,
    chunkstore::{
        backend::{Answer, Backend, ObjectKey, Page},
        shared::{
            LOADS_AT_ONCE, gather, insist,
            marks::{self, Index, Indexed},
            record::{Mark, TOMBSTONE_LEN},
        },
    },
};

const UNSETTLED: &str = "unsettled/";
const MARK_DIGITS: usize = 16;

/// Some of the objects whose names start alike.
pub struct Listing {
    /// What follows the folder in each name, and the object's size.
    pub entries: Vec<(String, u64)>,
    pub more: bool,
}

impl S3 {
    pub(super) async fn list(
        &self,
        folder: &str,
        start: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Listing, Fault> {
        let folder = [&self.prefix, folder].concat();
        let mut options = PaginatedListOptions {
            offset: after.map(|after| [&folder, after].concat()),
            max_keys: Some(limit),
            ..Default::default()
        };
        let start = [&folder, start].concat();
        loop {
            let page = self
                .bucket
                .client
                .list_paginated(Some(&start), options.clone());
            let page = page.await.map_err(|error| self.bucket.fault(&error))?;
            let more = page.page_token.is_some();
            if more && page.result.objects.is_empty() {
                options.page_token = page.page_token;
                continue;
            }
            let entries = page.result.objects.into_iter().filter_map(|object| {
                let name = object.location.as_ref().strip_prefix(&folder)?;
                Some((name.to_owned(), object.size))
            });
            let entries = entries.collect();
            return Ok(Listing { entries, more });
        }
    }

    pub(super) async fn scan_prefix(
        &self,
        prefix: &[u8],
        after: Option<String>,
        limit: usize,
    ) -> Result<Page, Fault> {
        let start = names::start(prefix);
        if start.len() > LONGEST_NAME {
            return Ok(Page::default());
        }
        let listing = self.list(OBJECTS, &start, after.as_deref(), limit).await?;
        let rows = listing
            .entries
            .iter()
            .map(|(name, size)| Ok((key_of(name)?, *size)));
        let rows = rows.collect::<Result<Vec<_>, Fault>>()?;
        let next = rows
            .last()
            .filter(|_| listing.more)
            .map(|(key, _)| key.clone());
        let load = |(key, size): (ObjectKey, u64)| async move {
            if size == TOMBSTONE_LEN as u64 {
                return Ok(None);
            }
            let row = self.load(&key, false).await?;
            Ok::<_, Fault>(row.map(|row| (key, row.manifest)))
        };
        let manifests = gather(rows.into_iter().map(load).collect(), LOADS_AT_ONCE).await?;
        Ok(Page { manifests, next })
    }

    pub(super) async fn scan_unsettled(
        &self,
        after: Option<String>,
        limit: usize,
    ) -> Result<Page, Fault> {
        // This sorts after each of the key's marks, and before any other key.
        let after = after.map(|name| name + "-g");
        let listing = self.list(UNSETTLED, "", after.as_deref(), limit).await?;
        let entries = listing.entries.iter().map(|(name, _)| {
            let (key, mark) = name.rsplit_once('-').ok_or_else(|| foreign(name))?;
            let mark = u64::from_str_radix(mark, 16).map_err(|_| foreign(name))?;
            Ok((key_of(key)?, Mark(mark)))
        });
        let entries = entries.collect::<Result<Vec<_>, Fault>>()?;
        Ok(Page {
            next: entries
                .last()
                .filter(|_| listing.more)
                .map(|(key, _)| key.clone()),
            manifests: marks::manifests(self, Index::Unsettled, entries).await?,
        })
    }

    fn entry(&self, key: &ObjectKey, mark: Mark) -> Result<Path, Fault> {
        self.named(UNSETTLED, key, &format!("-{:0MARK_DIGITS$x}", mark.0))
    }
}

fn key_of(name: &str) -> Result<ObjectKey, Fault> {
    names::key(name)
        .map(ObjectKey::from_joined)
        .ok_or_else(|| foreign(name))
}

impl Indexed for S3 {
    const INDEXES: &[Index] = &[Index::Unsettled];

    fn enter<'a>(&'a self, _: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
        Box::pin(async move {
            let put = self
                .bucket
                .client
                .put(&self.entry(key, mark)?, PutPayload::new())
                .await;
            put.map(drop).map_err(|error| self.bucket.fault(&error))
        })
    }

    fn strike<'a>(&'a self, _: Index, key: &'a ObjectKey, mark: Mark) -> Answer<'a, ()> {
        Box::pin(insist(move || async move {
            let deleted = self.bucket.client.delete(&self.entry(key, mark)?).await;
            deleted.map_err(|error| self.bucket.fault(&error))
        }))
    }

    fn record<'a>(&'a self, key: &'a ObjectKey, _: bool) -> Answer<'a, Option<Bytes>> {
        Box::pin(async move {
            let stored = self
                .fetch(key, false)
                .await?
                .filter(|stored| !stored.is_removed());
            Ok(stored.map(|stored| stored.record))
        })
    }
}

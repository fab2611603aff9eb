//! Which listed names a job takes, judged by the name alone.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use globset::{GlobBuilder, GlobSet, GlobSetBuilder};
use xxhash_rust::xxh3::xxh3_64;

use super::name::split;
use crate::{
    base::Fault,
    proto::fetch::v1::{Options, Shard},
};

const MOST_GLOBS: usize = 1000;
const LONGEST_GLOB: usize = 1024;
/// Compiling them takes far more memory than they do.
const ALL_GLOBS: usize = 64 << 10;
const UPLOAD_SUFFIXES: [&str; 3] = [".tmp", ".part", ".filepart"];
const UPLOAD_PREFIXES: [&str; 2] = [".in.", ".pureftpd-upload."];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    Take,
    Excluded,
    Uploading,
}

/// Globs that match the whole relative path if they hold a slash, and otherwise its last name.
#[derive(Debug)]
pub struct Globs {
    paths: GlobSet,
    names: GlobSet,
}

impl Globs {
    pub fn new<'a>(globs: impl IntoIterator<Item = &'a String>) -> Result<Self, Fault> {
        let bad = |error: globset::Error| Fault::bad_request(error.to_string());
        let (mut paths, mut names) = (GlobSetBuilder::new(), GlobSetBuilder::new());
        let mut length = 0;
        for (count, text) in globs.into_iter().enumerate() {
            length += text.len();
            if count == MOST_GLOBS || text.len() > LONGEST_GLOB || length > ALL_GLOBS {
                return Err(Fault::bad_request(
                    "give at most 1,000 globs, of at most 1,024 bytes each and 64 KiB in all",
                ));
            }
            let text = text.trim_end_matches('/');
            let glob = GlobBuilder::new(text.trim_start_matches("./").trim_start_matches('/'))
                .literal_separator(true)
                .build()
                .map_err(bad)?;
            match text.contains('/') {
                true => paths.add(glob),
                false => names.add(glob),
            };
        }
        Ok(Self {
            paths: paths.build().map_err(bad)?,
            names: names.build().map_err(bad)?,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.names.is_empty()
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        let test = |set: &GlobSet, text| !set.is_empty() && set.is_match(OsStr::from_bytes(text));
        test(&self.paths, path) || test(&self.names, split(path).1)
    }
}

#[derive(Debug)]
pub struct Filter {
    include: Globs,
    exclude: Globs,
    /// The includes that spell out an upload's mark. `*.tmp` asks for `a.tmp`; `a*` does not.
    uploads: Globs,
    shard: Option<Shard>,
}

impl Filter {
    pub fn new(options: &Options) -> Result<Self, Fault> {
        if let Some(Shard { index, count }) = options.shard
            && index >= count
        {
            return Err(Fault::bad_request(format!(
                "there is no shard {index}/{count}: K counts from 0, and must be less than N"
            )));
        }
        let names_an_upload = |glob: &&String| {
            let glob = glob.to_ascii_lowercase();
            let after =
                |suffix: &str| ['.', '{', ','].map(|sign| format!("{sign}{}", &suffix[1..]));
            UPLOAD_PREFIXES.iter().any(|prefix| glob.contains(prefix))
                || (UPLOAD_SUFFIXES.iter().copied().flat_map(after))
                    .any(|mark| glob.contains(&mark))
        };
        Ok(Self {
            include: Globs::new(&options.include)?,
            exclude: Globs::new(&options.exclude)?,
            uploads: Globs::new(options.include.iter().filter(names_an_upload))?,
            shard: options.shard,
        })
    }

    /// Globs see the path as it will be stored, and shards as the host spells it.
    pub fn choose(&self, remote: &[u8], local: &[u8]) -> Choice {
        let ours =
            |shard: Shard| xxh3_64(remote) % u64::from(shard.count) == u64::from(shard.index);
        let included = self.include.is_empty() || self.include.matches(local);
        if !included || self.exclude.matches(local) || !self.shard.is_none_or(ours) {
            Choice::Excluded
        } else if is_upload(split(local).1) && !self.uploads.matches(local) {
            Choice::Uploading
        } else {
            Choice::Take
        }
    }

    pub fn enters(&self, local: &[u8]) -> bool {
        !self.exclude.matches(local)
    }
}

fn is_upload(name: &[u8]) -> bool {
    let ends_with = |suffix: &&str| {
        let start = name.len().saturating_sub(suffix.len());
        name[start..].eq_ignore_ascii_case(suffix.as_bytes())
    };
    UPLOAD_SUFFIXES.iter().any(ends_with)
        || UPLOAD_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::{Choice::*, *};

    #[test]
    fn upload_is_taken_only_by_an_include_that_spells_it_out() {
        for (include, path, expected) in [
            (None, "a.TMP", Uploading),
            (None, "d/.in.a", Uploading),
            (None, "a.tmp.gz", Take),
            (Some("*"), "a.part", Uploading),
            (Some("department*"), "department.part", Uploading),
            (Some("*.tmp"), "d/a.tmp", Take),
            (Some("*.{csv,tmp}"), "a.tmp", Take),
            (Some("*.tmp"), "a", Excluded),
            (Some("d/*"), "d/a", Take),
            (Some("d/*"), "d/e/a", Excluded),
        ] {
            let options = Options {
                include: include.into_iter().map(String::from).collect(),
                ..Options::default()
            };
            let choice = Filter::new(&options)
                .unwrap()
                .choose(path.as_bytes(), path.as_bytes());
            assert_eq!(choice, expected, "{include:?} {path}");
        }
    }
}

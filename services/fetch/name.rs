//! Remote names. They are bytes, checked once so that none can leave its directory or end a command.

use std::{borrow::Cow, fmt, sync::Arc};

use encoding_rs::Encoding;
use xxhash_rust::xxh3::xxh3_128;

use crate::base::text::printable;

/// The folder in a destination that holds our own files.
pub const OWN_FOLDER: &str = ".haulyard";
pub const LONGEST_PATH: usize = 2048;
const LONGEST_NAME: usize = 255;

/// Stands for a path in sets that must stay small.
pub type Key = u128;

/// A path beneath the source directory, which is itself the empty path.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RemotePath(Arc<[u8]>);

impl RemotePath {
    /// The entry called `name` in this directory, or why there can be none.
    pub fn join(&self, name: &[u8]) -> Result<Self, &'static str> {
        if matches!(name, b"" | b"." | b"..") || name.contains(&b'/') {
            return Err("the listing names something outside its directory");
        }
        if !fits_in_a_command(name) {
            return Err("its name holds a line break or a NUL, which FTP cannot send; rename it");
        }
        let path = self.join_unchecked(name);
        if path.len() > LONGEST_PATH {
            return Err("its path is longer than 2,048 bytes");
        }
        Ok(Self(path.into()))
    }

    /// For reporting a name that [`RemotePath::join`] refused.
    pub fn join_unchecked(&self, name: &[u8]) -> Vec<u8> {
        match self.0.is_empty() {
            true => name.to_vec(),
            false => [&self.0[..], b"/", name].concat(),
        }
    }

    /// Takes back what [`RemotePath::as_bytes`] gave to a spool.
    pub fn from_spool(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn name(&self) -> &[u8] {
        split(&self.0).1
    }

    pub fn parent(&self) -> Self {
        Self(split(&self.0).0.into())
    }

    pub fn depth(&self) -> usize {
        self.0.split(|&byte| byte == b'/').count()
    }

    pub fn key(&self) -> Key {
        key(&self.0)
    }

    /// Its path in the destination. Bytes that are not valid in `encoding` are kept as they are.
    pub fn local(&self, encoding: Option<&'static Encoding>) -> Cow<'_, [u8]> {
        let Some(encoding) = encoding.filter(|_| !self.0.is_ascii()) else {
            return Cow::Borrowed(&self.0);
        };
        let decode = |name| {
            encoding
                .decode_without_bom_handling_and_without_replacement(name)
                .map_or_else(|| name.to_vec(), |text| text.into_owned().into_bytes())
        };
        let names: Vec<_> = self.0.split(|&byte| byte == b'/').map(decode).collect();
        Cow::Owned(names.join(&b'/'))
    }

    /// Whether it is named like our own folder, even where letter case is ignored. Such a directory on
    /// a host holds some other job's unfinished files.
    pub fn is_reserved(&self) -> bool {
        self.name().eq_ignore_ascii_case(OWN_FOLDER.as_bytes())
    }
}

impl fmt::Display for RemotePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.0))
    }
}

pub fn key(path: &[u8]) -> Key {
    xxh3_128(path)
}

pub fn fits_in_a_command(text: &[u8]) -> bool {
    memchr::memchr3(b'\r', b'\n', 0, text).is_none()
}

/// A path's directory and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    match memchr::memrchr(b'/', path) {
        Some(slash) => (&path[..slash], &path[slash + 1..]),
        None => (&[], path),
    }
}

/// `a.csv.gz` tagged `~2` is `a~2.csv.gz`, which a consumer's `*.csv.gz` still finds.
pub fn tagged(path: &[u8], tag: impl fmt::Display) -> Vec<u8> {
    let name = split(path).1;
    let folder = &path[..path.len() - name.len()];
    let tag = tag.to_string();
    let room = LONGEST_NAME - tag.len();
    let dot = (1..name.len()).find(|&at| name[at] == b'.' && name.len() - at < room / 2);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let longest = room - extension.len();
    let cut = match std::str::from_utf8(stem) {
        Ok(text) => text.floor_char_boundary(longest),
        Err(_) => stem.len().min(longest),
    };
    [folder, &stem[..cut], tag.as_bytes(), extension].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn name_cannot_leave_its_directory_or_end_a_command() {
        for name in ["", ".", "..", "../x", "/etc/x", "a\nDELE b", "a\r", "a\0"] {
            assert!(
                RemotePath::default().join(name.as_bytes()).is_err(),
                "{name:?}"
            );
        }
    }

    #[test]
    fn tag_goes_before_the_extensions() {
        assert_eq!(tagged(b"d.x/a.csv.gz", "~2"), b"d.x/a~2.csv.gz");
        assert_eq!(tagged(b".hid", "~1"), b".hid~1");
    }

    #[test]
    fn each_name_of_a_path_is_decoded_or_kept() {
        let path = RemotePath::from_spool(b"\xb8\xa3\xbd\xa8/\xff.txt");
        let expected = ["福建/".as_bytes(), b"\xff.txt"].concat();
        assert_eq!(path.local(Some(encoding_rs::GBK)), expected);
    }

    proptest! {
        #![proptest_config(crate::fetch::seeded())]
        #[test]
        fn tagged_name_fits_and_stays_text(name in "[a.福]{1,200}", tag: u32) {
            let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
            let tag = format!("~{tag}");
            let tagged = String::from_utf8(tagged(name.as_bytes(), &tag)).unwrap();
            prop_assert!(tagged.len() <= LONGEST_NAME && tagged.contains(&tag));
        }
    }
}

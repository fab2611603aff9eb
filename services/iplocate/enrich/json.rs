//! Finds the address in each line of JSON Lines, and where its added members go.

use std::{borrow::Cow, fmt, io::BufRead};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    Options,
    options::{choose_column, name_taken},
    splice::{Block, Cut},
};
use crate::iplocate::{
    address::is_address,
    error::{Unreadable, quoted},
    text::{Dialect, Text, sample},
};

/// How deep objects are searched for the address when `--column` does not say where it is.
const DEEPEST_GUESS: usize = 3;
/// How many keys are considered for it.
const MOST_PATHS: usize = 1000;

pub struct Layout {
    /// A key, or keys joined by dots.
    path: String,
    pub added_names: [String; 4],
}

/// True of a JSON array too, so that it is refused for what it is. A list may begin `[::1]:80`.
pub fn looks_like_json(mut text: &[u8]) -> bool {
    // Comments and code fences are no part of JSON, but it is as JSON that they should be refused.
    while let [b'#' | b'/' | b'`', rest @ ..] = text.trim_ascii_start() {
        text = &rest[memchr::memchr(b'\n', rest).unwrap_or(rest.len())..];
    }
    match text.trim_ascii_start() {
        [b'{', rest @ ..] => matches!(rest.trim_ascii_start(), [b'"' | b'}', ..]),
        [b'[', rest @ ..] => matches!(rest.trim_ascii_start(), [b'{' | b'"', ..]),
        _ => false,
    }
}

impl Layout {
    pub fn find(text: &Text<impl BufRead>, options: &Options) -> Result<Self, Unreadable> {
        let (rows, mut paths) = (sample(text, None), Vec::new());
        for row in &rows {
            let counted = count_addresses(row.cell(0), "", DEEPEST_GUESS, &mut paths);
            counted.map_err(|error| not_an_object(row.line, &error))?;
        }
        let path = match &options.column {
            Some(wanted) => {
                let present = |row: &str| matches!(value_at(row, wanted, |_| ()), Ok(Some(_)));
                let alike = paths
                    .iter()
                    .find(|(path, _)| path.eq_ignore_ascii_case(wanted));
                match rows.is_empty() || rows.iter().any(|row| present(row.cell(0))) {
                    true => Some(wanted.clone()),
                    false => alike.map(|(path, _)| path.clone()),
                }
            }
            None if rows.is_empty() => Some(String::new()),
            None => choose_column(&paths)
                .map_err(Unreadable::file)?
                .map(|at| paths[at].0.clone()),
        };
        let missing = || match &options.column {
            Some(wanted) => format!("none of its first lines has the key {}", quoted(wanted)),
            None => "no key in its first lines holds addresses; name one with --column".to_owned(),
        };
        Ok(Self {
            path: path.ok_or_else(|| Unreadable::file(missing()))?,
            added_names: options.added_names(),
        })
    }

    /// Fills `block` from the text's buffer, and returns the position that it reached.
    pub fn scan(
        &self,
        text: &Text<impl BufRead>,
        block: &mut Block,
    ) -> Result<(usize, u64), Unreadable> {
        let mut records = text.records(Dialect::LINES);
        let mut cells = Vec::new();
        while !block.is_full()
            && let Some(record) = records.next(&mut cells)?
        {
            let line = text.buffer()[record.span.clone()].trim_ascii_end();
            let line = str::from_utf8(line).expect("UTF-8 was split at ASCII");
            if line.is_empty() {
                continue;
            }
            let (mut taken, mut members) = (None, 0);
            let value = value_at(line, &self.path, |key| {
                taken = taken.or(self.added_names.iter().find(|name| *name == key));
                members += 1;
            });
            let value = value.map_err(|error| not_an_object(record.line, &error))?;
            if let Some(name) = taken {
                return Err(Unreadable::line(record.line, name_taken(name)));
            }
            if members > 0 {
                let closing_brace = record.span.start + line.len() - 1;
                block.push(
                    &value.and_then(string).unwrap_or_default(),
                    Cut::at(closing_brace),
                );
            }
        }
        Ok(records.position())
    }
}

fn not_an_object(line: u64, error: &serde_json::Error) -> Unreadable {
    let error = error
        .to_string()
        .replace(" at line 1 column ", " at column ");
    let remedy = "JSON Lines has one on each line, as `jq -c` writes them";
    Unreadable::line(
        line,
        format!("is not a whole JSON object ({error}); {remedy}"),
    )
}

/// The value at `path` in an object. Each of the object's own keys is shown to `on_key`.
fn value_at<'a>(
    object: &'a str,
    path: &str,
    mut on_key: impl FnMut(&str),
) -> serde_json::Result<Option<&'a RawValue>> {
    fn nested<'a>(object: &'a RawValue, path: &str) -> Option<&'a RawValue> {
        value_at(object.get(), path, ignore).ok()?
    }
    fn ignore(_: &str) {}

    let mut found = None;
    members(object, |key, value| {
        on_key(key);
        match path
            .strip_prefix(key)
            .map(|rest| (rest, rest.strip_prefix('.')))
        {
            Some(("", _)) => found = Some(value),
            Some((_, Some(rest))) => found = found.or_else(|| nested(value, rest)),
            _ => {}
        }
    })?;
    Ok(found)
}

/// Adds up, for each path, how many objects have an address there.
fn count_addresses(
    object: &str,
    prefix: &str,
    depth: usize,
    paths: &mut Vec<(String, usize)>,
) -> serde_json::Result<()> {
    members(object, |key, value| {
        let path = format!("{prefix}{key}");
        if depth > 1 && count_addresses(value.get(), &format!("{path}."), depth - 1, paths).is_ok()
        {
            return;
        }
        let address = usize::from(string(value).is_some_and(|text| is_address(&text)));
        match paths.iter().position(|(known, _)| *known == path) {
            Some(at) => paths[at].1 += address,
            None if paths.len() < MOST_PATHS => paths.push((path, address)),
            None => {}
        }
    })
}

fn string(value: &RawValue) -> Option<Cow<'_, str>> {
    let inner = value.get().strip_prefix('"')?.strip_suffix('"')?;
    match inner.contains('\\') {
        true => serde_json::from_str(value.get()).ok().map(Cow::Owned),
        false => Some(inner.into()),
    }
}

/// Checks that `object` is one JSON object, and shows each member to `each` without building it.
fn members<'a>(object: &'a str, each: impl FnMut(&str, &'a RawValue)) -> serde_json::Result<()> {
    #[derive(Deserialize)]
    struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Members<F>(F);

    impl<'a, F: FnMut(&str, &'a RawValue)> Visitor<'a> for Members<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
            while let Some((Key(key), value)) = map.next_entry()? {
                self.0(&key, value);
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(object);
    parser.deserialize_map(Members(each))?;
    parser.end()
}

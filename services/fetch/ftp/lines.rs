//! Reading the lines of a listing. Names keep their exact bytes, spaces at either end included.

use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};
use memchr::{memchr, memmem};

/// Past this without a CRLF, the listing is taken to end its lines with LF alone.
pub const LONGEST_LINE: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    /// A link, a device, or anything in a listing of bare names.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub name: &'a [u8],
    pub kind: Kind,
    pub size: Option<u64>,
    pub modified: Option<Timestamp>,
}

/// Cuts a stream into lines. Where they end in CRLF, a bare LF is part of a name: cutting there
/// would make two names that belong to other files.
#[derive(Default)]
pub struct Splitter {
    pending: Vec<u8>,
    ending: Option<&'static [u8]>,
}

impl Splitter {
    /// Takes the next bytes, or none at the end. Returns false if a line is too long.
    pub fn feed(&mut self, bytes: &[u8], mut line: impl FnMut(&[u8])) -> bool {
        self.pending.extend_from_slice(bytes);
        if self.ending.is_none() {
            if memmem::find(&self.pending, b"\r\n").is_some() {
                self.ending = Some(b"\r\n");
            } else if bytes.is_empty() || self.pending.len() > LONGEST_LINE {
                self.ending = Some(b"\n");
            }
        }
        let Some(ending) = self.ending else {
            return true;
        };
        let mut start = 0;
        for end in memmem::find_iter(&self.pending, ending) {
            line(&self.pending[start..end]);
            start = end + ending.len();
        }
        self.pending.drain(..start);
        if bytes.is_empty() {
            line(&self.pending);
        }
        self.pending.len() <= LONGEST_LINE
    }
}

/// A line of NLST.
pub fn bare(line: &[u8]) -> Entry<'_> {
    let (name, kind) = match line.strip_suffix(b"/") {
        Some(name) => (name, Kind::Directory),
        None => (line, Kind::Unknown),
    };
    Entry {
        name,
        kind,
        size: None,
        modified: None,
    }
}

/// A line of MLSD (RFC 3659). The listed directory and its parent come out named `.`.
pub fn facts(line: &[u8]) -> Option<Entry<'_>> {
    let space = match line.first()? {
        b' ' => 0,
        _ => memmem::find(line, b"; ")? + 1,
    };
    let mut entry = Entry {
        name: &line[space + 1..],
        kind: Kind::Unknown,
        size: None,
        modified: None,
    };
    for fact in line[..space]
        .to_ascii_lowercase()
        .split(|&byte| byte == b';')
    {
        match fact.split_at(memchr(b'=', fact).map_or(0, |sign| sign + 1)) {
            (b"type=", b"file") => entry.kind = Kind::File,
            (b"type=", b"dir") => entry.kind = Kind::Directory,
            (b"type=", b"cdir" | b"pdir") => entry.name = b".",
            (b"size=", value) => entry.size = number(value),
            (b"modify=", value) => entry.modified = universal_time(value),
            _ => {}
        }
    }
    Some(entry)
}

/// A line of LIST, as `ls -l` or DOS writes it. Its time zone is unknown, and taken for UTC.
pub fn long(line: &[u8], now: Timestamp) -> Option<Entry<'_>> {
    // Each word, with the offset of its end.
    let mut words = Vec::with_capacity(10);
    let mut at = 0;
    for word in line.split(|&byte| byte == b' ') {
        at += word.len() + 1;
        if !word.is_empty() && words.len() < 12 {
            words.push((std::str::from_utf8(word).unwrap_or("?"), at - 1));
        }
    }
    match line.first()? {
        b'0'..=b'9' => dos(line, &words),
        _ => unix(line, &words, now),
    }
}

fn unix<'a>(line: &'a [u8], words: &[(&str, usize)], now: Timestamp) -> Option<Entry<'a>> {
    // Owner and group may be missing or hold spaces, so the date is looked for, after a size.
    let (size, modified, end) = (2..words.len()).find_map(|at| {
        let size = number(words[at].0.as_bytes())?;
        match words[at + 1..] {
            [(date, _), (clock, end), ..] if date.len() == 10 && date.contains('-') => {
                let time = DateTime::strptime("%Y-%m-%d %H:%M", format!("{date} {clock}")).ok()?;
                Some((size, utc(time), end))
            }
            [(month, _), (day, _), (last, end), ..] if is_date(month, day, last) => {
                Some((size, unix_date(month, day, last, now), end))
            }
            _ => None,
        }
    })?;
    let mut name = line.get(end + 1..)?;
    let kind = match line[0] {
        b'-' => Kind::File,
        b'd' => Kind::Directory,
        b'l' => {
            name = &name[..memmem::find(name, b" -> ").unwrap_or(name.len())];
            Kind::Unknown
        }
        _ => Kind::Unknown,
    };
    Some(Entry {
        name,
        kind,
        size: Some(size),
        modified,
    })
}

/// The month may be in any language.
fn is_date(month: &str, day: &str, last: &str) -> bool {
    let digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let year = last.len() == 4 && digits(last);
    let clock = last
        .split_once(':')
        .is_some_and(|(hour, minute)| digits(hour) && digits(minute));
    !digits(month) && day.len() <= 2 && digits(day) && (year || clock)
}

/// A date without a year is the latest such date that is not in the future, in any time zone.
fn unix_date(month: &str, day: &str, last: &str, now: Timestamp) -> Option<Timestamp> {
    let parse = |text: String| utc(DateTime::strptime("%b %d %Y %H:%M", text).ok()?);
    if !last.contains(':') {
        return parse(format!("{month} {day} {last} 00:00"));
    }
    let latest = now + SignedDuration::from_hours(48);
    let year = Offset::UTC.to_datetime(latest).year();
    [year, year - 1]
        .into_iter()
        .filter_map(|year| parse(format!("{month} {day} {year} {last}")))
        .find(|&time| time <= latest)
}

fn dos<'a>(line: &'a [u8], words: &[(&str, usize)]) -> Option<Entry<'a>> {
    let [(date, _), (clock, _), (size, end), ..] = *words else {
        return None;
    };
    let year = if date.len() == 8 { "%y" } else { "%Y" };
    let hour = if clock.ends_with('M') {
        "%I:%M%p"
    } else {
        "%H:%M"
    };
    let modified =
        utc(DateTime::strptime(format!("%m-%d-{year} {hour}"), format!("{date} {clock}")).ok()?);
    let name = line.get(end + 1..)?;
    Some(match size {
        "<DIR>" => Entry {
            name: name.trim_ascii_start(),
            kind: Kind::Directory,
            size: None,
            modified,
        },
        _ => Entry {
            name,
            kind: Kind::File,
            size: Some(number(size.replace(',', "").as_bytes())?),
            modified,
        },
    })
}

pub fn number(text: &[u8]) -> Option<u64> {
    let number: i64 = std::str::from_utf8(text).ok()?.parse().ok()?;
    number.try_into().ok()
}

/// `YYYYMMDDHHMMSS[.sss]`, as MDTM and MLSD give it.
pub fn universal_time(text: &[u8]) -> Option<Timestamp> {
    let part = |from: usize, to: usize| number(text.get(from..to)?);
    let two = |at: usize| part(at, at + 2).map(|value| value as i8);
    let micros = match text.get(14..)? {
        [] => 0,
        [b'.', digits @ ..] => {
            let kept = digits.len().min(6);
            number(&digits[..kept])? * 10_u64.pow(6 - kept as u32)
        }
        _ => return None,
    };
    let nanos = micros as i32 * 1000;
    utc(DateTime::new(
        part(0, 4)? as i16,
        two(4)?,
        two(6)?,
        two(8)?,
        two(10)?,
        two(12)?.min(59),
        nanos,
    )
    .ok()?)
}

fn utc(time: DateTime) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(time).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{Kind::*, *};

    fn at(text: &str) -> Timestamp {
        format!("{text}Z").parse().unwrap()
    }

    #[test]
    fn long_lines_give_exact_names() {
        for (line, name, kind, size) in [
            (
                "-rw-r--r--    1 65534    65534           2 Jan 02 13:38  x",
                " x",
                File,
                Some(2),
            ),
            (
                "-rw-r--r--   1 ftp      65534           3 Jan  2 13:37 x ",
                "x ",
                File,
                Some(3),
            ),
            (
                "-rw-r--r--+ 1 me domain users 6 Mar  9  2020 a -> b",
                "a -> b",
                File,
                Some(6),
            ),
            (
                "-rw-r--r-- 1 me 7 Okt 9 10:00 1 Jan 2 2020 x",
                "1 Jan 2 2020 x",
                File,
                Some(7),
            ),
            (
                "-rw-r--r-- 1 me us 8 2026-03-09 10:00 iso",
                "iso",
                File,
                Some(8),
            ),
            (
                "lrwxrwxrwx 1 me us 3 Jan  2 13:37 link -> sub",
                "link",
                Unknown,
                Some(3),
            ),
            (
                "01-02-27  01:37PM       <DIR>          a b",
                "a b",
                Directory,
                None,
            ),
            (
                "01-02-2027  13:37            1,024 a b",
                "a b",
                File,
                Some(1024),
            ),
        ] {
            let entry = long(line.as_bytes(), at("2027-01-02T14:00")).expect(line);
            assert_eq!(
                (entry.name, entry.kind, entry.size),
                (name.as_bytes(), kind, size)
            );
        }
    }

    #[test]
    fn december_read_in_january_is_last_year() {
        for (date, now, expected) in [
            ("Dec 31 23:59", "2027-01-02T00:00", "2026-12-31T23:59"),
            ("Jan 01 08:00", "2026-12-31T23:00", "2027-01-01T08:00"),
            ("Feb 29 08:00", "2029-01-10T00:00", "2028-02-29T08:00"),
            ("Dec 31  2020", "2027-01-02T00:00", "2020-12-31T00:00"),
        ] {
            let line = format!("-rw-r--r-- 1 me us 1 {date} x");
            assert_eq!(
                long(line.as_bytes(), at(now)).unwrap().modified,
                Some(at(expected))
            );
        }
    }

    #[test]
    fn facts_end_at_the_first_space() {
        let entry = facts(b"Type=File;Size=2;Modify=20270102133754.5;  a; b").unwrap();
        let modified = Some(at("2027-01-02T13:37:54.5"));
        assert_eq!(
            entry,
            Entry {
                name: b" a; b",
                kind: File,
                size: Some(2),
                modified
            }
        );
        assert_eq!(facts(b"type=cdir; /in").unwrap().name, b".");
    }

    proptest! {
        #![proptest_config(crate::fetch::seeded())]
        #[test]
        fn lines_are_the_same_however_the_stream_is_cut(
            names in prop::collection::vec("[a \n]{1,9}", 1..20),
            piece in 1..40usize,
        ) {
            let stream = names.join("\r\n") + "\r\n";
            let (mut splitter, mut lines) = (Splitter::default(), Vec::new());
            for bytes in stream.as_bytes().chunks(piece).chain([&[][..]]) {
                splitter.feed(bytes, |line| lines.push(String::from_utf8(line.to_vec()).unwrap()));
            }
            lines.retain(|line| !line.is_empty());
            prop_assert_eq!(lines, names);
        }

        #[test]
        fn no_line_causes_a_panic(line in "(-rw|l|01-02-27|type=|modify=|Jan|<DIR>|[0-9]{1,14}|[ :;.福-]){0,14}") {
            let entries = [long(line.as_bytes(), Timestamp::now()), facts(line.as_bytes())];
            prop_assert!(entries.iter().flatten().all(|entry| entry.name.len() <= line.len()));
        }
    }
}

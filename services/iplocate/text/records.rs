//! Splits delimited text into records and cells without copying it.
//!
//! Enrich must give back each record byte for byte, several times faster than a CSV library can
//! unquote it, so cells are ranges of the text.

use std::{borrow::Cow, io::BufRead, ops::Range};

use super::{Marks, Text};
use crate::iplocate::{address::is_address, error::Unreadable};

/// Outside CSV, a quote with no partner this near is text.
const LONGEST_DOUBTFUL_CELL: usize = 1 << 20;
/// A cell takes far more memory than its delimiter does.
const MOST_CELLS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    /// `None` for lines that are not split, and in which quotes mean nothing.
    pub delimiter: Option<u8>,
    /// Whether a line that starts with `#` is one cell, whatever it holds.
    pub comments: bool,
}

impl Dialect {
    pub const LINES: Self = Self {
        delimiter: None,
        comments: false,
    };
}

/// One record. Its cells, which come apart from it, still have their quotes.
pub struct Record {
    pub line: u64,
    /// Without its line end.
    pub span: Range<usize>,
}

pub struct Records<'a> {
    text: &'a [u8],
    marks: Marks<'a, 4>,
    dialect: Dialect,
    /// Whether the text ends where the file does.
    whole: bool,
    offset: usize,
    line: u64,
}

/// What follows a quote that opens a cell.
enum Quoted {
    /// The cell closes just before this position.
    Until(usize),
    /// The quote is ordinary text.
    Not,
    /// More text is needed to tell.
    Unknown,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a [u8], dialect: Dialect, line: u64, whole: bool) -> Self {
        let [delimiter, quote] = dialect.delimiter.map_or([b'\n'; 2], |d| [d, b'"']);
        Self {
            text,
            marks: Marks::new(text, [b'\n', b'\r', delimiter, quote]),
            dialect,
            whole,
            offset: 0,
            line,
        }
    }

    /// The offset and line of the first record not yet given.
    pub fn position(&self) -> (usize, u64) {
        (self.offset, self.line)
    }

    /// Gives the next whole record, and puts its cells in `cells`. Not to be called after `None`.
    #[inline(always)]
    pub fn next(&mut self, cells: &mut Vec<Range<usize>>) -> Result<Option<Record>, Unreadable> {
        let (text, start) = (self.text, self.offset);
        let comment = self.dialect.comments && is_comment(&text[start..]);
        let (mut cell, mut lines) = (start, 1);
        cells.clear();
        let (end, next) = loop {
            let Some(at) = self.marks.next() else {
                if self.whole && start < text.len() {
                    break (text.len(), text.len());
                }
                return Ok(None);
            };
            match text[at] {
                b'\n' => break (at, at + 1),
                b'\r' => match text.get(at + 1) {
                    Some(b'\n') => break (at, self.marks.next().unwrap_or(at) + 1),
                    None if !self.whole => return Ok(None),
                    _ => break (at, at + 1),
                },
                _ if comment => {}
                b'"' if at == cell && self.pass_usual_quotes(at) => {}
                b'"' if at - cell < 64 && text[cell..at].iter().all(|byte| *byte == b' ') => {
                    match self.quoted(at)? {
                        Quoted::Until(end) => {
                            lines += memchr::memchr_iter(b'\n', &text[at..end]).count() as u64;
                            self.marks.seek(end);
                        }
                        Quoted::Not => {}
                        Quoted::Unknown => return Ok(None),
                    }
                }
                b'"' => {}
                _ if cells.len() == MOST_CELLS - 1 => {
                    let cause = "has more than the limit of 100,000 cells";
                    return Err(Unreadable::line(self.line, cause));
                }
                _ => {
                    cells.push(cell..at);
                    cell = at + 1;
                }
            }
        };
        cells.push(cell..end);
        let line = self.line;
        (self.offset, self.line) = (next, line + lines);
        Ok(Some(Record {
            line,
            span: start..end,
        }))
    }

    /// Moves past a quoted cell that is on one line and ends at its closing quote, as nearly all do.
    /// It agrees with [`Self::quoted`], which judges the others.
    #[inline(always)]
    fn pass_usual_quotes(&mut self, open: usize) -> bool {
        while let Some(at) = self.marks.next()
            && at - open < LONGEST_DOUBTFUL_CELL / 2
        {
            match (self.text[at], self.text.get(at + 1).copied()) {
                (b'"', Some(b'"')) => _ = self.marks.next(),
                (b'"', Some(b'\n' | b'\r')) => return true,
                (b'"', after) if after == self.dialect.delimiter => return true,
                (b'"' | b'\n', _) => break,
                _ => {}
            }
        }
        self.marks.seek(open + 1);
        false
    }

    /// Whether `text` runs over lines, and has a cell that is an address, written out or as a number.
    fn spans_addresses(&self, text: &[u8]) -> bool {
        let is_number = |cell: &str| cell.len() > 6 && cell.parse::<u128>().is_ok();
        let mut cells = text.split(|byte| *byte == b'\n' || Some(*byte) == self.dialect.delimiter);
        let has_delimiter = self
            .dialect
            .delimiter
            .is_some_and(|byte| text.contains(&byte));
        text.contains(&b'\n')
            && has_delimiter
            && cells.any(|cell| {
                str::from_utf8(cell).is_ok_and(|cell| is_address(cell) || is_number(cell))
            })
    }

    /// A quote opens a cell only if its partner ends one. Files split by tabs or bars seldom quote,
    /// so there a stray one is text; in CSV one that runs past its line would hide the lines below.
    fn quoted(&self, open: usize) -> Result<Quoted, Unreadable> {
        let csv = matches!(self.dialect.delimiter, Some(b',' | b';'));
        let limit = if csv {
            usize::MAX
        } else {
            open + LONGEST_DOUBTFUL_CELL
        };
        let text = &self.text[..limit.min(self.text.len())];
        let mut end = open + 1;
        let closed = loop {
            let Some(quote) = memchr::memchr(b'"', &text[end..]) else {
                end = text.len();
                break false;
            };
            end += quote + 1;
            if text.get(end) != Some(&b'"') {
                break true;
            }
            end += 1;
        };
        let after = text[end..]
            .iter()
            .copied()
            .find(|byte| *byte != b' ' || self.dialect.delimiter == Some(b' '));
        // Two stray quotes would otherwise swallow the rows between them.
        if !csv && closed && self.spans_addresses(&text[open..end]) {
            return Ok(Quoted::Not);
        }
        match after {
            None if text.len() == limit => return Ok(Quoted::Not),
            None if !self.whole => return Ok(Quoted::Unknown),
            None | Some(b'\n' | b'\r') if closed => return Ok(Quoted::Until(end)),
            Some(_) if after == self.dialect.delimiter => return Ok(Quoted::Until(end)),
            _ => {}
        }
        let overruns = !closed || text[open..end].contains(&b'\n');
        if overruns && csv {
            let cause = "opens a quote that is not closed";
            return Err(Unreadable::line(self.line, cause));
        }
        Ok(Quoted::Not)
    }
}

/// Whether a line starts with `#`, and not because a spreadsheet put an error in its first cell.
#[inline]
pub fn is_comment(line: &[u8]) -> bool {
    const ERRORS: [&str; 7] = ["N/A", "REF!", "VALUE!", "DIV/0!", "NAME?", "NUM!", "NULL!"];
    line.strip_prefix(b"#").is_some_and(|rest| {
        !ERRORS
            .iter()
            .any(|error| rest.starts_with(error.as_bytes()))
    })
}

/// A cell's text, without its quotes or the space around it.
pub fn unquote(cell: &[u8]) -> Cow<'_, str> {
    let cell = str::from_utf8(cell)
        .expect("UTF-8 was split at ASCII")
        .trim();
    match cell.strip_prefix('"').and_then(|c| c.strip_suffix('"')) {
        Some(inner) if inner.contains('"') => inner.trim().replace("\"\"", "\"").into(),
        Some(inner) => inner.trim().into(),
        None => cell.into(),
    }
}

/// A record from the start of a file, for working out its layout.
#[derive(Clone, Debug)]
pub struct Row {
    pub line: u64,
    pub cells: Vec<String>,
}

impl Row {
    /// How many cells are not empty.
    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// How many cells there are, up to the last that is not empty.
    pub fn width(&self) -> usize {
        let last = self.cells.iter().rposition(|cell| !cell.is_empty());
        last.map_or(0, |last| last + 1)
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn is_comment(&self) -> bool {
        is_comment(self.cell(0).as_bytes())
    }
}

/// The first rows that are not blank, as far as they can be read with this delimiter.
pub fn sample(text: &Text<impl BufRead>, delimiter: Option<u8>) -> Vec<Row> {
    let mut records = text.records(Dialect {
        delimiter,
        comments: false,
    });
    let (mut rows, mut cells) = (Vec::new(), Vec::new());
    while rows.len() < 1000
        && let Ok(Some(Record { line, .. })) = records.next(&mut cells)
    {
        let unquoted = |cell| unquote(&text.buffer()[cell]).into_owned();
        let cells = cells.drain(..).map(|cell: Range<usize>| unquoted(cell));
        rows.extend(
            Some(Row {
                line,
                cells: cells.collect(),
            })
            .filter(|row| row.filled() > 0),
        );
    }
    rows
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    /// Offers the text a few bytes at a time, so that every record is also seen unfinished.
    fn split(text: &[u8], delimiter: u8, step: usize) -> Result<Vec<Vec<String>>, Unreadable> {
        let dialect = Dialect {
            delimiter: Some(delimiter),
            comments: false,
        };
        let (mut rows, mut cells, mut start, mut line) = (Vec::new(), Vec::new(), 0, 1);
        for end in (0..text.len()).step_by(step).chain([text.len()]) {
            let part = &text[start..end];
            let mut records = Records::new(part, dialect, line, end == text.len());
            while records.next(&mut cells)?.is_some() {
                rows.push(cells.drain(..).map(|c| unquote(&part[c]).into()).collect());
            }
            (start, line) = (start + records.position().0, records.position().1);
        }
        Ok(rows)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 300,
            rng_seed: RngSeed::Fixed(4),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn reads_what_a_csv_library_writes(
            rows in prop::collection::vec(prop::collection::vec("[a福 ,;\t\"\r\n]{0,40}", 1..5), 0..9),
            delimiter in prop::sample::select(&b",;\t"[..]),
            ending in prop::sample::select(vec![None, Some(b'\n'), Some(b'\r')]),
            step in 1..200usize,
        ) {
            let mut writer = csv::WriterBuilder::new()
                .delimiter(delimiter)
                .terminator(ending.map_or(csv::Terminator::CRLF, csv::Terminator::Any))
                .flexible(true)
                .from_writer(Vec::new());
            for row in &rows {
                writer.write_record(row).unwrap();
            }
            let trimmed = |row: &Vec<String>| row.iter().map(|c| c.trim().to_owned()).collect();
            let expected: Vec<Vec<String>> = rows.iter().map(trimmed).collect();
            prop_assert_eq!(split(&writer.into_inner().unwrap(), delimiter, step), Ok(expected));
        }
    }

    #[test]
    fn stray_quote_never_swallows_the_lines_below() {
        let rows = split(b"a\t\"b\nc\t5\" disk\n", b'\t', 3).unwrap();
        assert_eq!(rows, [["a", "\"b"], ["c", "5\" disk"]]);
        let error = split(b"\"x\ny\"\na,\"b\nc,\"d\"\n", b',', 3).unwrap_err();
        assert_eq!(error.to_string(), "line 3 opens a quote that is not closed");
    }

    #[test]
    fn lone_quote_in_tsv_does_not_wait_for_the_end_of_a_long_file() {
        let text = format!("a\t\"b\n{}", "c\td\n".repeat(LONGEST_DOUBTFUL_CELL / 4));
        let dialect = Dialect {
            delimiter: Some(b'\t'),
            comments: false,
        };
        let record = Records::new(text.as_bytes(), dialect, 1, false).next(&mut Vec::new());
        assert_eq!(record.unwrap().unwrap().span, 0..4);
    }

    #[test]
    fn endless_line_is_refused() {
        let endless = BufReader::with_capacity(1 << 20, std::io::repeat(b'a'));
        let mut text = Text::open(endless, None, "--encoding").unwrap();
        let error = std::iter::repeat_with(|| text.fill()).find_map(Result::err);
        assert!(error.unwrap().to_string().contains("limit of 16 MiB"));
    }
}

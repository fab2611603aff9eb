//! Reads the rows of a text table: IP.csv, ip2region's source form, or any other delimited file.

use std::ops::Range as Span;

use super::{
    columns::{FIELDS, Role},
    ip2region,
    layout::{IP2REGION, Layout},
    range::{End, Range},
    rows::{Rows, Seen},
};
use crate::iplocate::{
    Config,
    error::{Unreadable, quoted},
    text::{Dialect, Text, is_comment, unquote},
};

pub fn read(bytes: &[u8], config: &Config) -> Result<Rows, Unreadable> {
    let mut text = Text::open(bytes, config.encoding, "--encoding")?;
    let layout = Layout::find(&text, config.columns.as_ref())?;
    let dialect = Dialect {
        delimiter: Some(layout.delimiter),
        comments: true,
    };
    let mut reader = Reader::new(&layout);
    let (mut rows, mut cells) = (Rows::default(), Vec::new());
    loop {
        let mut records = text.records(dialect);
        while let Some(record) = records.next(&mut cells)? {
            if record.line < layout.first_line {
                continue;
            }
            let row = Cells(text.buffer(), &cells);
            match reader.range(row) {
                Ok(range) if !row.is_comment() => {
                    rows.push(range, reader.place(row), record.line)?
                }
                Err(cause) if !reader.is_skipped(row) => {
                    return Err(Unreadable::line(record.line, cause));
                }
                _ => {}
            }
        }
        text.take(records.position());
        if !text.fill()? {
            break;
        }
    }

    let columns = match layout.format {
        IP2REGION => ip2region::columns(&reader.places)?,
        _ => layout.columns.clone(),
    };
    rows.places = reader.places.iter().map(|row| columns.place(row)).collect();
    rows.report.format = layout.format.to_owned();
    rows.report.columns = columns.to_string();
    rows.report.notes = layout.notes;
    Ok(rows)
}

/// A record's cells, and the text that they are ranges of.
#[derive(Clone, Copy)]
struct Cells<'a>(&'a [u8], &'a [Span<usize>]);

impl<'a> Cells<'a> {
    fn raw(self, column: usize) -> &'a [u8] {
        &self.0[self.1[column].clone()]
    }

    fn texts(self) -> impl Iterator<Item = std::borrow::Cow<'a, str>> {
        (0..self.1.len()).map(move |column| unquote(self.raw(column)))
    }

    fn end(self, column: usize) -> Result<End, String> {
        match End::plain(self.raw(column)) {
            Some(end) => Ok(end),
            None => End::parse(&unquote(self.raw(column))),
        }
    }

    fn is_comment(self) -> bool {
        is_comment(self.raw(0))
    }
}

struct Reader<'a> {
    layout: &'a Layout,
    starts: Vec<usize>,
    ends: Vec<usize>,
    network: Option<usize>,
    /// The columns that make a place.
    fields: Vec<usize>,
    key: Vec<u8>,
    seen: Seen,
    /// The cells of the first row with each distinct place.
    places: Vec<Vec<String>>,
}

impl<'a> Reader<'a> {
    fn new(layout: &'a Layout) -> Self {
        let columns = &layout.columns;
        Self {
            layout,
            starts: columns.all(Role::Start).collect(),
            ends: columns.all(Role::End).collect(),
            network: columns.find(Role::Network),
            fields: match layout.format {
                IP2REGION => (2..layout.width).collect(),
                _ => FIELDS.iter().flat_map(|role| columns.find(*role)).collect(),
            },
            key: Vec::new(),
            seen: Seen::default(),
            places: Vec::new(),
        }
    }

    /// A row of another length than the rest has lost or gained a delimiter, and which of its
    /// cells have moved cannot be known.
    fn range(&self, row: Cells) -> Result<Range, String> {
        let (count, width) = (row.1.len(), self.layout.width);
        let spills = (width..count).any(|column| !unquote(row.raw(column)).is_empty());
        if spills || !self.layout.cell_counts.contains(&count) {
            let delimiter = quoted(&char::from(self.layout.delimiter).to_string());
            let cells = if count == 1 { "cell" } else { "cells" };
            return Err(format!(
                "has {count} {cells} where {width} are expected, separated by {delimiter}"
            ));
        }
        match self.network {
            Some(column) => Range::network(&unquote(row.raw(column))),
            None => Range::between(agreed(row, &self.starts)?, agreed(row, &self.ends)?),
        }
    }

    fn place(&mut self, row: Cells) -> u32 {
        self.key.clear();
        for &column in &self.fields {
            self.key.extend_from_slice(row.raw(column));
            // UTF-8 never has this byte.
            self.key.push(0xff);
        }
        let keep = || self.places.push(row.texts().map(String::from).collect());
        self.seen.number(&self.key, keep)
    }

    /// Comments, blank rows, and the header again where files were joined.
    fn is_skipped(&self, row: Cells) -> bool {
        let filled = || row.texts().filter(|cell| !cell.is_empty());
        let is_header = self.layout.header.as_ref().is_some_and(|header| {
            let names = header.cells.iter().filter(|name| !name.is_empty());
            filled()
                .map(|cell| cell.replace('\u{feff}', ""))
                .eq(names.cloned())
        });
        is_header || filled().next().is_none() || is_comment(unquote(row.raw(0)).as_bytes())
    }
}

/// One end of a range, which a row may give twice, as IP.csv does.
fn agreed(row: Cells, columns: &[usize]) -> Result<End, String> {
    let end = row.end(columns[0])?;
    for &column in &columns[1..] {
        if row
            .end(column)
            .is_ok_and(|again| again.number() != end.number())
        {
            let [a, b] = [columns[0], column].map(|column| unquote(row.raw(column)));
            return Err(format!(
                "gives an address twice, as {a} and as {b}, and they differ"
            ));
        }
    }
    Ok(end)
}

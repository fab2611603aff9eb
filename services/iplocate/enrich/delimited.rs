//! Finds the address in each row of CSV, TSV or a plain list, and where its added cells go.

use std::{io::BufRead, ops::Range};

use multiversion::multiversion;

use super::{
    layout::Layout,
    splice::{Block, Cut},
};
use crate::iplocate::{
    address::is_address,
    error::Unreadable,
    text::{Dialect, Record, Text, is_comment, unquote},
};

/// Fills `block` from the text's buffer, and returns the position that it reached.
#[multiversion(targets("x86_64+bmi1+bmi2+avx2"))]
pub fn scan<R: BufRead>(
    layout: &Layout,
    text: &Text<R>,
    block: &mut Block,
) -> Result<(usize, u64), Unreadable> {
    let (buffer, mut cells) = (text.buffer(), Vec::new());
    let mut records = text.records(Dialect {
        delimiter: layout.delimiter,
        comments: false,
    });
    while !block.is_full()
        && let Some(record) = records.next(&mut cells)?
    {
        let cell = cells
            .get(layout.column)
            .map_or(&[][..], |at| &buffer[at.clone()]);
        let cell = match cell {
            [b'"', inner @ .., b'"'] if !inner.contains(&b'\n') => inner,
            _ => cell,
        };
        let usual = cells.len() == layout.width
            && record.line >= layout.first_line
            && cell.first().is_some_and(u8::is_ascii_alphanumeric)
            && cell.len() <= 64;
        if usual {
            block.push_plain(cell, Cut::at(record.span.end));
        } else {
            unusual(layout, buffer, &record, &cells, block)?;
        }
    }
    Ok(records.position())
}

/// Titles, comments and blank rows are left as they are. Other rows are brought to the header's
/// width, so that the added cells fall under their names.
fn unusual(
    layout: &Layout,
    buffer: &[u8],
    record: &Record,
    cells: &[Range<usize>],
    block: &mut Block,
) -> Result<(), Unreadable> {
    let mut cut = Cut::at(record.span.end);
    if Some(record.line) == layout.header_line {
        block.header_end = Some(record.span.end);
    }
    let text = |cell: &Range<usize>| unquote(&buffer[cell.clone()]);
    let narrow = cells.len() != layout.width || layout.width == 1;
    let comment = narrow && is_comment(&buffer[record.span.clone()]);
    let address = cells.get(layout.column).map(text).unwrap_or_default();
    let blank = address.is_empty() && cells.iter().all(|cell| text(cell).is_empty());
    if record.line < layout.first_line || blank || (comment && !is_address(&address)) {
        return Ok(());
    }
    match cells.split_at_checked(layout.width) {
        Some((own, extra)) if extra.iter().all(|cell| text(cell).is_empty()) => {
            cut.end = own[layout.width - 1].end as u32;
        }
        Some(_) => {
            let (count, width) = (cells.len(), layout.width);
            let cause = format!(
                "has {count} cells where {width} are expected; a cell that holds the delimiter \
                 needs quotes"
            );
            return Err(Unreadable::line(record.line, cause));
        }
        None => cut.padding = (layout.width - cells.len()) as u32,
    }
    block.push(&address, cut);
    Ok(())
}

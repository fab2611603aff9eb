//! Finds the address in each line of a web server's access log. Its added cells follow tabs, which
//! Apache and nginx never write in a line.

use std::io::BufRead;

use super::{
    Format, Options,
    splice::{Block, Cut},
};
use crate::iplocate::{
    address::is_address,
    error::{Unreadable, quoted},
    text::{Dialect, Text, is_comment, sample},
};

pub struct Layout {
    /// How many words come before the address.
    word: usize,
}

impl Layout {
    /// `None` unless the user says that the input is a log, or most of its first lines show it.
    pub fn find(text: &Text<impl BufRead>, options: &Options) -> Result<Option<Self>, Unreadable> {
        let rows = sample(text, None);
        let clients: Vec<_> = rows.iter().filter_map(|row| client(row.cell(0))).collect();
        let is_log = match options.format {
            Some(format) => format == Format::Log,
            None => options.delimiter.is_none() && clients.len() * 2 > rows.len(),
        };
        if !is_log {
            return Ok(None);
        }
        let word = match &options.column {
            None => {
                let lines = |word| clients.iter().filter(|at| **at == word).count();
                usize::from(lines(1) > lines(0))
            }
            Some(column) => {
                let number = column.parse::<usize>().ok();
                number.and_then(|n| n.checked_sub(1)).ok_or_else(|| {
                    let remedy = "count words from 1, or give --format if it is not a log";
                    let column = quoted(column);
                    Unreadable::file(format!("an access log has no column {column}; {remedy}"))
                })?
            }
        };
        Ok(Some(Self { word }))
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
            let line = text.buffer()[record.span.clone()].trim_ascii();
            if !line.is_empty() && !is_comment(line) {
                let words = line.split(u8::is_ascii_whitespace);
                let word = words.filter(|word| !word.is_empty()).nth(self.word);
                let word = str::from_utf8(word.unwrap_or_default());
                let word = word.expect("UTF-8 was split at ASCII");
                block.push(word.trim_matches(['"', ',']), Cut::at(record.span.end));
            }
        }
        Ok(records.position())
    }
}

/// Which word is the client's address, if the line is in the Common Log Format or one built on it:
/// `ADDRESS IDENTITY USER [TIME] ...`, perhaps after the name of a virtual host.
fn client(line: &str) -> Option<usize> {
    let words: Vec<_> = line.split(' ').take(5).collect();
    let is_client = |words: &[&str]| is_address(words[0]) && words[3].starts_with('[');
    words.windows(4).position(is_client)
}

//! Copies a block of the input to the output, with each row's names spliced in.

use std::{
    io::{self, Write},
    sync::Arc,
};

use crate::client::iplocate::{
    Answers, FIRST_ID, INVALID, Location, MOST_PACKED, NOT_FOUND, push_line,
};

/// Output is written in pieces of about this size, which stay in the processor's cache.
const PIECE: usize = 256 << 10;

/// Whole records of the input, and where the added cells go in them.
#[derive(Default)]
pub struct Block {
    pub text: Vec<u8>,
    /// Where the added names go, if the header is in this block. It is above every cut.
    pub header_end: Option<usize>,
    cuts: Vec<Cut>,
    /// A line for each cut.
    pub addresses: Vec<u8>,
}

#[derive(Clone, Copy)]
pub struct Cut {
    /// The row's own text ends here.
    pub end: u32,
    /// Copying resumes here, after any surplus of empty cells.
    resume: u32,
    /// How many empty cells the row lacks.
    pub padding: u32,
}

impl Cut {
    #[inline]
    pub fn at(position: usize) -> Self {
        Self {
            end: position as u32,
            resume: position as u32,
            padding: 0,
        }
    }
}

impl Block {
    pub fn for_text(length: usize) -> Self {
        Self {
            cuts: Vec::with_capacity(length / 12),
            addresses: Vec::with_capacity(length),
            ..Self::default()
        }
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.cuts.len() == MOST_PACKED / 4
    }

    pub fn push(&mut self, address: &str, cut: Cut) {
        push_line(&mut self.addresses, address);
        self.cuts.push(cut);
    }

    /// For an address that is known to be short and on one line.
    #[inline]
    pub fn push_plain(&mut self, address: &[u8], cut: Cut) {
        self.addresses.extend_from_slice(address);
        self.addresses.push(b'\n');
        self.cuts.push(cut);
    }
}

/// How many rows had each outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub rows: u64,
    pub found: u64,
    pub not_found: u64,
    pub invalid: u64,
}

/// How added cells are written, and what they are called.
pub enum Style {
    Delimited {
        delimiter: u8,
        names: [String; 4],
        /// A spreadsheet needs the byte-order mark to know UTF-8, so an input's is kept.
        bom: bool,
    },
    Json {
        names: [String; 4],
    },
}

impl Style {
    /// Writes the added cells of one row, each after its separator.
    fn render(&self, cells: Option<[&str; 4]>, out: &mut Vec<u8>) {
        match self {
            Self::Delimited { delimiter, .. } => {
                for cell in cells.unwrap_or_default() {
                    out.push(*delimiter);
                    render_cell(cell, *delimiter, out);
                }
            }
            Self::Json { names } => {
                for (at, name) in names.iter().enumerate() {
                    for (separator, text) in [(b',', Some(&**name)), (b':', cells.map(|c| c[at]))] {
                        out.push(separator);
                        serde_json::to_writer(&mut *out, &text).expect("a Vec takes every write");
                    }
                }
            }
        }
    }
}

fn render_cell(cell: &str, delimiter: u8, out: &mut Vec<u8>) {
    let special = |byte| byte == delimiter || matches!(byte, b'"' | b'\n' | b'\r');
    // A spreadsheet runs a cell that starts with one of these, unless an apostrophe comes first.
    let formula = cell.len() > 1 && cell.starts_with(['=', '+', '-', '@', '\t', '\r']);
    let guard = if formula { "'" } else { "" };
    if cell.bytes().any(special) {
        out.extend_from_slice(format!("\"{guard}{}\"", cell.replace('"', "\"\"")).as_bytes());
    } else {
        out.extend_from_slice(guard.as_bytes());
        out.extend_from_slice(cell.as_bytes());
    }
}

pub struct Splicer {
    style: Style,
    dictionary: Arc<Vec<Location>>,
    /// Each id's added cells, end to end, and the offset at which each id's begin.
    rendered: Vec<u8>,
    offsets: Vec<usize>,
    piece: Vec<u8>,
    counts: Counts,
}

impl Splicer {
    pub fn new(style: Style) -> Self {
        let bom = matches!(style, Style::Delimited { bom: true, .. });
        Self {
            style,
            dictionary: Arc::default(),
            rendered: Vec::new(),
            offsets: Vec::new(),
            piece: Vec::from(if bom { "\u{feff}" } else { "" }),
            counts: Counts::default(),
        }
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    pub fn write(
        &mut self,
        block: &Block,
        answers: &Answers,
        out: &mut impl Write,
    ) -> io::Result<()> {
        assert_eq!(
            answers.ids().len(),
            block.cuts.len(),
            "one answer for each address"
        );
        if !Arc::ptr_eq(&self.dictionary, &answers.dictionary) {
            self.render_all(answers.dictionary.clone());
        }
        self.count(answers);

        let (text, mut copied, mut padding) = (&block.text[..], 0, b',');
        if let Style::Delimited {
            delimiter, names, ..
        } = &self.style
        {
            padding = *delimiter;
            if let Some(end) = block.header_end {
                self.piece.extend_from_slice(&text[..end]);
                self.style
                    .render(Some(names.each_ref().map(String::as_str)), &mut self.piece);
                copied = end;
            }
        }
        let piece = &mut self.piece;
        for (cut, id) in block.cuts.iter().zip(answers.ids()) {
            piece.extend_from_slice(&text[copied..cut.end as usize]);
            if cut.padding > 0 {
                piece.resize(piece.len() + cut.padding as usize, padding);
            }
            let id = id as usize;
            piece.extend_from_slice(&self.rendered[self.offsets[id]..self.offsets[id + 1]]);
            copied = cut.resume as usize;
            if piece.len() >= PIECE {
                out.write_all(piece)?;
                piece.clear();
            }
        }
        piece.extend_from_slice(&text[copied..]);
        // Only the input's last line can lack its end.
        if !matches!(text.last(), Some(b'\n' | b'\r')) {
            piece.push(b'\n');
        }
        out.write_all(piece)?;
        piece.clear();
        Ok(())
    }

    fn render_all(&mut self, dictionary: Arc<Vec<Location>>) {
        let located = dictionary.iter().map(|location| Some(location.names()));
        self.rendered.clear();
        self.offsets = vec![0];
        for cells in [None; FIRST_ID as usize].into_iter().chain(located) {
            self.style.render(cells, &mut self.rendered);
            self.offsets.push(self.rendered.len());
        }
        self.dictionary = dictionary;
    }

    fn count(&mut self, answers: &Answers) {
        let count = |wanted| answers.ids().map(|id| u32::from(id == wanted)).sum::<u32>();
        let counts = &mut self.counts;
        counts.rows += answers.ids().len() as u64;
        counts.not_found += u64::from(count(NOT_FOUND));
        counts.invalid += u64::from(count(INVALID));
        counts.found = counts.rows - counts.not_found - counts.invalid;
    }
}

//! Text files as people save them, read a block at a time. Tables and enrich share this.

mod marks;
mod records;

use std::io::BufRead;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
pub use marks::Marks;
pub use records::{Dialect, Record, Records, Row, is_comment, sample, unquote};

use super::error::Unreadable;

/// The delimiters that are recognised without being named, likeliest first.
pub const DELIMITERS: [u8; 4] = *b"\t,;|";

/// The longest record. It bounds memory when a quote is never closed or a file has no line ends.
const LONGEST_RECORD: usize = 16 << 20;

/// A stream decoded to UTF-8. Bytes that are not in its encoding are refused, never replaced.
pub struct Text<R> {
    input: R,
    decoder: Decoder,
    /// The option that names the encoding, for messages.
    option: &'static str,
    /// Decoded, and not yet taken. It begins at the start of a record.
    buffer: Vec<u8>,
    /// The line on which `buffer` begins.
    line: u64,
    ended: bool,
    pub had_bom: bool,
}

impl<R: BufRead> Text<R> {
    /// Reads enough of `input` to show its layout. A byte-order mark overrides `encoding`.
    pub fn open(
        mut input: R,
        encoding: Option<&'static Encoding>,
        option: &'static str,
    ) -> Result<Self, Unreadable> {
        let start = input.fill_buf().map_err(Unreadable::file)?;
        if let Some(remedy) = not_text(start) {
            return Err(Unreadable::file(remedy));
        }
        let mut text = Self {
            had_bom: Encoding::for_bom(start).is_some(),
            input,
            decoder: encoding.unwrap_or(UTF_8).new_decoder(),
            option,
            buffer: Vec::new(),
            line: 1,
            ended: false,
        };
        while !is_enough_to_judge(&text.buffer) && text.fill()? {}
        // UTF-16 without its mark is valid UTF-8 whenever its text is ASCII.
        if text.buffer.iter().take(16).any(|byte| *byte == 0) {
            return Err(text.misencoded(1));
        }
        Ok(text)
    }

    /// Adds to the buffer. Returns false if the input had already ended.
    pub fn fill(&mut self) -> Result<bool, Unreadable> {
        if self.ended {
            return Ok(false);
        }
        if self.buffer.len() > LONGEST_RECORD {
            let cause = "is longer than the limit of 16 MiB, or opens a quote that is not closed";
            return Err(Unreadable::line(self.line, cause));
        }
        let bytes = self.input.fill_buf().map_err(Unreadable::file)?;
        self.ended = bytes.is_empty();
        let start = self.buffer.len();
        // With less room than the bytes need, the decoder leaves the rest for the next call.
        self.buffer
            .resize(start + bytes.len().min(256 << 10) + 16, 0);
        let room = &mut self.buffer[start..];
        let (result, read, written) = self
            .decoder
            .decode_to_utf8_without_replacement(bytes, room, self.ended);
        self.input.consume(read);
        self.buffer.truncate(start + written);
        if let DecoderResult::Malformed(..) = result {
            let lines = memchr::memchr_iter(b'\n', &self.buffer).count();
            return Err(self.misencoded(self.line + lines as u64));
        }
        Ok(true)
    }

    pub fn buffer(&self) -> &[u8] {
        &self.buffer
    }

    /// The whole records that are in the buffer.
    pub fn records(&self, dialect: Dialect) -> Records<'_> {
        Records::new(&self.buffer, dialect, self.line, self.ended)
    }

    /// Hands over the buffer up to a [`Records::position`].
    pub fn take(&mut self, (offset, line): (usize, u64)) -> Vec<u8> {
        let mut rest = Vec::with_capacity(self.buffer.len() - offset + (256 << 10) + 16);
        rest.extend_from_slice(&self.buffer[offset..]);
        self.buffer.truncate(offset);
        self.line = line;
        std::mem::replace(&mut self.buffer, rest)
    }

    fn misencoded(&self, line: u64) -> Unreadable {
        let (encoding, option) = (self.decoder.encoding().name(), self.option);
        let remedy = format!("name the file's encoding, as in {option} gbk or {option} utf-16le");
        Unreadable::line(line, format!("is not {encoding} text; {remedy}"))
    }
}

fn is_enough_to_judge(start: &[u8]) -> bool {
    let has_lines = || memchr::memchr2_iter(b'\n', b'\r', start).nth(16).is_some();
    start.len() > LONGEST_RECORD || (start.len() >= 128 << 10 && has_lines())
}

fn not_text(start: &[u8]) -> Option<&'static str> {
    start
        .starts_with(&[0xd0, 0xcf, 0x11, 0xe0])
        .then_some("it is a workbook; save it as CSV")
}

/// A column's name without letter case, spaces or punctuation.
pub fn folded(name: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    letters.flat_map(char::to_lowercase).collect()
}

//! The format of the log. A segment is a file of groups; a group is the records of one synced write.
//!
//! A group is written only after the one before it was synced. So a group that fails its checksum
//! was cut short by a crash if it is the last, and was damaged later if it is not.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use bytes::{Buf, BufMut, Bytes};

use super::disk::{BLOCK, Blocks};
use crate::{
    base::format::Format,
    chunkstore::backend::{ObjectKey, Row},
    client::chunkstore::crc32c,
};

pub const FORMAT: Format = Format {
    name: "ChunkStore log",
    magic: *b"HYCHLOG\0",
    version: 1,
};
const GROUP_HEADER: usize = 32;
const RECORD_HEADER: usize = 16;

pub fn path(directory: &Path, segment: u32) -> PathBuf {
    directory.join(format!("{segment:010}.log"))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Place {
    pub segment: u32,
    pub offset: u32,
}

/// A key's new row. An empty manifest removes it.
pub struct Record {
    pub key: ObjectKey,
    pub row: Row,
}

impl Record {
    pub fn stored_len(&self) -> usize {
        record_len(&self.key, &self.row.manifest, self.row.inline.len())
    }
}

pub fn record_len(key: &ObjectKey, manifest: &[u8], inline_len: usize) -> usize {
    RECORD_HEADER + key.joined().len() + manifest.len() + inline_len
}

/// Naming its own place keeps a copy of a log, stored as an object, from passing for a group.
fn group_header(place: Place, body_len: u32, body_crc: u32) -> Vec<u8> {
    let mut header = FORMAT.header().to_vec();
    for field in [place.segment, place.offset, body_len, body_crc] {
        header.put_u32_le(field);
    }
    header.put_u32_le(crc32c(&header));
    header
}

/// Lays a group out in `blocks`, and returns the place of each record's inline data.
pub fn encode(records: &[Record], place: Place, blocks: &mut Blocks) -> Vec<Place> {
    let len = GROUP_HEADER + records.iter().map(Record::stored_len).sum::<usize>();
    blocks.clear();
    if blocks.room() < len {
        *blocks = Blocks::with_capacity(len.next_power_of_two());
    }
    blocks.push(&[0; GROUP_HEADER]);
    let mut places = Vec::with_capacity(records.len());
    let mut head = Vec::new();
    for Record { key, row } in records {
        head.clear();
        head.put_u32_le(row.manifest.len() as u32);
        head.put_u32_le(row.inline.len() as u32);
        head.put_u16_le(key.joined().len() as u16);
        head.put_u16_le(row.unsettled.into());
        head.put_slice(key.joined());
        head.put_u32_le(crc32c(&head));
        blocks.push(&head);
        blocks.push(&row.manifest);
        let offset = place.offset + blocks.len() as u32;
        places.push(Place { offset, ..place });
        blocks.push(&row.inline);
    }
    let (header, body) = blocks.filled().split_at_mut(GROUP_HEADER);
    header.copy_from_slice(&group_header(place, body.len() as u32, crc32c(body)));
    places
}

pub struct Group {
    pub offset: u32,
    /// It fails its checksum, and no group follows it.
    pub torn: bool,
    /// Each with the place of its inline data. Manifests and data carry their own checksums, so
    /// damage there is left for whoever reads that object.
    pub records: Vec<(Record, Place)>,
    /// Damage to a record's key or lengths hides it, and those after it.
    pub incomplete: bool,
    /// What stands in the place of its header, if that or the body fails its checksum.
    pub doubtful_header: Bytes,
}

/// Reads a segment's groups in order.
pub struct Scanner {
    file: File,
    len: u32,
    pub next: Place,
}

impl Scanner {
    pub fn open(directory: &Path, segment: u32) -> io::Result<Self> {
        let file = File::open(path(directory, segment))?;
        Ok(Self {
            len: u32::try_from(file.metadata()?.len()).map_err(io::Error::other)?,
            file,
            next: Place { segment, offset: 0 },
        })
    }

    pub fn next_group(&mut self) -> io::Result<Option<Group>> {
        let place = self.next;
        if place.offset >= self.len {
            return Ok(None);
        }
        let body_start = place.offset + GROUP_HEADER as u32;
        if let Some((len, crc)) = self.header_at(place.offset)? {
            let body = self.read(body_start, len)?;
            if body.len() == len as usize && crc32c(&body) == crc {
                self.next.offset = (body_start + len).next_multiple_of(BLOCK as u32);
                return Ok(Some(parse(place, body, false)));
            }
        }
        self.next.offset += BLOCK as u32;
        while self.next.offset < self.len && self.header_at(self.next.offset)?.is_none() {
            self.next.offset += BLOCK as u32;
        }
        let body = self.read(body_start, self.next.offset - body_start)?;
        let mut group = parse(place, body, self.next.offset >= self.len);
        // Zeros pass for padding, so records that were wiped are found by what the header promised.
        let parsed: usize = group
            .records
            .iter()
            .map(|(record, _)| record.stored_len())
            .sum();
        group.incomplete |= match self.header_at(place.offset)? {
            Some((len, _)) => parsed != len as usize,
            None => parsed == 0,
        };
        group.doubtful_header = self.read(place.offset, GROUP_HEADER as u32)?;
        Ok(Some(group))
    }

    /// The length and checksum of the body, if a group starts at `offset`.
    fn header_at(&self, offset: u32) -> io::Result<Option<(u32, u32)>> {
        let header = self.read(offset, GROUP_HEADER as u32)?;
        let Some(mut fields) = header.get(20..28) else {
            return Ok(None);
        };
        let (len, crc) = (fields.get_u32_le(), fields.get_u32_le());
        let place = Place {
            offset,
            ..self.next
        };
        Ok((header == group_header(place, len, crc)).then_some((len, crc)))
    }

    /// Up to `len` bytes, as far as the file goes.
    fn read(&self, offset: u32, len: u32) -> io::Result<Bytes> {
        let mut bytes = vec![0; len.min(self.len.saturating_sub(offset)) as usize];
        self.file.read_exact_at(&mut bytes, offset.into())?;
        Ok(bytes.into())
    }
}

fn parse(group: Place, mut body: Bytes, torn: bool) -> Group {
    let end = group.offset + (GROUP_HEADER + body.len()) as u32;
    let mut records = Vec::new();
    while let Some(record) = parse_record(&mut body) {
        let offset = end - (body.len() + record.row.inline.len()) as u32;
        records.push((record, Place { offset, ..group }));
    }
    Group {
        offset: group.offset,
        torn,
        records,
        incomplete: body.iter().any(|byte| *byte != 0),
        doubtful_header: Bytes::new(),
    }
}

fn parse_record(body: &mut Bytes) -> Option<Record> {
    let mut fields = body.get(..RECORD_HEADER)?;
    let (manifest_len, inline_len) = (fields.get_u32_le() as usize, fields.get_u32_le() as usize);
    let (key_len, unsettled) = (fields.get_u16_le() as usize, fields.get_u16_le() != 0);
    let head_len = RECORD_HEADER + key_len;
    let (head, crc) = body.get(..head_len)?.split_last_chunk()?;
    if crc32c(head) != u32::from_le_bytes(*crc) || body.len() < head_len + manifest_len + inline_len
    {
        return None;
    }
    let key = ObjectKey::from_joined(Bytes::copy_from_slice(&head[head.len() - key_len..]));
    body.advance(head_len);
    let row = Row {
        manifest: body.split_to(manifest_len),
        inline: body.split_to(inline_len),
        unsettled,
    };
    Some(Record { key, row })
}

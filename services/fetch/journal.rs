//! A record of each file, which callers follow from a cursor or search. Everything here blocks.
//!
//! A job's journal is a folder of segments, each named for the cursor at which it starts, so a cursor
//! is an offset in their concatenation. A segment is a header, then frames: length, CRC-32C and a
//! `FileRecord`. Every run starts a new segment, so a frame torn by a crash is never built upon.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use prost::Message;

use crate::{
    base::{
        Fault, IoContext, Reason, chore, durable,
        format::Format,
        frame::{HEAD_LEN, Head},
    },
    jobs::JobId,
    proto::fetch::v1::FileRecord,
};

const FORMAT: Format = Format {
    name: "journal",
    magic: *b"HYFJOURN",
    version: 1,
};
const HEADER: u64 = Format::HEADER_LEN as u64;
const SEGMENT_BYTES: u64 = 32 << 20;
const SEGMENT_AGE: Duration = Duration::from_secs(3600);
/// Far more than two paths and a message need.
const LARGEST_RECORD: usize = 64 << 10;
/// How much one read returns.
const READ_BYTES: u64 = 512 << 10;

#[derive(Clone, Debug)]
pub struct Journals {
    root: PathBuf,
    retention: Duration,
}

pub struct Writer {
    dir: PathBuf,
    segment_age: Duration,
    segment: Option<Segment>,
}

struct Segment {
    file: File,
    length: u64,
    opened: Instant,
}

impl Journals {
    pub fn new(data_dir: &Path, retention: Duration) -> Self {
        Self {
            root: data_dir.join("fetch/journals"),
            retention,
        }
    }

    pub fn writer(&self, id: &JobId) -> Writer {
        Writer {
            dir: self.dir(id),
            segment_age: SEGMENT_AGE.min(self.retention / 2),
            segment: None,
        }
    }

    /// The jobs that have a journal, in order.
    pub fn jobs(&self) -> Result<Vec<JobId>, Fault> {
        names(&self.root, |name| JobId::parse(name).ok())
            .doing(|| format!("list {}", self.root.display()))
    }

    /// Some of the records after `cursor`, which is 0 for the oldest kept. None means that there are no more.
    pub fn read(&self, id: &JobId, cursor: u64) -> Result<Vec<FileRecord>, Fault> {
        let dir = self.dir(id);
        let doing = || format!("read the journal in {}", dir.display());
        let starts = segments(&dir).doing(doing)?;
        let outside = |why| {
            Fault::new(
                Reason::LimitExceeded,
                format!("the cursor {why}; start again from 0"),
            )
        };
        let first = match starts.iter().rposition(|&start| start <= cursor) {
            None if cursor > 0 => return Err(outside("is before records that have expired")),
            found => found.unwrap_or(0),
        };
        for &start in &starts[first..] {
            let path = dir.join(segment_name(start));
            let file = match File::open(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return self.read(id, cursor),
                other => other.doing(doing)?,
            };
            let (length, from) = (
                file.metadata().doing(doing)?.len(),
                cursor.saturating_sub(start),
            );
            if from > length {
                return Err(outside("is not one of this journal's"));
            }
            let from = from.max(HEADER);
            if from >= length {
                continue;
            }
            let (mut header, mut bytes) = (
                [0; HEADER as usize],
                vec![0; (length - from).min(READ_BYTES) as usize],
            );
            file.read_exact_at(&mut header, 0)
                .and_then(|()| file.read_exact_at(&mut bytes, from))
                .doing(doing)?;
            // What a power cut leaves of a segment that was never synced.
            if header == [0; HEADER as usize] {
                continue;
            }
            FORMAT.check(&header, path.display())?;
            let records = decode(&bytes, start + from, id);
            if !records.is_empty() {
                // A cursor must not point past what would survive a power cut.
                return file.sync_data().doing(doing).map(|()| records);
            }
            // Only a torn end is passed over.
            if let Some(gap) = (1..bytes.len()).find(|&at| first_body(&bytes[at..]).is_some()) {
                let (at, next) = (start + from, start + from + gap as u64);
                let message = format!(
                    "{} has no record at cursor {at}: it is damaged there, or the cursor is wrong; the records go on from cursor {next}",
                    path.display()
                );
                return Err(Fault::new(Reason::DataDamaged, message));
            }
        }
        Ok(Vec::new())
    }

    pub fn delete(&self, id: &JobId) -> Result<(), Fault> {
        match fs::remove_dir_all(self.dir(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other.doing(|| format!("remove the journal of job {id}")),
        }
    }

    /// Whether it is this process's turn to expire them, which walks every journal.
    pub fn are_due_to_expire(&self, every: Duration) -> bool {
        chore::take_turn(&self.root.with_extension("expired"), every)
    }

    /// Removes old segments. A job that still exists keeps its newest, which its cursors count from.
    pub fn expire(&self, exists: impl Fn(&JobId) -> bool) -> Result<(), Fault> {
        for id in self.jobs()? {
            let dir = self.dir(&id);
            let expire = || {
                let mut starts = segments(&dir)?;
                if exists(&id) {
                    starts.pop();
                }
                for path in starts
                    .into_iter()
                    .map(|start| dir.join(segment_name(start)))
                {
                    if fs::metadata(&path)?
                        .modified()?
                        .elapsed()
                        .unwrap_or_default()
                        < self.retention
                    {
                        return Ok(());
                    }
                    fs::remove_file(path)?;
                }
                if exists(&id) {
                    Ok(())
                } else {
                    fs::remove_dir(&dir)
                }
            };
            match expire() {
                // Another process is doing the same.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                other => other.doing(|| format!("expire the journal in {}", dir.display()))?,
            }
        }
        Ok(())
    }

    fn dir(&self, id: &JobId) -> PathBuf {
        self.root.join(id.as_str())
    }
}

impl Writer {
    /// Adds the records and syncs them. After an error, call it again with the same ones.
    pub fn append(&mut self, records: &[FileRecord]) -> Result<(), Fault> {
        if records.is_empty() {
            return Ok(());
        }
        let mut frames = Vec::new();
        for record in records {
            let body = record.encode_to_vec();
            frames.extend(Head::of(&body).0);
            frames.extend(body);
        }
        self.write(&frames)
            .doing(|| format!("write the journal in {}", self.dir.display()))
    }

    fn write(&mut self, frames: &[u8]) -> io::Result<()> {
        self.segment.take_if(|segment| {
            segment.length >= SEGMENT_BYTES || segment.opened.elapsed() >= self.segment_age
        });
        let segment = match &mut self.segment {
            Some(segment) => segment,
            none => none.insert(Segment::create(&self.dir)?),
        };
        segment.file.write_all_at(frames, segment.length)?;
        segment.file.sync_data()?;
        segment.length += frames.len() as u64;
        Ok(())
    }
}

impl Segment {
    fn create(dir: &Path) -> io::Result<Self> {
        durable::create_dir_all(dir)?;
        let start = match segments(dir)?.last() {
            Some(&last) => last + fs::metadata(dir.join(segment_name(last)))?.len(),
            None => 0,
        };
        // Only a segment without a byte in it can have this name already.
        let file = File::create(dir.join(segment_name(start)))?;
        file.write_all_at(&FORMAT.header(), 0)?;
        durable::sync_dir(dir)?;
        Ok(Self {
            file,
            length: HEADER,
            opened: Instant::now(),
        })
    }
}

/// The whole frames at the start of `bytes`, which is at `cursor`.
fn decode(mut bytes: &[u8], mut cursor: u64, id: &JobId) -> Vec<FileRecord> {
    let next = || {
        let body = first_body(bytes)?;
        let record = FileRecord::decode(body).ok()?;
        bytes = &bytes[HEAD_LEN + body.len()..];
        cursor += (HEAD_LEN + body.len()) as u64;
        Some(FileRecord {
            cursor,
            job_id: id.to_string(),
            ..record
        })
    };
    std::iter::from_fn(next).collect()
}

fn first_body(bytes: &[u8]) -> Option<&[u8]> {
    let (head, rest) = bytes
        .split_first_chunk()
        .map(|(head, rest)| (Head(*head), rest))?;
    rest.get(..head.body_len())
        .filter(|body| body.len() <= LARGEST_RECORD && head.vouches_for(body))
}

fn segment_name(start: u64) -> String {
    format!("{start:020}")
}

fn segments(dir: &Path) -> io::Result<Vec<u64>> {
    names(dir, |name| {
        name.parse()
            .ok()
            .filter(|&start| segment_name(start) == name)
    })
}

fn names<T: Ord>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let mut found = Vec::new();
    for entry in entries {
        found.extend(parse(&entry?.file_name().to_string_lossy()));
    }
    found.sort();
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn record(name: &str) -> [FileRecord; 1] {
        [FileRecord {
            name: name.into(),
            ..FileRecord::default()
        }]
    }

    #[test]
    fn damaged_record_does_not_hide_those_after_it() {
        let (dir, id) = (tempfile::tempdir().unwrap(), JobId::generate());
        let journals = Journals::new(dir.path(), SEGMENT_AGE);
        let mut writer = journals.writer(&id);
        writer.append(&[record("a"), record("b")].concat()).unwrap();
        let records = journals.read(&id, 0).unwrap();
        let after_a = records[0].cursor;
        writer
            .segment
            .unwrap()
            .file
            .write_all_at(b"?", after_a - 1)
            .unwrap();
        let fault = journals.read(&id, 0).unwrap_err();
        assert!(
            fault.message.ends_with(&format!("from cursor {after_a}")),
            "{fault}"
        );
        assert_eq!(journals.read(&id, after_a).unwrap(), records[1..]);
    }

    #[test]
    fn reader_steps_over_a_torn_frame_and_is_told_of_expired_records() {
        let (dir, id) = (tempfile::tempdir().unwrap(), JobId::generate());
        let journals = Journals::new(dir.path(), Duration::ZERO);
        let mut writer = Journals::new(dir.path(), SEGMENT_AGE).writer(&id);
        writer
            .append(&record("a"))
            .and_then(|()| writer.append(&record("torn")))
            .unwrap();
        let torn = writer.segment.unwrap();
        torn.file.set_len(torn.length - 1).unwrap();
        journals.writer(&id).append(&record("b")).unwrap();

        let [a] = &journals.read(&id, 0).unwrap()[..] else {
            panic!()
        };
        let [b] = &journals.read(&id, a.cursor).unwrap()[..] else {
            panic!()
        };
        assert_eq!((&*a.name, &*b.name), ("a", "b"));
        assert_eq!(journals.read(&id, b.cursor), Ok(vec![]));

        journals.expire(|_| true).unwrap();
        assert_eq!(
            journals.read(&id, a.cursor).unwrap_err().reason,
            Reason::LimitExceeded
        );
        assert_eq!(journals.read(&id, 0), Ok(vec![b.clone()]));
        journals.expire(|_| false).unwrap();
        assert_eq!(journals.jobs(), Ok(vec![]));
    }
}

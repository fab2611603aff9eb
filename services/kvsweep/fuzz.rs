//! Fuzzes the files that a sweep keeps.

use serde::de::IgnoredAny;

use super::{
    output::{lines::Text, messages},
    parse_url,
    settings::Settings,
    store::{
        checkpoint::{Checkpoint, Place},
        frames::Frames,
        queue::Queue,
        record::Record,
    },
    work::Sweeps,
};
use crate::{
    base::{
        format::Format,
        fuzz::{directory_with, mend_frames, mend_last, raw_and_mended},
    },
    jobs,
};

/// Reads a file of results or of keys, a checkpoint or a job record.
pub fn sweep_files(bytes: &[u8]) {
    let Some((header, body)) = bytes.split_at_checked(Format::HEADER_LEN) else {
        return;
    };
    match &header[..8] {
        b"HYSWEEPF" => raw_and_mended(body, mend_frames, |body| frames(&[header, body].concat())),
        b"HYSWEEPC" => raw_and_mended(bytes, mend_last, |bytes| {
            let dir = directory_with("checkpoint", bytes);
            let _ = Checkpoint::load(dir.path());
        }),
        _ => jobs::fuzz::record::<Sweeps>(bytes, |spec| {
            let _ = (Settings::of(spec, 1), parse_url(&spec.url));
        }),
    }
}

fn frames(bytes: &[u8]) {
    let dir = directory_with("file", bytes);
    let (path, end) = (dir.path().join("file"), bytes.len() as u64);
    let Ok(file) = Frames::open(&path) else {
        return;
    };
    let _ = file.for_each(end, |records| {
        Record::all(records).for_each(show);
        Ok(())
    });
    let place = Place {
        by_slot: end % 8 == 0,
        ..Place::default()
    };
    if let Ok(mut queue) = Queue::open(&path, end, place) {
        while let Ok(Some(taken)) = queue.take(7) {
            for &entry in taken.entries {
                taken.run.get(entry);
            }
        }
    }
}

fn show(record: Record) {
    let mut text = Text::default();
    text.add_json(&record);
    serde_json::from_slice::<IgnoredAny>(&text.output).unwrap();
    text.add_tsv(&record);
    assert!(!messages::results(record).last().unwrap().continues);
}

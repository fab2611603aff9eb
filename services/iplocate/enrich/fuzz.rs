//! Fuzzes enrich's input, with no service behind it.

use std::sync::Arc;

use serde::de::IgnoredAny;
use tokio::sync::mpsc;

use super::{Format, Options, Reader, Shape, Splicer};
use crate::client::iplocate::{Addresses, Answers, FIRST_ID, Location};

pub fn input(bytes: &[u8]) {
    let mut options = Options::default();
    match bytes.len() % 11 {
        0 => options.column = Some("ip".into()),
        1 => options.column = Some("2".into()),
        2 => options.column = Some("client.ip".into()),
        3 => options.format = Some(Format::Csv),
        4 => (options.delimiter, options.no_header) = (Some(b' '), true),
        _ => {}
    }
    let Ok(reader) = Reader::open(bytes, "input", &options) else {
        return;
    };
    let is_json = matches!(reader.shape, Shape::Json(_));
    let mut splicer = Splicer::new(reader.style());
    let (send_block, mut blocks) = mpsc::channel(bytes.len() + 1);
    let (send_batch, mut batches) = mpsc::channel(bytes.len() + 1);
    let _ = reader.run(&send_block, &send_batch);

    let dictionary = Arc::new(vec![Location {
        city: "=a,\"b\"\t".into(),
        ..Location::default()
    }]);
    let mut output = Vec::new();
    while let (Ok(block), Ok(Addresses::Lines(lines))) = (blocks.try_recv(), batches.try_recv()) {
        let count = memchr::memchr_iter(b'\n', &lines).count();
        let answers = Answers {
            dictionary: dictionary.clone(),
            ids: FIRST_ID.to_le_bytes().repeat(count).into(),
        };
        splicer.write(&block, &answers, &mut output).unwrap();
    }
    let output = String::from_utf8(output).unwrap();
    let lines = output.split(['\r', '\n']).map(str::trim_ascii);
    for line in lines.filter(|line| is_json && !line.is_empty()) {
        serde_json::from_str::<IgnoredAny>(line).unwrap();
    }
}

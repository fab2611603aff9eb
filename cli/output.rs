//! Results go to standard output. Notes and progress bars go to standard error, and bars only to a
//! terminal.

use std::{
    fmt::Display,
    io::{self, Write},
    sync::LazyLock,
    time::Duration,
};

use haulyard::{
    base::{Fault, IoContext},
    proto::DESCRIPTORS,
};
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use prost_reflect::{DynamicMessage, SerializeOptions};

/// Knows every bar, so that other text can be written above them.
pub static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// One line of results.
pub fn line(text: impl Display) -> Result<(), Fault> {
    BARS.suspend(|| writeln!(io::stdout(), "{text}"))
        .doing(|| "write standard output")
}

/// One line for the person, not for the next program in the pipe.
pub fn note(text: impl Display) {
    // There is nowhere to report that standard error is closed.
    let _ = BARS.suspend(|| writeln!(io::stderr(), "{text}"));
}

/// Whether the reader of our output left early, as `head` does. That needs no message.
pub fn is_closed_pipe(fault: &Fault) -> bool {
    let broken = io::Error::from(rustix::io::Errno::PIPE);
    *fault == Fault::io("write standard output", &broken)
}

/// A message as JSON, with the field names of its `.proto`, numbers as numbers and zeros included.
pub fn json<M: prost::Name>(message: &M) -> serde_json::Value {
    let descriptor = DESCRIPTORS
        .get_message_by_name(&M::full_name())
        .expect("the message is compiled in");
    let mut dynamic = DynamicMessage::new(descriptor);
    dynamic
        .transcode_from(message)
        .expect("a message fits its own descriptor");
    let options = SerializeOptions::new()
        .use_proto_field_name(true)
        .stringify_64_bit_integers(false)
        .skip_default_fields(false);
    dynamic
        .serialize_with_options(serde_json::value::Serializer, &options)
        .unwrap_or_else(|error| serde_json::json!({ "error": error.to_string() }))
}

/// A time for a person, as in `2027-01-02T13:15:00Z`.
pub fn to_the_second(time: prost_types::Timestamp) -> String {
    prost_types::Timestamp { nanos: 0, ..time }.to_string()
}

/// A bar for a transfer, or a counter if its size is not known. It clears itself when dropped.
pub fn bytes_bar(size: Option<u64>) -> ProgressBar {
    let template = match size {
        Some(_) => "{bar:24} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left {wide_msg}",
        None => "{spinner} {bytes}, {bytes_per_sec} {wide_msg}",
    };
    bar(size, template)
}

/// A bar with an indicatif template. It clears itself when dropped.
pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let bar = BARS
        .add(length.map_or_else(ProgressBar::no_length, ProgressBar::new))
        .with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

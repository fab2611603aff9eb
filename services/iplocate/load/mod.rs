//! Turns the files that `--ip-table` names into a [`Table`].
//!
//! Each format's reader gives [`Rows`] as the file has them. They are then cleaned, and their
//! overlaps settled, in the same way for all.

mod clean;
mod columns;
mod delimited;
pub mod ip2region;
mod layout;
mod mmdb;
mod overlap;
mod range;
mod rows;

pub use columns::Columns;
pub use rows::LONGEST_NAME;
use rows::Rows;

use super::{
    Config, Table,
    error::{Unreadable, bad_table},
    snapshot,
    table::Contents,
};
use crate::{
    base::{Fault, blocking},
    proto::iplocate::v1::Source as Report,
};

impl Table {
    /// Loads the table that `config` describes.
    pub async fn load(config: &Config) -> Result<Self, Fault> {
        check_options(config)?;
        let files = config.sources().map(|source| async move {
            let config = config.clone();
            let bytes = source.fetch().await?;
            blocking(move || read(&bytes, &source.to_string(), &config)).await
        });
        let files = futures::future::try_join_all(files).await?;
        let label = config.other_label.clone();
        blocking(move || match files.into_iter().unzip::<_, _, Vec<_>, _>() {
            (contents, _) if contents.is_empty() => Ok(snapshot::built_in(label.as_deref())),
            (contents, reports) => join(contents, reports),
        })
        .await
    }
}

fn check_options(config: &Config) -> Result<(), Fault> {
    if config.ip_table.len() > 2 {
        let message = "--ip-table can be given twice at most: once for IPv4 and once for IPv6";
        return Err(Fault::bad_request(message));
    }
    let reading = [
        ("--columns", config.columns.is_some()),
        ("--encoding", config.encoding.is_some()),
        ("--language", config.language.is_some()),
        ("--bad-characters", config.bad_characters.is_some()),
    ];
    match reading.iter().find(|(_, given)| *given) {
        Some((option, _)) if config.ip_table.is_empty() => Err(Fault::bad_request(format!(
            "{option} says how to read a table, so it needs --ip-table"
        ))),
        _ => Ok(()),
    }
}

pub fn read(bytes: &[u8], name: &str, config: &Config) -> Result<(Contents, Report), Fault> {
    if bytes.starts_with(&snapshot::FORMAT.magic) {
        let (mut contents, report) = snapshot::read(bytes, name)?;
        if let Some(label) = &config.other_label {
            contents.dictionary.names[0].clone_from(label);
        }
        return Ok((contents, report));
    }
    let rows = if bytes.is_empty() {
        Err(Unreadable::file("it is empty"))
    } else if ip2region::is_xdb(bytes) {
        ip2region::read_xdb(bytes, config.columns.as_ref())
    } else if mmdb::is_mmdb(bytes) {
        mmdb::read(bytes, config.language.as_deref())
    } else if name.ends_with(".mmdb") {
        Err(Unreadable::file(
            "it is cut short, or is not a MaxMind database",
        ))
    } else {
        delimited::read(bytes, config)
    };
    let (contents, mut report) = rows
        .and_then(|rows: Rows| rows.finish(config))
        .map_err(|cause| bad_table(name, cause))?;
    report.name = name.to_owned();
    Ok((contents, report))
}

fn join(mut contents: Vec<Contents>, reports: Vec<Report>) -> Result<Table, Fault> {
    if let [first, second] = &reports[..] {
        let both = |rows: fn(&Report) -> u32| rows(first) > 0 && rows(second) > 0;
        let shared = [
            ("IPv4", both(|report| report.ipv4_rows)),
            ("IPv6", both(|report| report.ipv6_rows)),
        ];
        if let Some((family, _)) = shared.iter().find(|(_, shared)| *shared) {
            let remedy = "give one file for each family";
            let cause = format!("{} has {family} rows too; {remedy}", first.name);
            return Err(bad_table(&second.name, cause));
        }
        if first.ipv4_rows == 0 {
            contents.reverse();
        }
    }
    let joined = contents.into_iter().reduce(Contents::with_ipv6_of);
    Ok(Table::new(joined.expect("a file was read"), reports))
}

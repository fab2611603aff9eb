//! IpLocate's settings: which table to load, and how to read it.

use std::path::PathBuf;

use encoding_rs::Encoding;

use super::{
    load::{Columns, LONGEST_NAME},
    source::Source,
};
use crate::base::dial::Dialer;

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Config {
    /// A table of IP ranges: IP.csv, other delimited text, ip2region text or xdb, a MaxMind
    /// database or a snapshot. Give it twice if IPv4 and IPv6 are in separate files
    /// [default: the built-in ip2region table]
    #[arg(long, env = "HAULYARD_IP_TABLE", value_name = "PATH")]
    pub ip_table: Vec<PathBuf>,

    /// The table's columns in order, from start, end, network, country, province, city, idc and
    /// "-" for one to skip, as in start,end,-,country [default: as its header or shape shows]
    #[arg(long, env = "HAULYARD_IP_COLUMNS", value_name = "LIST")]
    #[arg(allow_hyphen_values = true)]
    pub columns: Option<Columns>,

    /// The table's text encoding, such as gbk [default: what its byte-order mark says, or UTF-8]
    #[arg(long, env = "HAULYARD_IP_ENCODING", value_name = "NAME", value_parser = encoding)]
    pub encoding: Option<&'static Encoding>,

    /// The language of names from a MaxMind database, such as zh-CN [default: en]
    #[arg(long, env = "HAULYARD_IP_LANGUAGE", value_name = "CODE")]
    pub language: Option<String>,

    /// What stands for a name that the table does not know [default: other]
    #[arg(long, env = "HAULYARD_IP_OTHER_LABEL", value_name = "TEXT", value_parser = label)]
    pub other_label: Option<String>,

    /// Characters that, like control characters, make a row's province and city unknown
    /// [default: comma and backslash]
    #[arg(long, env = "HAULYARD_IP_BAD_CHARACTERS", value_name = "TEXT")]
    pub bad_characters: Option<String>,

    /// How to reach a table that is not a local file. The service fills it in.
    #[arg(skip)]
    pub dialer: Option<Dialer>,
}

impl Config {
    pub(super) fn with_dialer(&self, dialer: &Dialer) -> Self {
        Self {
            dialer: Some(dialer.clone()),
            ..self.clone()
        }
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = Source> {
        self.ip_table.iter().map(|path| Source::new(path, self))
    }
}

/// Reads the name of a text encoding.
pub fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("expected a name such as gbk, gb18030, big5, utf-16le or windows-1252")
}

fn label(text: &str) -> Result<String, String> {
    if text.len() > LONGEST_NAME {
        return Err(format!("expected at most {LONGEST_NAME} bytes"));
    }
    Ok(text.to_owned())
}

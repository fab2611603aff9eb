//! What a user can say about the input to enrich.

use encoding_rs::Encoding;

use super::NAMES;
use crate::iplocate::{config::encoding, error::quoted, text::folded};

#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The column of addresses: a name, a number from 1, or in JSON a key or a path such as
    /// client.ip [default: the one that holds addresses]
    #[arg(long, value_name = "NAME|N")]
    pub column: Option<String>,

    /// The input's format [default: as its first lines show]
    #[arg(long)]
    pub format: Option<Format>,

    /// The character between cells [default: a tab, comma, semicolon or bar, as the input shows]
    #[arg(long, value_name = "CHARACTER", value_parser = delimiter)]
    pub delimiter: Option<u8>,

    /// The input has no header, whatever its first row looks like
    #[arg(long)]
    pub no_header: bool,

    /// Put this before the names of the added columns, as in ip_
    #[arg(long, value_name = "TEXT")]
    pub prefix: Option<String>,

    /// The input's text encoding, such as gbk. The output is UTF-8
    /// [default: what its byte-order mark says, or UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    pub input_encoding: Option<&'static Encoding>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// Cells between commas, or another delimiter
    Csv,
    /// Cells between tabs
    Tsv,
    /// A JSON object on each line
    Jsonl,
    /// An address on each line
    List,
    /// A web server's access log, whose columns are its words
    Log,
}

impl Options {
    pub(super) fn added_names(&self) -> [String; 4] {
        NAMES.map(|name| format!("{}{name}", self.prefix.as_deref().unwrap_or("")))
    }
}

fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        b"space" => Ok(b' '),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("expected one ASCII character, tab or space"),
    }
}

/// Completes "line 7 ...".
pub fn name_taken(name: &str) -> String {
    let remedy = "give the added ones another name, as in --prefix ip_";
    format!("already has a column called {}; {remedy}", quoted(name))
}

/// Whether a column's name says "address" and nothing more.
pub fn is_plainly_address(name: &str) -> bool {
    let names = "ip ips ipaddress ipaddresses ipaddr ipv4 ipv6 ip地址";
    names.split(' ').any(|plain| plain == folded(name))
}

/// Whether a column's name is one that addresses go by, such as `client_ip`.
pub fn names_address(name: &str) -> bool {
    let owners = "client visit visitor user source src remote dest destination dst server host \
                  peer login real 客户端 客户 访问 访客 用户 来源 源 登录";
    let name = folded(name);
    let rests = owners
        .split(' ')
        .filter_map(|owner| name.strip_prefix(owner));
    let mut rests = rests.chain([name.as_str()]);
    rests.any(|rest| is_plainly_address(rest) || ["addr", "address", "地址"].contains(&rest))
}

/// Chooses among named columns, given how many addresses each holds in the opening rows.
pub fn choose_column(columns: &[(String, usize)]) -> Result<Option<usize>, String> {
    let most = columns.iter().map(|(_, addresses)| *addresses).max();
    let likely = |at: &usize| match (most, &columns[*at]) {
        (Some(0), (name, _)) => names_address(name),
        (_, (name, addresses)) => {
            // A column called `ip` counts even if its first rows are empty; one called `address` may be postal.
            let named = names_address(name) && (*addresses > 0 || folded(name).contains("ip"));
            named || Some(addresses * 2) >= most
        }
    };
    let likely: Vec<_> = (0..columns.len()).filter(likely).collect();
    let plain = likely
        .iter()
        .filter(|at| is_plainly_address(&columns[**at].0));
    match (&likely[..], &plain.collect::<Vec<_>>()[..]) {
        ([], _) => Ok(None),
        ([only], _) | (_, &[only]) => Ok(Some(*only)),
        _ => {
            let names: Vec<_> = likely
                .iter()
                .take(9)
                .map(|at| quoted(&columns[*at].0))
                .collect();
            let names = names.join(", ");
            Err(format!(
                "more than one column holds addresses ({names}); choose with --column"
            ))
        }
    }
}

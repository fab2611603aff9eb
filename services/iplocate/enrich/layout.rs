//! Works out a delimited input's delimiter, header and column of addresses from its opening rows.

use std::io::BufRead;

use super::{
    Format, Options,
    options::{choose_column, name_taken, names_address},
};
use crate::iplocate::{
    address::is_address,
    error::{Unreadable, quoted},
    text::{DELIMITERS, Row, Text, folded, sample},
};

pub struct Layout {
    /// `None` for a plain list.
    pub delimiter: Option<u8>,
    pub output_delimiter: u8,
    pub column: usize,
    /// How many cells come before the added ones.
    pub width: usize,
    pub header_line: Option<u64>,
    /// Above this line are titles and the header.
    pub first_line: u64,
    pub added_names: [String; 4],
}

impl Layout {
    pub fn find(
        text: &Text<impl BufRead>,
        name: &str,
        options: &Options,
    ) -> Result<Self, Unreadable> {
        let (delimiter, rows) = split(text, options);
        let is_data = |row: &Row| !row.is_comment() || row.cells.len() > 1;
        let first_found = rows.iter().position(|row| is_data(row) && has_address(row));
        let (above, found) = rows.split_at(first_found.unwrap_or(rows.len()));
        let header = header(above, found, options).filter(|_| !options.no_header);
        let below = rows
            .iter()
            .filter(|row| header.is_none_or(|h| row.line > h.line));
        let below: Vec<_> = below.collect();

        let width = match header {
            Some(header) => header.cells.len(),
            None if found.is_empty() => below.iter().map(|row| row.cells.len()).max().unwrap_or(1),
            None => {
                let data = found.iter().filter(|row| has_address(row));
                data.map(|row| row.cells.len()).max().unwrap_or(1)
            }
        };
        let column = column(header, &below, width, options)?;
        let added_names = options.added_names();
        if let Some(header) = header {
            let added = |name: &&String| added_names.iter().any(|a| a.eq_ignore_ascii_case(name));
            if let Some(name) = header.cells.iter().find(added) {
                return Err(Unreadable::line(header.line, name_taken(name)));
            }
        }
        // With no header, a leading row that is nearly empty, or narrower than the data, is a title.
        let is_title = |row: &Row| {
            !has_address(row) && (row.cells.len() != width || (width > 2 && row.filled() == 1))
        };
        let first_line = match header {
            Some(header) => header.line + 1,
            None => above
                .iter()
                .take_while(|row| is_title(row))
                .last()
                .map_or(1, |r| r.line + 1),
        };
        let csv = match options.format {
            None => name
                .to_lowercase()
                .split('.')
                .skip(1)
                .any(|part| part == "csv"),
            Some(format) => format == Format::Csv,
        };
        Ok(Self {
            delimiter: delimiter.or(csv.then_some(b',')),
            output_delimiter: delimiter.unwrap_or(if csv { b',' } else { b'\t' }),
            column,
            width,
            header_line: header.map(|header| header.line),
            first_line,
            added_names,
        })
    }
}

/// The delimiter that leaves an address by itself in the most rows. Where none is better than
/// leaving the lines whole, and hardly any are split, the input is a list.
fn split(text: &Text<impl BufRead>, options: &Options) -> (Option<u8>, Vec<Row>) {
    let given = match (options.delimiter, options.format) {
        (_, Some(Format::List)) => Some(None),
        (None, Some(Format::Tsv)) => Some(Some(b'\t')),
        (delimiter, _) => delimiter.map(Some),
    };
    if let Some(delimiter) = given {
        return (delimiter, sample(text, delimiter));
    }
    let score = |rows: &[Row]| {
        let addresses = rows.iter().filter(|row| has_address(row)).count();
        let named = |row: &&Row| row.cells.iter().any(|cell| is_wanted(cell, options));
        let header = rows.iter().take_while(|row| !has_address(row)).find(named);
        let split = rows.iter().filter(|row| row.cells.len() > 1).count();
        let mostly_split = if split * 2 > rows.len() { split } else { 0 };
        (addresses, header.is_some(), mostly_split)
    };
    // Of equal scores, the last is chosen.
    let candidates = DELIMITERS.map(Some).into_iter().rev().chain([None]);
    let samples = candidates.map(|delimiter| (delimiter, sample(text, delimiter)));
    samples
        .max_by_key(|(_, rows)| score(rows))
        .expect("there are candidates")
}

/// Looks among the rows `above` the first address. Titles are there too, and so are rows of data
/// whose address is missing or mistyped.
fn header<'a>(above: &'a [Row], found: &[Row], options: &Options) -> Option<&'a Row> {
    let columns: Vec<_> = found.first().map_or(Vec::new(), |row| {
        (0..row.cells.len())
            .filter(|at| is_address(row.cell(*at)))
            .collect()
    });
    let width = found.first().map_or(1, Row::width);
    let over_addresses = |row: &Row, test: &dyn Fn(&str) -> bool| match &columns[..] {
        [] => row.cells.iter().any(|cell| test(cell)),
        columns => columns.iter().any(|at| test(row.cell(*at))),
    };
    let wide = || above.iter().filter(|row| row.filled() * 2 >= width);
    let fullest = |best: &'a Row, row: &'a Row| {
        if row.filled() > best.filled() {
            row
        } else {
            best
        }
    };

    let by_name = options
        .column
        .as_ref()
        .is_some_and(|c| c.parse::<usize>().is_err());
    let named = |row: &&Row| match by_name {
        true => row.cells.iter().any(|cell| is_wanted(cell, options)),
        false => over_addresses(row, &names_address),
    };
    let is_name = |cell: &str| {
        let missing =
            ["null", "na", "n", "none", "unknown", "nan"].contains(&folded(cell).as_str());
        cell.trim_start_matches(['#', ' ', '_'])
            .starts_with(char::is_alphabetic)
            && !cell.contains(':')
            && !missing
    };
    let all_names = |row: &&Row| {
        let numbers = row.cells.iter().any(|cell| cell.parse::<f64>().is_ok());
        // A row that shares a value with the data below it is data too.
        let shares = |data: &Row| {
            row.cells
                .iter()
                .zip(&data.cells)
                .any(|(a, b)| !a.is_empty() && a == b)
        };
        row.filled() > 1
            && over_addresses(row, &is_name)
            && (!numbers || row.filled() > 4)
            && !found.first().is_some_and(shares)
    };
    (above.iter().filter(named).reduce(fullest))
        .or_else(|| wide().filter(all_names).reduce(fullest))
}

fn column(
    header: Option<&Row>,
    rows: &[&Row],
    width: usize,
    options: &Options,
) -> Result<usize, Unreadable> {
    let name = |at: usize| header.map_or((at + 1).to_string(), |h| h.cell(at).to_owned());
    let addresses = |at| rows.iter().filter(|row| is_address(row.cell(at))).count();
    let Some(wanted) = &options.column else {
        let columns: Vec<_> = (0..width).map(|at| (name(at), addresses(at))).collect();
        let words = |row: &&Row| !row.is_comment() && row.cell(0).contains(char::is_whitespace);
        let list = width == 1 && (options.format.is_some() || !rows.iter().any(words));
        let chosen = choose_column(&columns).map_err(Unreadable::file)?;
        return chosen.or(list.then_some(0)).ok_or_else(|| {
            Unreadable::file(
                "no column of its first rows holds addresses; name one with --column, or the \
                 character between cells with --delimiter",
            )
        });
    };
    let exact: Vec<_> = (0..width).filter(|at| name(*at) == *wanted).collect();
    let loose: Vec<_> = (0..width)
        .filter(|at| is_wanted(&name(*at), options))
        .collect();
    let cause = match (&exact[..], &loose[..], wanted.parse::<usize>()) {
        ([only], ..) | ([], [only], _) => return Ok(*only),
        ([], [], Ok(number)) if (1..=width).contains(&number) => return Ok(number - 1),
        _ if header.is_none() && rows.is_empty() => return Ok(0),
        ([], [], Ok(_)) => format!("it has no column {wanted}: they are numbered 1 to {width}"),
        ([], [], _) => {
            let names = header
                .or(rows.first().copied())
                .map(|row| row.cells.join(", "));
            let (wanted, names) = (quoted(wanted), quoted(&names.unwrap_or_default()));
            format!("no header has a column called {wanted}; its first row is {names}")
        }
        _ => format!(
            "more than one column is called {}; give its number",
            quoted(wanted)
        ),
    };
    Err(Unreadable::file(cause))
}

/// Whether this is the name that `--column` gives or, with none given, a name for addresses.
fn is_wanted(name: &str, options: &Options) -> bool {
    match &options.column {
        Some(wanted) => folded(name) == folded(wanted),
        None => names_address(name),
    }
}

fn has_address(row: &Row) -> bool {
    row.cells.iter().any(|cell| is_address(cell))
}

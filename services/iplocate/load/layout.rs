//! Works out a text table's delimiter, columns and first row from its opening rows.

use std::io::BufRead;

use super::{
    columns::{self, Columns, FIELDS, Role},
    ip2region::FOUR_FIELDS,
    range::{End, Range},
};
use crate::iplocate::{
    address::Address,
    error::{Unreadable, quoted},
    text::{DELIMITERS, Row, Text, sample},
};

pub struct Layout {
    pub delimiter: u8,
    pub format: &'static str,
    /// For ip2region text these may be provisional: see [`super::ip2region::columns`].
    pub columns: Columns,
    pub header: Option<Row>,
    /// Everything above this line is a title, a comment or the header.
    pub first_line: u64,
    /// A row has one of these numbers of cells, and only the first `width` may be filled.
    pub cell_counts: [usize; 2],
    pub width: usize,
    pub notes: Vec<String>,
}

pub const IP2REGION: &str = "ip2region text";
const MOST_COLUMNS: usize = 1000;
const IP_CSV: &str = "IP.csv";
const DELIMITED: &str = "delimited text";

impl Layout {
    pub fn find(text: &Text<impl BufRead>, given: Option<&Columns>) -> Result<Self, Unreadable> {
        let samples = DELIMITERS.map(|delimiter| (delimiter, sample(text, Some(delimiter))));
        let Some(first) = samples
            .iter()
            .flat_map(|(_, rows)| rows)
            .find(|r| !r.is_comment())
        else {
            return Err(Unreadable::file("it has no rows"));
        };
        for (delimiter, rows) in &samples {
            let layout = match given {
                Some(columns) => Self::of_columns(*delimiter, rows, columns.clone(), DELIMITED),
                None => match Self::of_header(*delimiter, rows)? {
                    None => Self::of_shape(*delimiter, rows)?,
                    layout => layout,
                },
            };
            if let Some(layout) = layout {
                return Ok(layout);
            }
        }
        let (line, start) = (first.line, quoted(&first.cells.join("\t")));
        Err(Unreadable::file(match given {
            Some(columns) => format!(
                "no row has a range where --columns {columns} puts it, with tabs, commas, \
                 semicolons or bars between cells; line {line} is {start}"
            ),
            None => format!(
                "it is not IP.csv or ip2region text, and has no header that names a range and a \
                 place; name its columns, as in --columns start,end,country; line {line} is {start}"
            ),
        }))
    }

    /// A header may stand below titles, and may be written as a comment.
    fn of_header(delimiter: u8, rows: &[Row]) -> Result<Option<Self>, Unreadable> {
        let opening = rows
            .iter()
            .take_while(|row| row.is_comment() || !has_address(row));
        for (at, header) in opening
            .enumerate()
            .take(100)
            .filter(|(_, row)| row.width() <= MOST_COLUMNS)
        {
            let columns = Columns::of_header(&header.cells[..header.width()]);
            let columns = columns.map_err(|cause| Unreadable::line(header.line, cause))?;
            if !columns.has_range() || header.filled() < 2 {
                continue;
            }
            let first = rows[at + 1..].iter().find(|row| !row.is_comment());
            let fits =
                first.is_none_or(|row| (row.width()..=row.cells.len()).contains(&columns.width()));
            if !columns.has_fields() || (header.is_comment() && !fits) {
                continue;
            }
            let cells = header.cells.iter().zip(columns.roles());
            let unused = cells.filter(|(name, role)| role.is_none() && !name.is_empty());
            let unused: Vec<_> = unused.map(|(name, _)| quoted(name)).take(20).collect();
            // Columns that are not needed are only worth a word if something is missing.
            let missing = FIELDS.iter().any(|role| columns.find(*role).is_none());
            let note = format!("these columns are not used: {}", unused.join(", "));
            let width = columns.width();
            return Ok(Some(Self {
                delimiter,
                format: DELIMITED,
                columns,
                header: Some(header.clone()),
                first_line: header.line + 1,
                cell_counts: [width, first.map_or(0, |row| row.cells.len()).max(width)],
                width,
                notes: Vec::from_iter((missing && !unused.is_empty()).then_some(note)),
            }));
        }
        Ok(None)
    }

    /// Knows IP.csv and ip2region text by the shape of a row.
    fn of_shape(delimiter: u8, rows: &[Row]) -> Result<Option<Self>, Unreadable> {
        let mut data = rows.iter().filter(|row| !row.is_comment());
        let Some((list, format)) = data.find_map(|row| shape(delimiter, row)) else {
            return Ok(None);
        };
        let Some(layout) = Self::of_columns(delimiter, rows, Columns::known(list), format) else {
            return Ok(None);
        };
        // A header that is only partly understood must not be overruled.
        let above = rows.iter().take_while(|row| row.line < layout.first_line);
        for row in above.filter(|row| {
            row.filled() > 3 && (!row.is_comment() || row.cells.len() == layout.width)
        }) {
            for (at, name) in row.cells.iter().enumerate() {
                let role = columns::role(name).map(|(role, _)| role);
                if role.is_some_and(|r| FIELDS.contains(&r) && layout.columns.find(r) != Some(at)) {
                    let cause = "is a header that does not name the first and last address in a \
                                 known way; name the columns with --columns";
                    return Err(Unreadable::line(row.line, cause));
                }
            }
        }
        Ok(Some(layout))
    }

    /// With no header to go by, the data begins at the first row that was meant to be a range. One
    /// that is broken is then reported, instead of being taken for a title.
    fn of_columns(
        delimiter: u8,
        rows: &[Row],
        columns: Columns,
        format: &'static str,
    ) -> Option<Self> {
        let roles = [Role::Start, Role::End, Role::Network];
        let ends: Vec<_> = roles.iter().flat_map(|role| columns.all(*role)).collect();
        let is_end = |cell: &str| End::parse(cell).is_ok() || Range::network(cell).is_ok();
        let count_ends = |row: &Row| ends.iter().filter(|at| is_end(row.cell(**at))).count();
        let rows = || rows.iter().filter(|row| !row.is_comment());
        let whole = rows().find(|row| row.cells.len() > 1 && count_ends(row) == ends.len());
        let sound = whole.or_else(|| rows().find(|row| count_ends(row) > 1))?;
        let is_data = |row: &&Row| {
            let digit = |at: &usize| row.cell(*at).starts_with(|c: char| c.is_ascii_digit());
            let full = row.filled() > 1 && row.cells.len() >= sound.cells.len();
            has_address(row)
                || (row.filled() > 2 && count_ends(row) > 0)
                || (full && ends.iter().any(digit))
        };
        let first = rows()
            .take_while(|row| row.line < sound.line)
            .find(is_data)
            .unwrap_or(sound);
        let width = sound.cells.len().max(columns.width());
        Some(Self {
            delimiter,
            format,
            cell_counts: [width; 2],
            width,
            columns,
            header: None,
            first_line: first.line,
            notes: Vec::new(),
        })
    }
}

/// The columns and format of a file that has this row and no header.
fn shape(delimiter: u8, row: &Row) -> Option<(&'static str, &'static str)> {
    let address = |at| Address::bare(row.cell(at).as_bytes()).is_some();
    let number = |at| matches!(End::parse(row.cell(at)), Ok(End::Number(_)));
    let numeric = |at| row.cell(at).starts_with(|c: char| c.is_ascii_digit()) && !address(at);
    let name = |at| row.cell(at) == "0" || End::parse(row.cell(at)).is_err();
    if delimiter == b'|' && address(0) && address(1) && row.cells.len() >= 6 && row.width() <= 7 {
        Some((FOUR_FIELDS, IP2REGION))
    } else if numeric(1) && numeric(2) && name(3) && address(6) && address(7) {
        Some(("-,start,end,province,city,idc,start,end", IP_CSV))
    } else if number(1)
        && number(2)
        && row.cell(2) != "0"
        && name(3)
        && row.cells.len() >= 6
        && row.width() <= 6
    {
        Some(("-,start,end,province,city,idc", IP_CSV))
    } else {
        None
    }
}

fn has_address(row: &Row) -> bool {
    let mut cells = row.cells.iter();
    cells.any(|cell| cell.contains(['.', ':']) && Range::network(cell).is_ok())
}

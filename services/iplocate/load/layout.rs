//! Works out a text table's delimiter, columns and first row from its opening rows.

use std::io::BufRead;

use super::{
    columns::{self, Columns, FIELDS, Role},
    range::{End, Range},
};
use crate::iplocate::{
    address::Address,
    error::{Unreadable, quoted},
    text::{DELIMITERS, Row, Text, sample},
};

const IP_CSV: &str = "-,start,end,province,city,idc,start,end";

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
                "it is not IP.csv or ip2region text, and no header names its first and last \
                 address; name its columns, as in --columns start,end,country; line {line} is {start}"
            ),
        }))
    }

    /// A header may stand below titles, and may be written as a comment.
    fn of_header(delimiter: u8, rows: &[Row]) -> Result<Option<Self>, Unreadable> {
        let opening = rows
            .iter()
            .take_while(|row| row.is_comment() || !has_address(row));
        for (at, header) in opening.enumerate().take(100) {
            let columns = Columns::of_header(&header.cells[..header.width()]);
            let columns = columns.map_err(|cause| Unreadable::line(header.line, cause))?;
            if !columns.has_range() || header.filled() < 2 {
                continue;
            }
            let first = rows[at + 1..].iter().find(|row| !row.is_comment());
            let fits = first.is_none_or(|row| row.cells.len() >= columns.width());
            if !columns.has_fields() || (header.is_comment() && !fits) {
                continue;
            }
            let cells = header.cells.iter().zip(columns.roles());
            let unused = cells.filter(|(name, role)| role.is_none() && !name.is_empty());
            let unused: Vec<_> = unused.map(|(name, _)| quoted(name)).take(20).collect();
            // Columns that are not needed are only worth a word if something is missing.
            let missing = FIELDS[1..].iter().any(|role| columns.find(*role).is_none());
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
        let shape = |row: &Row| {
            let ends = [0, 1, 2, 3].map(|at| End::parse(row.cell(at)).ok());
            let named = ends[3].is_none_or(|end| end.number() == 0);
            match (ends, row.cells.len()) {
                ([Some(End::Address(_)), Some(End::Address(_)), ..], 6 | 7)
                    if delimiter == b'|' =>
                {
                    Some(("start,end,country,province,city,idc", IP2REGION))
                }
                ([_, Some(End::Number(_)), Some(End::Number(1..)), _], 6..) if named => {
                    let dotted = |at| Address::bare(row.cell(at).as_bytes()).is_some();
                    match row.cells.len() {
                        8.. if dotted(6) && dotted(7) => Some((IP_CSV, "IP.csv")),
                        _ if row.width() <= 6 => Some(("-,start,end,province,city,idc", "IP.csv")),
                        _ => None,
                    }
                }
                _ => None,
            }
        };
        let Some((list, format)) = rows.iter().filter(|r| !r.is_comment()).find_map(shape) else {
            return Ok(None);
        };
        let Some(layout) = Self::of_columns(delimiter, rows, Columns::known(list), format) else {
            return Ok(None);
        };
        // A header that is only partly understood must not be overruled.
        let above = rows.iter().take_while(|row| row.line < layout.first_line);
        for row in above.filter(|row| row.filled() > 3) {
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
        let rows = || rows.iter().filter(|row| !row.is_comment());
        let sound = rows()
            .find(|row| row.cells.len() > 1 && ends.iter().all(|at| is_end(row.cell(*at))))?;
        let first = rows().find(|row| {
            let full = row.filled() > 1 && row.cells.len() >= sound.cells.len();
            let numeric = |cell: &str| cell.starts_with(|c: char| c.is_ascii_digit());
            let mut cells = ends.iter().map(|at| row.cell(*at));
            row.line == sound.line
                || has_address(row)
                || cells.any(|c| is_end(c) && row.filled() > 2 || full && numeric(c))
        })?;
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

fn has_address(row: &Row) -> bool {
    let mut cells = row.cells.iter();
    cells.any(|cell| cell.contains(['.', ':']) && Range::network(cell).is_ok())
}

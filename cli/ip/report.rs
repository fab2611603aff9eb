//! How `haulyard ip` prints answers and tables.

use haulyard::proto::iplocate::v1::{LocateResponse, Row, Source, Status, Table};

#[derive(serde::Serialize)]
struct Answer<'a> {
    ip: &'a str,
    status: &'a str,
    country: Option<&'a str>,
    province: Option<&'a str>,
    city: Option<&'a str>,
    idc: Option<&'a str>,
}

/// One line: JSON, or the address and then its names or its status, between tabs.
pub fn answer(result: &LocateResponse, json: bool) -> String {
    let LocateResponse {
        ip,
        country,
        province,
        city,
        idc,
        ..
    } = result;
    let names = [country, province, city, idc].map(String::as_str);
    let (status, names) = match result.status() {
        Status::Found => ("found", names.map(Some)),
        Status::NotFound => ("not_found", [None; 4]),
        Status::Invalid | Status::Unspecified => ("invalid", [None; 4]),
    };
    if json {
        let [country, province, city, idc] = names;
        let answer = Answer {
            ip,
            status,
            country,
            province,
            city,
            idc,
        };
        return serde_json::to_string(&answer).expect("strings are valid JSON");
    }
    let cells = [Some(ip.as_str()), names[0].xor(Some(status))]
        .into_iter()
        .chain(names);
    let cells = cells
        .flatten()
        .map(|cell| cell.replace(char::is_control, " "));
    cells.collect::<Vec<_>>().join("\t")
}

pub fn table(table: &Table) -> String {
    let mut lines: Vec<_> = table.sources.iter().flat_map(source).collect();
    lines.push(format!(
        "{} locations, version {}",
        table.locations, table.version
    ));
    lines.join("\n")
}

fn source(source: &Source) -> Vec<String> {
    let mut lines = vec![format!("{} ({})", source.name, source.format)];
    let mut add = |label: &str, text: &str| {
        if !text.is_empty() {
            lines.push(format!("  {label:<9} {text}"));
        }
    };
    add("data", &source.description);
    add("columns", &source.columns);
    add(
        "rows",
        &format!("{} IPv4, {} IPv6", source.ipv4_rows, source.ipv6_rows),
    );
    if let Some(rules) = &source.cleaning {
        add(
            "rule 1",
            &format!("{} with no province or city", rules.unknown_place),
        );
        add(
            "rule 2",
            &format!(
                "{} in a municipality, with another city",
                rules.municipality
            ),
        );
        add("rule 3", &format!("{} with no city", rules.unknown_city));
        add(
            "rule 4",
            &format!("{} with a bad character", rules.bad_character),
        );
        add("overlaps", &source.overlap_count.to_string());
    }
    let row = |row: &Option<Row>| {
        let Row { line, first, last } = row.clone().unwrap_or_default();
        format!("line {line} ({first}-{last})")
    };
    for overlap in &source.overlaps {
        add(
            "",
            &format!(
                "{} wins over {}",
                row(&overlap.narrower),
                row(&overlap.wider)
            ),
        );
    }
    let unlisted = source.overlap_count as usize - source.overlaps.len();
    if unlisted > 0 {
        add("", &format!("and {unlisted} more"));
    }
    for note in &source.notes {
        add("note", note);
    }
    lines
}

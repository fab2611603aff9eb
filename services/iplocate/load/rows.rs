//! A file's rows as its reader finds them, and the steps that make a table of them.

use foldhash::HashMap;

use super::{
    clean::{self, Rules},
    overlap::{self, Row},
    range::Range,
};
use crate::{
    client::iplocate::{FIRST_ID, NOT_FOUND},
    iplocate::{
        Config,
        address::mapped,
        dictionary::Dictionary,
        error::Unreadable,
        table::{Contents, Tunnel},
    },
    proto::iplocate::v1::{Cleaning, Source as Report},
};

/// The longest country, province, city or IDC, in bytes.
pub const LONGEST_NAME: usize = 4096;

const MOST_ROWS: usize = 50_000_000;

/// A country, province, city and IDC.
pub type Place = [String; 4];

#[derive(Default)]
pub struct Rows {
    ipv4: Vec<Row<4>>,
    ipv6: Vec<Row<16>>,
    /// What each row's `place` refers to.
    pub places: Vec<Place>,
    pub tunnels: Vec<Tunnel>,
    /// The reader fills in what only it knows.
    pub report: Report,
}

impl Rows {
    pub fn push(&mut self, range: Range, place: u32, line: u64) -> Result<(), Unreadable> {
        if self.ipv4.len() + self.ipv6.len() == MOST_ROWS {
            return Err(Unreadable::file(
                "it has more than the limit of 50,000,000 rows",
            ));
        }
        let line = line as u32;
        match range {
            Range::V4(first, last) => self.ipv4.push(Row {
                first,
                last,
                place,
                line,
            }),
            // Such addresses are looked up as IPv4, so that is where their rows belong.
            Range::V6(first, last) => match mapped(&first).zip(mapped(&last)) {
                Some((first, last)) => self.ipv4.push(Row {
                    first,
                    last,
                    place,
                    line,
                }),
                None => self.ipv6.push(Row {
                    first,
                    last,
                    place,
                    line,
                }),
            },
        }
        Ok(())
    }

    pub fn finish(mut self, config: &Config) -> Result<(Contents, Report), Unreadable> {
        if self.ipv4.is_empty() && self.ipv6.is_empty() {
            return Err(Unreadable::file("it has no rows"));
        }
        self.report.ipv4_rows = self.ipv4.len() as u32;
        self.report.ipv6_rows = self.ipv6.len() as u32;
        let places = self.clean(config.bad_characters.as_deref().unwrap_or(",\\"))?;
        let mut ipv4 = overlap::settle(self.ipv4, &mut self.report)?;
        let mut ipv6 = overlap::settle(self.ipv6, &mut self.report)?;

        // Ids follow the order of addresses, so that the order of a file's rows leaves no trace.
        let mut ids = vec![NOT_FOUND; places.len()];
        let mut used = Vec::new();
        for id in ipv4.ids.iter_mut().chain(&mut ipv6.ids) {
            if *id == overlap::GAP {
                *id = NOT_FOUND;
                continue;
            }
            let place = *id as usize;
            if ids[place] == NOT_FOUND {
                ids[place] = FIRST_ID + used.len() as u32;
                used.push(&places[place]);
            }
            *id = ids[place];
        }
        let other = config.other_label.as_deref().unwrap_or("other");
        let dictionary = Dictionary::of(used.into_iter(), other);
        if dictionary.names.len() == 1 {
            let note = "no row has a country, province, city or IDC";
            self.report.notes.push(note.to_owned());
        }
        let contents = Contents {
            dictionary,
            tunnels: self.tunnels,
            ipv4,
            ipv6,
        };
        Ok((contents, self.report))
    }

    /// Returns the distinct clean places, and points the rows at those.
    fn clean(&mut self, bad_characters: &str) -> Result<Vec<Place>, Unreadable> {
        let mut distinct = HashMap::<Place, u32>::default();
        let number = |mut place: Place| {
            let too_long = place.iter().any(|name| name.len() > LONGEST_NAME);
            let rules = clean::clean(&mut place, bad_characters);
            let next = distinct.len() as u32;
            (!too_long).then_some((*distinct.entry(place).or_insert(next), rules))
        };
        let cleaned: Vec<Option<(u32, Rules)>> = self.places.drain(..).map(number).collect();

        let mut counts = Cleaning::default();
        let ipv4 = self.ipv4.iter_mut().map(|row| (&mut row.place, row.line));
        let ipv6 = self.ipv6.iter_mut().map(|row| (&mut row.place, row.line));
        for (place, line) in ipv4.chain(ipv6) {
            let Some((clean, rules)) = cleaned[*place as usize] else {
                let cause = format!("has a name longer than the limit of {LONGEST_NAME} bytes");
                return Err(Unreadable::line(line.into(), cause));
            };
            *place = clean;
            counts.unknown_place += u32::from(rules.unknown_place);
            counts.municipality += u32::from(rules.municipality);
            counts.unknown_city += u32::from(rules.unknown_city);
            counts.bad_character += u32::from(rules.bad_character);
        }
        self.report.cleaning = Some(counts);

        let mut places = vec![Place::default(); distinct.len()];
        for (place, number) in distinct {
            places[number as usize] = place;
        }
        Ok(places)
    }
}

/// Numbers the distinct byte strings that it is shown, so that a reader does its work once for each.
#[derive(Default)]
pub struct Seen(HashMap<Box<[u8]>, u32>);

impl Seen {
    /// Calls `first_time` if `key` is new.
    pub fn number(&mut self, key: &[u8], first_time: impl FnOnce()) -> u32 {
        if let Some(number) = self.0.get(key) {
            return *number;
        }
        first_time();
        let number = self.0.len() as u32;
        self.0.insert(key.into(), number);
        number
    }
}

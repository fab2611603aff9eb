//! The locations that a table's ids stand for, with each name stored once.

use foldhash::HashMap;

use crate::client::iplocate::FIRST_ID;

/// A country, province, city and IDC, as numbers of names. Name 0 is the label for what is unknown.
pub type Location = [u32; 4];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dictionary {
    pub names: Vec<String>,
    /// The locations with ids from [`FIRST_ID`] up.
    pub locations: Vec<Location>,
}

impl Dictionary {
    /// `None` for the ids of a miss and of an invalid address.
    pub fn get(&self, id: u32) -> Option<[&str; 4]> {
        let location = self.locations.get(id.checked_sub(FIRST_ID)? as usize)?;
        Some(location.map(|name| self.names[name as usize].as_str()))
    }

    /// Adds the locations of `other`, and returns how much their ids grew.
    pub fn append(&mut self, other: Self) -> u32 {
        let (names, ids) = (self.names.len() as u32 - 1, self.locations.len() as u32);
        self.names.extend(other.names.into_iter().skip(1));
        let renamed = |name| if name == 0 { 0 } else { name + names };
        let locations = other.locations.into_iter();
        self.locations.extend(locations.map(|l| l.map(renamed)));
        ids
    }

    /// Numbers locations in the order that `places` gives them. An empty name is unknown.
    pub fn of<'a>(places: impl Iterator<Item = &'a [String; 4]>, other: &str) -> Self {
        let mut names = vec![other.to_owned()];
        let mut numbers = HashMap::default();
        numbers.insert("", 0);
        let mut number = |name: &'a String| {
            *numbers.entry(name.as_str()).or_insert_with(|| {
                names.push(name.clone());
                names.len() as u32 - 1
            })
        };
        let locations = places.map(|place| place.each_ref().map(&mut number));
        Self {
            locations: locations.collect(),
            names,
        }
    }
}

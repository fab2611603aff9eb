//! A loaded table, which answers addresses with ids. It never changes; a reload makes another.

use std::{ops::Range, sync::LazyLock, time::SystemTime};

use multiversion::multiversion;
use xxhash_rust::xxh3::Xxh3;

use super::{
    address::{Address, from_number, mapped, number},
    dictionary::Dictionary,
    index::{BATCH, Index, Segments},
};
use crate::{
    client::iplocate::{FIRST_ID, INVALID, NOT_FOUND},
    proto::iplocate::v1 as proto,
};

/// An IPv6 prefix whose next 32 bits are an IPv4 address, as MaxMind databases have for 6to4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tunnel {
    pub prefix: [u8; 16],
    /// In bits, at most 96.
    pub length: u8,
}

impl Tunnel {
    pub fn wrap(&self, ipv4: [u8; 4]) -> [u8; 16] {
        from_number(number(&self.prefix) | number(&ipv4) << (96 - self.length))
    }

    fn unwrap(&self, address: &[u8; 16]) -> Option<[u8; 4]> {
        let [prefix, address] = [&self.prefix, address].map(|a| number(a) >> (96 - self.length));
        (prefix >> 32 == address >> 32).then(|| from_number(address))
    }
}

/// All that decides a table's answers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contents {
    pub dictionary: Dictionary,
    pub tunnels: Vec<Tunnel>,
    pub ipv4: Segments<4>,
    pub ipv6: Segments<16>,
}

impl Contents {
    /// Takes IPv4 from `self` and IPv6 from `other`.
    pub fn with_ipv6_of(mut self, other: Self) -> Self {
        let shift = self.dictionary.append(other.dictionary);
        self.ipv6 = other.ipv6;
        for id in self.ipv6.ids.iter_mut().filter(|id| **id >= FIRST_ID) {
            *id += shift;
        }
        self
    }

    pub fn version(&self) -> u64 {
        let mut hash = Xxh3::new();
        let mut add = |bytes: &[u8]| {
            hash.update(&(bytes.len() as u64).to_le_bytes());
            hash.update(bytes);
        };
        for name in &self.dictionary.names {
            add(name.as_bytes());
        }
        add(bytemuck::cast_slice(&self.dictionary.locations));
        for tunnel in &self.tunnels {
            add(&tunnel.prefix);
            add(&[tunnel.length]);
        }
        add(self.ipv4.starts.as_flattened());
        add(bytemuck::cast_slice(&self.ipv4.ids));
        add(self.ipv6.starts.as_flattened());
        add(bytemuck::cast_slice(&self.ipv6.ids));
        hash.digest()
    }
}

/// One family's index, built when it is first needed.
pub(super) struct Family<const N: usize> {
    index: LazyLock<Index<N>, Box<dyn FnOnce() -> Index<N> + Send>>,
}

impl<const N: usize> Family<N> {
    pub fn new(segments: impl FnOnce() -> Segments<N> + Send + 'static) -> Self {
        Self {
            index: LazyLock::new(Box::new(|| Index::new(segments()))),
        }
    }

    pub fn segments(&self) -> &Segments<N> {
        self.index.segments()
    }

    fn locate(&self, addresses: &[[u8; N]], ids: &mut [u32]) {
        if !addresses.is_empty() {
            self.index.locate(addresses, ids);
        }
    }
}

pub struct Table {
    pub(super) version: u64,
    pub(super) dictionary: Dictionary,
    pub(super) tunnels: Vec<Tunnel>,
    pub(super) ipv4: Family<4>,
    pub(super) ipv6: Family<16>,
    pub(super) sources: Vec<proto::Source>,
    pub(super) loaded: SystemTime,
}

impl Table {
    pub(super) fn new(contents: Contents, sources: Vec<proto::Source>) -> Self {
        Self {
            version: contents.version(),
            dictionary: contents.dictionary,
            tunnels: contents.tunnels,
            ipv4: Family::new(|| contents.ipv4),
            ipv6: Family::new(|| contents.ipv6),
            sources,
            loaded: SystemTime::now(),
        }
    }

    /// Whether look-ups of IPv4, and if asked of IPv6 too, can begin without building an index.
    pub fn is_indexed(&self, ipv6: bool) -> bool {
        LazyLock::get(&self.ipv4.index).is_some()
            && (!ipv6 || LazyLock::get(&self.ipv6.index).is_some())
    }

    /// Builds the indexes now, rather than in the first look-up.
    pub fn index(&self, ipv6: bool) {
        std::thread::scope(|scope| {
            if ipv6 {
                scope.spawn(|| LazyLock::force(&self.ipv6.index));
            }
            LazyLock::force(&self.ipv4.index);
        });
    }

    /// The country, province, city and IDC of an id, or `None` if it is a miss or invalid.
    pub fn location(&self, id: u32) -> Option<[&str; 4]> {
        self.dictionary.get(id)
    }

    /// The ids of all locations.
    pub fn ids(&self) -> Range<u32> {
        FIRST_ID..FIRST_ID + self.dictionary.locations.len() as u32
    }

    pub fn version(&self) -> String {
        format!("{:016x}", self.version)
    }

    /// How many IPv4 rows and IPv6 rows it was made from.
    pub(super) fn rows(&self) -> [u32; 2] {
        let add = |[v4, v6]: [u32; 2], s: &proto::Source| [v4 + s.ipv4_rows, v6 + s.ipv6_rows];
        self.sources.iter().fold([0, 0], add)
    }

    pub fn describe(&self) -> proto::Table {
        proto::Table {
            version: self.version(),
            load_time: Some(self.loaded.into()),
            locations: self.ids().len() as u32,
            sources: self.sources.clone(),
        }
    }

    /// Says what data the table holds.
    pub fn description(&self) -> String {
        let each = self.sources.iter().map(|source| {
            let described = Some(&source.description).filter(|text| !text.is_empty());
            described.unwrap_or(&source.name).as_str()
        });
        each.collect::<Vec<_>>().join("; ")
    }

    /// Writes each address's id to the same position in `ids`, which must be as long.
    pub fn locate_ipv4(&self, addresses: &[[u8; 4]], ids: &mut [u32]) {
        self.ipv4.locate(addresses, ids);
    }

    /// Like [`Table::locate_ipv4`]. An address that stands for an IPv4 one gets that one's answer.
    pub fn locate_ipv6(&self, addresses: &[[u8; 16]], ids: &mut [u32]) {
        let (mut inner, mut positions, mut found) = (Vec::new(), Vec::new(), Vec::new());
        for (addresses, ids) in addresses.chunks(BATCH).zip(ids.chunks_mut(BATCH)) {
            self.ipv6.locate(addresses, ids);
            for (at, address) in addresses.iter().enumerate() {
                let tunnelled = || {
                    let tunnel = self.tunnels.iter().find_map(|t| t.unwrap(address));
                    tunnel.filter(|_| ids[at] == NOT_FOUND)
                };
                if let Some(ipv4) = mapped(address).or_else(tunnelled) {
                    inner.push(ipv4);
                    positions.push(at);
                }
            }
            found.resize(inner.len(), NOT_FOUND);
            self.ipv4.locate(&inner, &mut found);
            inner.clear();
            for (at, id) in positions.drain(..).zip(&found) {
                ids[at] = *id;
            }
        }
    }

    /// Like [`Table::locate_ipv4`], for addresses written as text. It takes as many as `ids` holds.
    pub fn locate_text<'a>(&self, mut texts: impl Iterator<Item = &'a [u8]>, ids: &mut [u32]) {
        let mut ipv4 = vec![[0; 4]; ids.len().min(BATCH)];
        for ids in ids.chunks_mut(BATCH) {
            let ipv4 = &mut ipv4[..ids.len()];
            let rest = parse(&mut texts, ipv4);
            self.locate_ipv4(ipv4, ids);
            let mut found = vec![NOT_FOUND; rest.ipv6.len()];
            self.locate_ipv6(&rest.ipv6, &mut found);
            for (at, id) in rest.ipv6_positions.into_iter().zip(found) {
                ids[at] = id;
            }
            for at in rest.invalid_positions {
                ids[at] = INVALID;
            }
        }
    }
}

/// The texts of a batch that are not IPv4 addresses.
#[derive(Default)]
struct Rest {
    ipv6: Vec<[u8; 16]>,
    ipv6_positions: Vec<usize>,
    invalid_positions: Vec<usize>,
}

/// Most addresses are IPv4, so each text has a place in `ipv4`, which the rest leave as it was.
#[multiversion(targets("x86_64+bmi1+bmi2+avx2"))]
fn parse<'a, T: Iterator<Item = &'a [u8]>>(texts: &mut T, ipv4: &mut [[u8; 4]]) -> Rest {
    let mut rest = Rest::default();
    for (at, slot) in ipv4.iter_mut().enumerate() {
        match Address::parse(texts.next().unwrap_or_default()) {
            Some(Address::V4(address)) => *slot = address,
            Some(Address::V6(address)) => {
                rest.ipv6.push(address);
                rest.ipv6_positions.push(at);
            }
            None => rest.invalid_positions.push(at),
        }
    }
    rest
}

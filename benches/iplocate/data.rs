//! ip2region's real tables, and addresses to look up in them.

use std::{collections::HashMap, net::IpAddr, path::PathBuf};

use haulyard::iplocate::{Config, Table};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::support::{RunExt, Sandbox, tool};

pub const ADDRESSES: usize = 10_000_000;

/// A file from the folder that `HAULYARD_PUBLIC_DATA` names.
pub fn public(name: &str) -> Vec<u8> {
    let folder = std::env::var_os("HAULYARD_PUBLIC_DATA").expect(
        "HAULYARD_PUBLIC_DATA names a folder of ip2region's files: see docs/performance.md",
    );
    let packed = PathBuf::from(folder).join(format!("{name}.xz"));
    tool("xz").arg("-dc").arg(packed).run().ok().stdout
}

/// One family's source file, read without Haulyard's help. Its rows leave no gaps.
pub struct Ranges {
    pub bits: u32,
    pub starts: Vec<u128>,
    pub region_of_row: Vec<u32>,
    /// As `country|province|city|isp`.
    pub regions: Vec<String>,
    pub source: Vec<u8>,
}

#[derive(Clone, Copy, Debug)]
pub enum Spread {
    /// Any address, or for IPv6 any in 2000::/3.
    Uniform,
    /// Row popularity follows Zipf's law, as visitors do.
    Skewed,
    /// Every row is equally likely, so caches help least.
    EveryRow,
}

impl Ranges {
    pub fn read(version: u32) -> Self {
        let source = public(&format!("ipv{version}_source.txt"));
        let (mut starts, mut region_of_row, mut regions) = (Vec::new(), Vec::new(), Vec::new());
        let mut numbers = HashMap::new();
        for line in str::from_utf8(&source).unwrap().lines() {
            let cells: Vec<_> = line.splitn(3, '|').collect();
            starts.push(match cells[0].parse().unwrap() {
                IpAddr::V4(address) => address.to_bits().into(),
                IpAddr::V6(address) => address.to_bits(),
            });
            region_of_row.push(*numbers.entry(cells[2]).or_insert_with(|| {
                regions.push(cells[2].to_owned());
                regions.len() as u32 - 1
            }));
        }
        let bits = if version == 4 { 32 } else { 128 };
        Self {
            bits,
            starts,
            region_of_row,
            regions,
            source,
        }
    }

    pub fn last_of(&self, row: usize) -> u128 {
        let end = u128::MAX >> (128 - self.bits);
        self.starts.get(row + 1).map_or(end, |next| next - 1)
    }

    pub fn addresses(&self, spread: Spread, count: usize) -> Vec<u128> {
        let (mut random, rows) = (SmallRng::seed_from_u64(6), self.starts.len());
        let address = |_| {
            let row = match spread {
                Spread::Uniform if self.bits == 32 => return random.random::<u32>().into(),
                Spread::Uniform => return random.random::<u128>() >> 3 | 1 << 125,
                Spread::Skewed => (rows as f64).powf(random.random()) as usize * 1_000_003 % rows,
                Spread::EveryRow => random.random_range(0..rows),
            };
            random.random_range(self.starts[row]..=self.last_of(row))
        };
        (0..count).map(address).collect()
    }

    /// Haulyard's table of the same file, and the id that it gives each region.
    pub async fn table(&self) -> (Table, Vec<u32>) {
        let sandbox = Sandbox::new();
        let config = Config {
            ip_table: vec![sandbox.write("table", &self.source)],
            ..Config::default()
        };
        let table = Table::load(&config).await.unwrap();
        let ids: HashMap<_, _> = table
            .ids()
            .map(|id| (table.location(id).unwrap(), id))
            .collect();
        let id_of_region = self
            .regions
            .iter()
            .map(|region| ids[&cleaned(region)])
            .collect();
        (table, id_of_region)
    }
}

/// A region as Haulyard should show it. These files need no more of the cleaning rules than this.
pub fn cleaned(region: &str) -> [&str; 4] {
    let mut names = region.split('|').map(str::trim);
    [(); 4].map(|()| {
        names
            .next()
            .filter(|name| !["", "0"].contains(name))
            .unwrap_or("other")
    })
}

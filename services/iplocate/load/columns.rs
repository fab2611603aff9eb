//! What each column of a table means, from `--columns` or from the names in a header.

use std::{fmt, str::FromStr};

use super::rows::Place;
use crate::iplocate::{error::quoted, text::folded};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Start,
    End,
    Network,
    Country,
    Province,
    City,
    Idc,
}

use Role::*;

/// The parts of a [`Place`], in its order.
pub const FIELDS: [Role; 4] = [Country, Province, City, Idc];

/// Each role's names, without [`NOISE`]. Where a header has two of them, the earlier is used.
const NAMES: [(Role, &str); 7] = [
    (
        Start,
        "start first from begin min low lower 起始 开始 起 始 起点 首",
    ),
    (
        End,
        "end last to stop max high upper 结束 终止 截止 止 终 终点 末",
    ),
    (
        Network,
        "network cidr subnet prefix net netblock block 网 网络 子网",
    ),
    (
        Country,
        "country 国家 国家地区 nation countrycode countryisocode cc 国家代码",
    ),
    (
        Province,
        "province 省份 省 省州 省级 prov state stateprov stateprovince state1 subdivision1 subdivision region 地区",
    ),
    (City, "city 城市 市 地市 市级 town"),
    (
        Idc,
        "idc isp carrier 运营商 网络运营商 operator provider 服务商 机房 autonomoussystemorganization asorganization asorg organization organisation org",
    ),
];

/// Words that say only how a column is written, as in `start_ip_num` and `起始IP地址`.
const NOISE: &str = "address addr ipv4 ipv6 ip number numeric num integer int long decimal dec \
    dotted string str text range name 地址 数字 数值 整数 十进制 名称 范围 段 所在 所属";

/// Without its mask, a network would pass for a single address.
const MASKS: &str = "mask netmask subnetmask masklen prefixlen prefixlength 掩码 子网掩码";

/// A role, or none, for each column. Start and end may come twice: the second must agree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Columns(Vec<Option<Role>>);

impl Columns {
    /// Gives each role to its best-named column, and leaves the others without one.
    pub fn of_header(cells: &[String]) -> Result<Self, String> {
        let named: Vec<_> = cells.iter().map(|cell| role(cell)).collect();
        let mut roles = vec![None; cells.len()];
        for (at, &(role, rank)) in named
            .iter()
            .enumerate()
            .filter_map(|(at, n)| Some((at, n.as_ref()?)))
        {
            let better =
                |other: &Option<_>| other.is_some_and(|(r, other)| r == role && other < rank);
            if matches!(role, Start | End) {
                roles[at] = Some(role);
            } else if named.iter().any(better) {
                continue;
            } else if roles.contains(&Some(role)) {
                return Err(format!(
                    "has two columns for the {role}; choose with --columns"
                ));
            } else {
                roles[at] = Some(role);
            }
        }
        let mut columns = Self(roles);
        let is_mask = |(cell, role): (&String, &Option<Role>)| {
            let name = folded(cell);
            MASKS.split(' ').any(|mask| mask == name)
                || (role.is_none()
                    && ["mask", "prefix", "bits", "掩码", "前缀"]
                        .iter()
                        .any(|word| name.contains(word)))
        };
        if !columns.has_ends() && columns.has_range() && cells.iter().zip(&columns.0).any(is_mask) {
            let remedy = "write each network in one cell, as in 1.0.1.0/24";
            return Err(format!("has a column for the mask; {remedy}"));
        }
        if columns.has_ends() {
            columns
                .0
                .iter_mut()
                .for_each(|role| _ = role.take_if(|role| *role == Network));
        }
        Ok(columns)
    }

    pub fn known(list: &str) -> Self {
        list.parse().expect("the list is written in this program")
    }

    pub fn width(&self) -> usize {
        self.0.len()
    }

    pub fn roles(&self) -> &[Option<Role>] {
        &self.0
    }

    pub fn all(&self, role: Role) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(move |at| self.0[*at] == Some(role))
    }

    pub fn find(&self, role: Role) -> Option<usize> {
        self.all(role).next()
    }

    fn has_ends(&self) -> bool {
        self.find(Start).is_some() && self.find(End).is_some()
    }

    /// A network beside one end is more likely the other end, under a name that is not known.
    pub fn has_range(&self) -> bool {
        self.has_ends()
            || [Network, Start, End].map(|role| self.find(role).is_some()) == [true, false, false]
    }

    pub fn has_fields(&self) -> bool {
        FIELDS.iter().any(|role| self.find(*role).is_some())
    }

    /// Picks a place out of a row's cells.
    pub fn place(&self, cells: &[String]) -> Place {
        FIELDS.map(|role| {
            let cell = self.find(role).and_then(|at| cells.get(at));
            cell.cloned().unwrap_or_default()
        })
    }
}

/// What a column of this name holds, and how far down the role's list the name is.
pub fn role(name: &str) -> Option<(Role, usize)> {
    let name = folded(name);
    let words = NOISE.split_whitespace();
    let core = words.fold(name.clone(), |core, noise| core.replace(noise, ""));
    if core.is_empty() {
        let says_address = ["ip", "addr", "range", "地址"]
            .iter()
            .any(|w| name.contains(w));
        return says_address.then_some((Network, usize::MAX));
    }
    NAMES.iter().find_map(|(role, names)| {
        let rank = names.split(' ').position(|known| known == core)?;
        Some((*role, rank))
    })
}

impl FromStr for Columns {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let column = |name: &str| match (name.trim(), role(name)) {
            ("" | "-" | "_", _) => Ok(None),
            (_, Some((role, _))) => Ok(Some(role)),
            (name, None) => Err(format!(
                "{} is not start, end, network, country, province, city, idc or -",
                quoted(name)
            )),
        };
        let columns = Self(list.split(',').map(column).collect::<Result<_, _>>()?);
        let repeated = |role: &&Role| columns.all(**role).count() > 1;
        if let Some(role) = FIELDS.iter().chain(&[Network]).find(repeated) {
            return Err(format!("{role} is named twice"));
        }
        if !columns.has_range() || !columns.has_fields() {
            let message = "expected start and end, or network, and then at least one of country, \
                           province, city and idc";
            return Err(message.to_owned());
        }
        Ok(columns)
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = |role: &Option<Role>| role.map_or("-".to_owned(), |role| role.to_string());
        f.write_str(&self.0.iter().map(name).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn headers_in_the_wild_are_understood() {
        for (header, expected) in [
            (
                "Start IP,END_IP,Province,City,ISP",
                "start,end,province,city,idc",
            ),
            (
                "序号,起始IP数字,结束IP数字,省份,城市,运营商",
                "-,start,end,province,city,idc",
            ),
            (
                "ip_from,ip_to,country_code,country_name,region_name",
                "start,end,-,country,province",
            ),
            (
                "network,autonomous_system_number,autonomous_system_organization",
                "network,-,idc",
            ),
            ("IP段,region,province,zip", "network,-,province,-"),
            (
                "cidr,first,last,city,first_address",
                "-,start,end,city,start",
            ),
        ] {
            let cells: Vec<_> = header.split(',').map(String::from).collect();
            assert_eq!(Columns::of_header(&cells).unwrap().to_string(), expected);
        }
    }
}

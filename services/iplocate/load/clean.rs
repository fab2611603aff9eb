//! The four cleaning rules. An unknown name leaves here empty, and is shown as the other label.

use super::rows::Place;

/// The rules that changed a place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    pub unknown_place: bool,
    pub municipality: bool,
    pub unknown_city: bool,
    pub bad_character: bool,
}

const MUNICIPALITIES: [[&str; 2]; 4] = [
    ["北京", "beijing"],
    ["上海", "shanghai"],
    ["天津", "tianjin"],
    ["重庆", "chongqing"],
];

/// Applies the rules in their order, each to what the last one left.
pub fn clean(place: &mut Place, bad_characters: &str) -> Rules {
    for name in place.iter_mut() {
        if is_unknown(name.trim()) {
            name.clear();
        } else if name.trim().len() < name.len() {
            *name = name.trim().to_owned();
        }
    }
    let [_, province, city, _] = place;
    let mut rules = Rules::default();
    if province.is_empty() {
        rules.unknown_place = city.is_empty();
    } else if let Some(capital) = municipality(province) {
        rules.municipality = municipality(city) != Some(capital);
        if rules.municipality {
            city.clone_from(province);
        }
    } else {
        rules.unknown_city = city.is_empty();
    }
    let mut letters = province.chars().chain(city.chars());
    rules.bad_character = letters.any(|c| c.is_control() || bad_characters.contains(c));
    if rules.bad_character {
        province.clear();
        city.clear();
    }
    rules
}

pub fn is_unknown(name: &str) -> bool {
    matches!(name, "" | "\\N" | "0" | "-") || name.eq_ignore_ascii_case("null")
}

fn municipality(name: &str) -> Option<usize> {
    MUNICIPALITIES.iter().position(|spellings| {
        spellings.iter().any(|spelling| {
            name.split_at_checked(spelling.len())
                .is_some_and(|(stem, suffix)| {
                    let mut suffixes = ["", "市", " shi", " city", " municipality"].iter();
                    stem.eq_ignore_ascii_case(spelling)
                        && suffixes.any(|known| suffix.eq_ignore_ascii_case(known))
                })
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_changes_what_it_names_and_nothing_else() {
        let cases = [
            (["福建省", "福州市"], ["福建省", "福州市"], ""),
            (["福建省", "其他"], ["福建省", "其他"], ""),
            ([" 福建省\u{3000}", "福州市 "], ["福建省", "福州市"], ""),
            (["", " "], ["", ""], "1"),
            (["NULL", "\\N"], ["", ""], "1"),
            (["0", "-"], ["", ""], "1"),
            (["0", "内网IP"], ["", "内网IP"], ""),
            (["北京", "北京市"], ["北京", "北京市"], ""),
            (["北京市", "海淀区"], ["北京市", "北京市"], "2"),
            (["上海", "北京"], ["上海", "上海"], "2"),
            (["重庆", "其他"], ["重庆", "重庆"], "2"),
            (["天津", "null"], ["天津", "天津"], "2"),
            (["SHANGHAI", "Pudong"], ["SHANGHAI", "SHANGHAI"], "2"),
            (["Beijing Shi", "北京"], ["Beijing Shi", "北京"], ""),
            (["北京", "朝,阳"], ["北京", "北京"], "2"),
            (["北京路", ""], ["北京路", ""], "3"),
            (["广东省", "广州,深圳"], ["", ""], "4"),
            (["广\\东", ""], ["", ""], "34"),
            (["广东省", "广\u{1}州"], ["", ""], "4"),
            (
                ["科科斯（基林）", "Halle (Saale)"],
                ["科科斯（基林）", "Halle (Saale)"],
                "",
            ),
        ];
        for ([province, city], expected, numbers) in cases {
            let mut place = ["null", province, city, "A, Inc."].map(String::from);
            let rules = Rules {
                unknown_place: numbers.contains('1'),
                municipality: numbers.contains('2'),
                unknown_city: numbers.contains('3'),
                bad_character: numbers.contains('4'),
            };
            assert_eq!(clean(&mut place, ",\\"), rules, "{province} {city}");
            assert_eq!(place, ["", expected[0], expected[1], "A, Inc."]);
        }
    }
}

#!/usr/bin/env python3
"""Makes a snapshot from ip2region's two source files, mended as README.md describes.

usage: rebuild.py IPV4_SOURCE IPV4_DATE IPV6_SOURCE IPV6_DATE SNAPSHOT

The sources may be packed with xz. HAULYARD names the binary to run (default: haulyard).
"""

import lzma
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from dataclasses import astuple, dataclass, replace
from ipaddress import IPv6Address, IPv6Network
from pathlib import Path

CHINA = "中国"
UNKNOWN = "0"
LINE_TYPES = {"专线用户", "数据中心", "移动网络", "家庭宽带"}

# The national carriers' own IPv6 allocations, under the names that the IPv4 data gives them.
CARRIERS = {
    IPv6Network("240e::/20"): "电信",
    IPv6Network("2408:8000::/20"): "联通",
    IPv6Network("2409:8000::/20"): "移动",
    IPv6Network("2001:250::/32"): "教育网",
    IPv6Network("2001:da8::/32"): "教育网",
}

# Where the two files name one country differently.
COUNTRIES = {
    "中国香港": CHINA,
    "中国澳门": CHINA,
    "中国台湾": CHINA,
    "孟加拉": "孟加拉国",
    "刚果金": "刚果民主共和国",
    "刚果布": "刚果共和国",
    "马其顿": "北马其顿",
    "密克罗尼西亚": "密克罗尼西亚联邦",
    "留尼旺": "留尼汪",
    "根西岛": "根西",
    "泽西岛": "泽西",
    "奥兰群岛": "奥兰",
    "托克劳群岛": "托克劳",
    "蒙塞拉特岛": "蒙特塞拉特",
    "法国南部领地": "法属南部和南极领地",
    "圣皮埃尔和密克隆群岛": "圣皮埃尔和密克隆",
    "瓦利斯和富图纳群岛": "瓦利斯和富图纳",
}

# Capitals that are governed apart from the province of the same name.
CAPITALS = {
    "莫斯科",
    "基辅",
    "明斯克",
    "塔什干",
    "阿拉木图",
    "布宜诺斯艾利斯",
    "萨那",
    "马普托",
}


@dataclass(frozen=True)
class Place:
    country: str
    province: str
    city: str
    isp: str


Row = tuple[str, str, Place]


def read(path: str) -> list[Row]:
    data = Path(path).read_bytes()
    text = (lzma.decompress(data) if path.endswith(".xz") else data).decode()
    places: dict[str, Place] = {}
    rows = []
    for line in text.splitlines():
        first, last, region = line.split("|", 2)
        if region not in places:
            names = [name or UNKNOWN for name in region.split("|")]
            if len(names) != 4:
                sys.exit(
                    f"{path}: expected first|last|country|province|city|isp: {line}"
                )
            places[region] = Place(COUNTRIES.get(names[0], names[0]), *names[1:])
        rows.append((first, last, places[region]))
    return rows


def full_name(name: str, neighbours: set[str]) -> str:
    """The one neighbouring name that spells this one out, if there is exactly one."""
    longer = [other for other in neighbours if other != name and other.startswith(name)]
    return longer[0] if len(longer) == 1 else name


def full_province(place: Place, provinces: set[str]) -> str:
    if place.country == CHINA:
        return full_name(place.province, provinces)
    if place.province in CAPITALS:
        return place.province
    spellings = {place.province + suffix for suffix in "省州邦"}
    return full_name(place.province, spellings & provinces)


def one_spelling(places: set[Place]) -> dict[Place, Place]:
    provinces = defaultdict(set)
    for place in places:
        provinces[place.country].add(place.province)
    mended = {
        p: replace(p, province=full_province(p, provinces[p.country])) for p in places
    }

    cities = defaultdict(set)
    for place in mended.values():
        if place.country == CHINA:
            cities[place.province].add(place.city)
    return {
        old: replace(new, city=full_name(new.city, cities[new.province]))
        for old, new in mended.items()
    }


def carrier(first: str, last: str, place: Place) -> str:
    if place.isp not in LINE_TYPES:
        return place.isp
    if place.country == CHINA:
        for network, name in CARRIERS.items():
            if IPv6Address(first) in network and IPv6Address(last) in network:
                return name
    return UNKNOWN


def main() -> None:
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    _, ipv4, ipv4_date, ipv6, ipv6_date, snapshot = sys.argv
    rows = read(ipv4) + read(ipv6)
    mended = one_spelling({place for _, _, place in rows})
    names = {old: "|".join(astuple(new)[:3]) for old, new in mended.items()}
    description = (
        f"ip2region, IPv4 data of {ipv4_date} and IPv6 data of {ipv6_date}"
        " (by the ip2region authors, Apache-2.0 OR MIT)"
    )
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as table:
        for first, last, place in rows:
            table.write(
                f"{first}|{last}|{names[place]}|{carrier(first, last, place)}\n"
            )
        table.flush()
        export = [os.environ.get("HAULYARD", "haulyard"), "ip", "export", snapshot]
        options = ["--ip-table", table.name, "--description", description]
        sys.exit(subprocess.call(export + options))


if __name__ == "__main__":
    main()

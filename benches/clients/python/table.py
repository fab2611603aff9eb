"""Writes one random IPv4 table as PATH.csv and as two MaxMind databases: table.py PATH

PATH.names.mmdb holds the four names. PATH.ids.mmdb holds only an index into `PLACES`, which is
the least that a reader can have to decode.
"""

import random
import struct
import sys
from pathlib import Path

# 524,288 networks and 20,000 places, which is about the size of the built-in table.
BITS = 19
FIELDS = ("country", "province", "city", "idc")
PLACES = [
    (f"国{n % 200}", f"省{n % 2000}", f"市{n}", f"网{n % 50}") for n in range(20_000)
]


def encode(value: object) -> bytes:
    """A small value in the MaxMind DB format: a byte of type and size, then its contents."""
    match value:
        case str():
            return bytes([2 << 5 | len(value.encode())]) + value.encode()
        case dict():
            pairs = (encode(key) + encode(item) for key, item in value.items())
            return bytes([7 << 5 | len(value)]) + b"".join(pairs)
        case int():
            return struct.pack(">BI", 6 << 5 | 4, value)
    assert isinstance(value, bytes), "anything else comes encoded"
    return value


def database(networks: list[int], records: list[bytes]) -> bytes:
    """A complete tree, in which the children of node n are 2n + 1 and 2n + 2."""
    nodes = len(networks) - 1
    pointers = [nodes + 16]
    for record in records:
        pointers.append(pointers[-1] + len(record))
    links = [*range(1, nodes), *(pointers[place] for place in networks)]
    uint16 = struct.Struct(">BH")
    metadata = {
        "node_count": nodes,
        "record_size": uint16.pack(5 << 5 | 2, 32),
        "ip_version": uint16.pack(5 << 5 | 2, 4),
        "binary_format_major_version": uint16.pack(5 << 5 | 2, 2),
        "binary_format_minor_version": uint16.pack(5 << 5 | 2, 0),
        "build_epoch": b"\x01\x02\x01",  # The uint64 1.
        "languages": b"\x00\x04",  # An empty array.
        "database_type": "benchmark",
        "description": {},
    }
    tree = struct.pack(f">{len(links)}I", *links)
    marker = b"\xab\xcd\xefMaxMind.com"
    return b"".join([tree, bytes(16), *records, marker, encode(metadata)])


def write(path: str) -> None:
    networks = random.Random(1).choices(range(len(PLACES)), k=1 << BITS)
    width = 1 << (32 - BITS)
    with open(f"{path}.csv", "w", encoding="utf-8") as csv:
        print("start", "end", *FIELDS, sep=",", file=csv)
        for n, place in enumerate(networks):
            print(n * width, (n + 1) * width - 1, *PLACES[place], sep=",", file=csv)
    names = [encode(dict(zip(FIELDS, place))) for place in PLACES]
    Path(f"{path}.names.mmdb").write_bytes(database(networks, names))
    ids = [encode(n) for n in range(len(PLACES))]
    Path(f"{path}.ids.mmdb").write_bytes(database(networks, ids))


if __name__ == "__main__":
    write(sys.argv[1])

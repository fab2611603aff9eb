"""Times bulk locate beside maxminddb's C extension: locate.py ADDRESS TABLE"""

import random
import socket
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import haulyard
import maxminddb
from table import PLACES

COUNT, ROUNDS = 1_000_000, 3


def rate(work: Callable[[], list[Any]]) -> tuple[float, list[Any]]:
    """Millions of addresses a second, and the answers."""
    rates = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        answers = work()
        rates.append(COUNT / 1e6 / (time.perf_counter() - start))
    return statistics.median(rates), answers


rng = random.Random(2)
addresses = [socket.inet_ntoa(rng.randbytes(4)) for _ in range(COUNT)]
client = haulyard.Client(sys.argv[1])
ours, locations = rate(lambda: client.locate(addresses))
expected = [location[1:] for location in locations]

names = maxminddb.open_database(f"{sys.argv[2]}.names.mmdb", maxminddb.MODE_MMAP_EXT)
usual, records = rate(lambda: list(map(names.get, addresses)))
assert [tuple(record.values()) for record in records] == expected

ids = maxminddb.open_database(f"{sys.argv[2]}.ids.mmdb", maxminddb.MODE_MMAP_EXT)
tuned, places = rate(lambda: [PLACES[n] for n in map(ids.get, addresses)])
assert places == expected

print(
    f"| Python: locate {COUNT:,} addresses | {ours:.1f} M/s "
    f"| maxminddb {usual:.2f} M/s; with integers for records {tuned:.2f} M/s "
    f"| {ours / usual:.1f}x; {ours / tuned:.1f}x "
    f"| 5x: {'met' if ours >= 5 * max(usual, tuned) else 'missed'} |"
)

"""The scripts that people use today, each at its best. They write KEY<TAB>VALUE lines, and sync them.

Usage: peers.py METHOD PORT KEYS OUT
"""

import json
import multiprocessing
import os
import sys
from binascii import crc_hqx
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis
from redis.cluster import RedisCluster
from redis.utils import HIREDIS_AVAILABLE

HOST = "127.0.0.1"
SLOTS = 16384
Keys = list[bytes]


def cut(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def lines(keys: Iterable[bytes], values: Iterable[bytes | None]) -> bytes:
    pairs = zip(keys, values, strict=True)
    return b"".join([b"%b\t%b\n" % (k, v) for k, v in pairs if v is not None])


def connect(port: int) -> Any:
    return redis.Redis(HOST, port, protocol=2)


def mget(port: int, keys: Keys) -> Iterator[bytes]:
    """A second thread keeps Redis busy while the first one formats."""
    client = connect(port)
    with ThreadPoolExecutor(2) as pool:
        yield from pool.map(
            lambda part: lines(part, client.mget(part)), cut(keys, 5000)
        )


def hashes(port: int, keys: Keys) -> Iterator[bytes]:
    client = connect(port)
    for part in cut(keys, 1000):
        pipeline = client.pipeline(transaction=False)
        for key in part:
            pipeline.execute_command("HGETALL", key)
        texts = (
            json.dumps(
                {f.decode(): v.decode() for f, v in fields.items()},
                separators=(",", ":"),
            )
            for fields in pipeline.execute()
        )
        yield lines(part, (text.encode() for text in texts))


def cluster_stock(port: int, keys: Keys) -> Iterator[bytes]:
    client: Any = RedisCluster(HOST, port, protocol=2)
    for part in cut(keys, 500_000):
        yield lines(part, client.mget_nonatomic(part))


def cluster_by_slot(port: int, keys: Keys) -> Iterator[bytes]:
    """One MGET for each slot. It takes no notice of hash tags, redirects or faults."""
    buckets: list[Keys] = [[] for _ in range(SLOTS)]
    for key in keys:
        buckets[crc_hqx(key, 0) % SLOTS].append(key)
    for first, last, node, *_ in connect(port).execute_command("CLUSTER", "SLOTS"):
        client = connect(node[1])
        for group in cut(
            [bucket for bucket in buckets[first : last + 1] if bucket], 64
        ):
            pipeline = client.pipeline(transaction=False)
            for bucket in group:
                pipeline.execute_command("MGET", *bucket)
            yield from map(lines, group, pipeline.execute())


def get_each(port: int, keys: Keys) -> bytes:
    return lines(keys, map(connect(port).get, keys))


def one_get_a_key(port: int, keys: Keys) -> Iterator[bytes]:
    with multiprocessing.Pool(32) as pool:
        yield from pool.starmap(
            get_each, [(port, part) for part in cut(keys, len(keys) // 32 + 1)]
        )


METHODS: dict[str, Callable[[int, Keys], Iterator[bytes]]] = {
    method.__name__: method
    for method in (mget, hashes, cluster_stock, cluster_by_slot, one_get_a_key)
}


def main() -> None:
    method, port, keys_path, out_path = sys.argv[1:]
    if not HIREDIS_AVAILABLE:
        sys.exit("hiredis is not installed")
    with open(keys_path, "rb") as file:
        keys = file.read().splitlines()
    with open(out_path, "wb") as out:
        out.writelines(METHODS[method](int(port), keys))
        out.flush()
        os.fsync(out.fileno())


if __name__ == "__main__":
    main()

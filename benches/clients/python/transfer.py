"""Times a 1 GiB put and get, through the client's files and through the bare stub."""

import os
import random
import time
from collections.abc import Callable, Iterator
from functools import partial

import google_crc32c
import grpc
import haulyard
from haulyard.chunkstore.v1 import chunkstore_pb2 as pb
from haulyard.chunkstore.v1.chunkstore_pb2_grpc import ChunkStoreServiceStub

SIZE, MIB, KEY, ROUNDS = 1 << 30, 1 << 20, "bench", 3
BLOCK = random.Random(1).randbytes(MIB)

client = haulyard.Client(os.environ["YARD_PLAIN"])
stub = ChunkStoreServiceStub(grpc.insecure_channel(os.environ["YARD_PLAIN"]))


def put() -> pb.Object:
    with client.create(KEY) as file:
        for _ in range(SIZE // MIB):
            file.write(BLOCK)
        return file.commit()


def bare_put(message_size: int) -> pb.Object:
    pieces = [BLOCK[at : at + message_size] for at in range(0, MIB, message_size)]

    def requests() -> Iterator[pb.WriteRequest]:
        yield pb.WriteRequest(header=pb.WriteHeader(key=KEY))
        for piece in pieces * (SIZE // MIB):
            yield pb.WriteRequest(data=piece)
        yield pb.WriteRequest(finish=pb.Finish())

    return stub.Write(requests()).object


def get() -> int:
    with client.open(KEY) as file:
        return sum(map(len, iter(partial(file.read, MIB), b"")))


def bare_get() -> int:
    return sum(len(reply.data) for reply in stub.Read(pb.ReadRequest(key=KEY)))


def timed(label: str, work: Callable[[], int], expected: int) -> None:
    start = time.perf_counter()
    assert work() == expected
    print(label, time.perf_counter() - start)


checksum = 0
for _ in range(SIZE // MIB):
    checksum = google_crc32c.extend(checksum, BLOCK)
for _ in range(ROUNDS):
    timed("put client", lambda: put().crc32c, checksum)
    timed("put bare-256KiB", lambda: bare_put(MIB // 4).crc32c, checksum)
    timed("put bare-1MiB", lambda: bare_put(MIB).crc32c, checksum)
for _ in range(ROUNDS):
    timed("get client", get, SIZE)
    timed("get bare", bare_get, SIZE)
stub.Delete(pb.DeleteRequest(key=KEY))

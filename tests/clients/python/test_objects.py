"""Objects as files."""

import gc
import gzip
import io
import os
import random
import zipfile
from collections.abc import Callable
from pathlib import Path

import haulyard
import pytest
from haulyard import Client
from haulyard.chunkstore.v1.chunkstore_pb2 import WriteOptions
from haulyard.common.v1 import error_pb2

MIB = 1 << 20
DATA = random.Random(1).randbytes(80 * MIB)


def put(client: Client, key: str | bytes, data: bytes, **options: object) -> None:
    with client.create(key, options=WriteOptions(**options)) as file:
        file.write(data)
    assert file.object.size == len(data)


def holds(client: Client, key: str | bytes, data: bytes) -> bool:
    with client.open(key) as file:
        return file.read() == data


@pytest.mark.parametrize("size", [0, 1, MIB, MIB + 1, 3 * MIB])
def test_round_trip(client: Client, size: int) -> None:
    put(client, b"python/\xff", DATA[:size])
    assert holds(client, b"python/\xff", DATA[:size])


def test_writes_and_reads_of_any_size_survive_broken_connections(flaky: Client) -> None:
    rng, source = random.Random(2), io.BytesIO(DATA[: 40 * MIB])
    with flaky.create("python/cut", options=WriteOptions(chunk_size=700_001)) as file:
        while piece := source.read(rng.randint(1, 2 ** rng.randint(1, 22))):
            file.write(piece)
    for offset in (0, 12345):
        with flaky.open("python/cut", offset=offset) as file:
            while piece := file.read(rng.randint(1, 2 ** rng.randint(1, 22))):
                assert DATA.startswith(piece, offset)
                offset += len(piece)
        assert offset == 40 * MIB


def test_upload_and_read_survive_crashes(client: Client, restart: Callable) -> None:
    with client.create("python/crash") as file:
        file.write(DATA[: 70 * MIB])
        restart()
        file.write(DATA[70 * MIB :])
    with client.open("python/crash") as file, client.open("python/crash") as stale:
        start = file.read(MIB)
        restart()
        assert DATA.startswith(start) and DATA.endswith(file.read())
        assert file.tell() == len(DATA)
        put(client, "python/crash", b"new")
        for _ in range(2):
            with pytest.raises(haulyard.Error) as raised:
                stale.read()
            assert raised.value.reason == error_pb2.ERROR_REASON_SUPERSEDED


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_upload_that_is_left_commits_nothing(client: Client, size: int) -> None:
    put(client, "python/kept", b"old")

    with (
        pytest.raises(KeyError),
        client.create("python/kept") as file,
        io.TextIOWrapper(file) as text,
    ):
        text.write("x" * size)
        raise KeyError

    file = client.create("python/kept")
    file.write(DATA[:size])
    with pytest.raises(haulyard.Error, match="commit"):
        file.close()

    with pytest.warns(ResourceWarning):
        client.create("python/kept").write(DATA[:size])
        gc.collect()

    with client.create("python/kept") as file:
        file.write(DATA[:size])
        file.abort()

    assert holds(client, "python/kept", b"old")


def test_swallowed_write_error_still_fails_the_block(client: Client) -> None:
    with (
        pytest.raises(haulyard.Error) as raised,
        client.create("python/bad", table="no spaces") as file,
        pytest.raises(haulyard.Error),
    ):
        file.write(DATA)
    assert raised.value.reason == error_pb2.ERROR_REASON_BAD_REQUEST


def test_failed_precondition_is_not_taken_for_a_break(flaky: Client) -> None:
    with pytest.raises(haulyard.Error) as raised:
        options = WriteOptions(if_absent=True)
        with flaky.create("python/taken", options=options) as file:
            file.write(DATA[: 20 * MIB])
            put(flaky, "python/taken", b"first")
    assert raised.value.reason == error_pb2.ERROR_REASON_PRECONDITION_FAILED
    assert holds(flaky, "python/taken", b"first")


@pytest.mark.parametrize("size", [10, 3 * MIB])
def test_data_altered_on_the_way_is_refused(size: int) -> None:
    data = DATA[:10] + b"<intact>" * 3 + DATA[:size]
    plain, garbled = (Client(os.environ[v]) for v in ("YARD_PLAIN", "YARD_GARBLED"))
    with plain, garbled:
        with pytest.raises(haulyard.Error) as raised:
            put(garbled, "python/altered", data)
        assert raised.value.reason == error_pb2.ERROR_REASON_CHECKSUM_MISMATCH
        put(plain, "python/altered", data)
        for offset in (0, 5):
            with pytest.raises(haulyard.Error) as raised:
                garbled.open("python/altered", offset=offset).read(len(data) - offset)
            assert raised.value.reason == error_pb2.ERROR_REASON_DATA_DAMAGED


@pytest.mark.parametrize("mend", [False, True])
def test_range_altered_before_a_break_is_refused(mend: bool) -> None:
    mended = Path(os.environ["YARD_MENDED"])
    plain, garbled = (Client(os.environ[v]) for v in ("YARD_PLAIN", "YARD_GARBLED"))
    with plain, garbled:
        put(plain, "python/resumed", b"<intact>" * 4 + DATA[: 14 * MIB])
        file = garbled.open("python/resumed", offset=1)
        assert b"<broken>" in file.read(32)
        try:
            if mend:
                mended.touch()
            with pytest.raises(haulyard.Error) as raised:
                file.read()
        finally:
            mended.unlink(missing_ok=True)
    assert raised.value.reason == error_pb2.ERROR_REASON_DATA_DAMAGED


def test_standard_library_takes_objects_for_files(client: Client) -> None:
    with client.create("python/gz") as file, gzip.open(file, "wt") as text:
        text.write("a\nb\n")
    with client.open("python/gz") as file, gzip.open(file, "rt") as text:
        assert list(text) == ["a\n", "b\n"]

    with client.create("python/zip") as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr("large", DATA[: 3 * MIB])
        archive.writestr("small", "hello")
    with client.open("python/zip") as file, zipfile.ZipFile(file) as archive:
        assert archive.read("small") == b"hello"
        assert archive.testzip() is None

"""Connections, errors, jobs, pages and look-ups."""

import os
import random
import socket
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import haulyard
import pytest
from conftest import connect
from haulyard import Client
from haulyard.chunkstore.v1 import chunkstore_pb2
from haulyard.common.v1 import error_pb2, job_pb2
from haulyard.fetch.v1 import fetch_pb2
from haulyard.iplocate.v1 import iplocate_pb2
from haulyard.kvsweep.v1 import kvsweep_pb2, result_pb2

REDIS = os.environ["YARD_REDIS"]
LARGE = "键" * 1_500_000
USERS = {f"user:{n}": f"name {n}" for n in range(1, 5001)}


def start_fetch(client: Client, directory: str, bandwidth: int = 0) -> str:
    request = fetch_pb2.CreateJobRequest(
        url=f"{os.environ['YARD_FTP']}/{directory}",
        destination=f"python/{directory}",
        options={"settle": {}, "bandwidth": bandwidth, "fresh": True},
    )
    return client.fetch.CreateJob(request).job.info.id


def test_fetch_is_watched_to_its_end_and_listed(client: Client) -> None:
    job_id = start_fetch(client, "logs")
    *_, job = client.watch_fetch(job_id)
    assert job.info.state == job_pb2.JOB_STATE_SUCCEEDED
    assert Path(os.environ["YARD_FILES"], "python/logs/7.log").read_text() == "line 7\n"
    assert job_id in [job.info.id for job in client.fetch_jobs()]
    names = sorted(record.name for record in client.fetched_files(job_id, name="2?.*"))
    assert names == [f"{n}.log" for n in range(20, 26)]


def test_watch_reattaches_after_a_crash(client: Client, restart: Callable) -> None:
    watch = client.watch_fetch(start_fetch(client, "slow", bandwidth=1 << 20))
    assert next(watch).info.state == job_pb2.JOB_STATE_RUNNING
    with ThreadPoolExecutor() as pool:
        rest = pool.submit(list, watch)
        restart()
    *_, job = rest.result()
    assert job.info.state == job_pb2.JOB_STATE_SUCCEEDED


def test_sweep_joins_large_values_and_keeps_bytes(client: Client) -> None:
    job = client.start_sweep(REDIS, ["large", "wide", b"raw\xff", "absent"])
    results = {r.key or r.key_raw: r for r in client.sweep_results(job.info.id)}
    assert len(results) == 4
    assert results["large"].value == LARGE
    wide = {element.field: element.value for element in results["wide"].elements}
    assert wide == {"large": LARGE, "small": "1"}
    assert results[b"raw\xff"].value_raw == b"\xfe\0"
    assert results["absent"].status == result_pb2.KEY_STATUS_MISSING
    *_, last = client.watch_sweep(job.info.id)
    assert last.progress.found == 3
    assert job.info.id in [job.info.id for job in client.sweep_jobs()]


def test_each_result_comes_once_across_a_crash(
    client: Client, restart: Callable
) -> None:
    job = client.start_sweep(REDIS, USERS, options=kvsweep_pb2.Options(rate=2500))
    results = client.sweep_results(job.info.id)
    first = next(results)
    restart()
    assert sorted((r.key, r.value) for r in [first, *results]) == sorted(USERS.items())


def test_value_that_a_break_cuts_in_two_comes_whole(flaky: Client) -> None:
    job = flaky.start_sweep(REDIS, ["large"] * 5)
    assert [r.value == LARGE for r in flaky.sweep_results(job.info.id)] == [True] * 5


def test_results_of_a_cancelled_sweep_end_in_an_error(client: Client) -> None:
    job = client.start_sweep(REDIS, USERS, options=kvsweep_pb2.Options(rate=10))
    client.kvsweep.CancelJob(kvsweep_pb2.CancelJobRequest(id=job.info.id))
    with pytest.raises(haulyard.Error) as raised:
        list(client.sweep_results(job.info.id))
    assert raised.value.reason == error_pb2.ERROR_REASON_JOB_STATE


@pytest.mark.parametrize("failure", [KeyError, SystemExit])
def test_keys_that_raise_make_no_job(client: Client, failure: type) -> None:
    def keys() -> Iterator[str]:
        yield from ["k" * 100] * 20_000
        raise failure

    with pytest.raises(failure):
        client.start_sweep(REDIS, keys(), job_id="python-never")
    assert "python-never" not in [job.info.id for job in client.sweep_jobs()]


def test_keys_are_read_in_the_callers_thread(client: Client) -> None:
    with closing(sqlite3.connect(":memory:")) as database:
        keys = (key for (key,) in database.execute("SELECT 'user:1'"))
        job = client.start_sweep(REDIS, keys)
    assert [result.value for result in client.sweep_results(job.info.id)] == ["name 1"]


def test_listing_turns_pages(client: Client) -> None:
    keys = [f"{n:04}" for n in range(1001)]
    puts = (chunkstore_pb2.PutRequest(key=key, table="python") for key in keys)
    for put in [client.chunkstore.Put.future(request) for request in puts]:
        put.result()
    assert [found.key for found in client.objects(table="python")] == keys


def test_bulk_locate_agrees_with_the_plain_call(client: Client) -> None:
    rng = random.Random(1)
    odd = ["", "x", "1.0.1.1\n1.0.1.1", " 1.0.1.1:80\n", "240e:3b7::1", "9" * 300, ""]
    addresses = [socket.inet_ntoa(rng.randbytes(4)) for _ in range(2000)] + odd
    for code in [*range(0x100), *range(0x2000, 0x2061), 0x1680, 0x180E, 0x3000, 0xFEFF]:
        addresses += [f"{chr(code)}1.0.1.1", "1.0.1.1" + chr(code) * 70]
    plain = client.iplocate.BatchLocate(iplocate_pb2.BatchLocateRequest(ips=addresses))
    expected = [(r.status, r.country, r.province, r.city, r.idc) for r in plain.results]
    assert client.locate(addresses * 70) == expected * 70
    assert client.locate(iter(["1.0.1.1"]))[0].city == "福州市"
    assert client.locate([""])[0].status == iplocate_pb2.STATUS_INVALID
    assert client.locate([]) == []


def test_bulk_locate_keeps_its_order_across_broken_connections(flaky: Client) -> None:
    few = [address.center(30) for address in ("1.0.1.1", "1.0.8.1", "x")]
    assert flaky.locate(few * 250_000) == flaky.locate(few) * 250_000


def test_client_certificate_and_a_new_table() -> None:
    files = {f"{k}_file": os.environ[f"YARD_{k.upper()}_FILE"] for k in ("cert", "key")}
    with connect("YARD_MUTUAL", **files) as client:
        assert client.locate(["1.0.1.1"])[0].city != "Python"
        Path(os.environ["YARD_TABLE"]).write_text("network,city\n1.0.0.0/8,Python\n")
        client.iplocate.Reload(iplocate_pb2.ReloadRequest())
        assert client.locate(["1.0.1.1"])[0].city == "Python"


def test_wrong_token_is_refused_on_every_kind_of_call() -> None:
    with connect("YARD_SERVER", token="wrong") as client:
        for call in (
            lambda: client.iplocate.Locate(iplocate_pb2.LocateRequest()),
            lambda: client.open("a"),
            lambda: client.start_sweep(REDIS, ["a"]),
            lambda: client.locate(["a"]),
        ):
            with pytest.raises(haulyard.Error) as raised:
                call()
            assert raised.value.reason == error_pb2.ERROR_REASON_NOT_AUTHENTICATED
            assert raised.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_unknown_authority_is_not_trusted() -> None:
    # grpc reports only the last address that it tried, and localhost may have two.
    client = Client(
        os.environ["YARD_SERVER"].replace("localhost", "127.0.0.1"), patience=0.1
    )
    with client, pytest.raises(haulyard.Error, match="(?i)certificate") as raised:
        client.open("a")
    assert raised.value.reason == error_pb2.ERROR_REASON_SERVER_UNREACHABLE


def test_error_for_a_very_long_key_arrives_whole(client: Client) -> None:
    # grpc drops a share of the statuses that are somewhat too large, so ask often.
    for _ in range(20):
        with pytest.raises(haulyard.Error, match="键.*does not exist$") as raised:
            client.open("键" * 1365)
        assert raised.value.reason == error_pb2.ERROR_REASON_OBJECT_NOT_FOUND
        with pytest.raises(haulyard.Error, match="4,?096") as raised:
            client.open("键" * 10_000)
        assert raised.value.reason == error_pb2.ERROR_REASON_LIMIT_EXCEEDED


def test_unix_socket() -> None:
    with Client(os.environ["YARD_SOCKET"]) as client:
        assert client.locate(["1.0.1.1"])[0].province == "福建省"


def test_mistakes_are_named_before_any_call(client: Client) -> None:
    with pytest.raises(ValueError, match="HOST:PORT"):
        Client("localhost")
    with pytest.raises(ValueError, match="https://"):
        connect("YARD_PLAIN")
    with pytest.raises(ValueError, match="line breaks"):
        connect("YARD_SERVER", token="token\n")
    with pytest.raises(TypeError):
        client.locate("1.0.1.1")

"""Looks up addresses in bulk, through the packed call."""

import array
import sys
from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import NamedTuple

from ._errors import Retry, cut_short
from .iplocate.v1 import iplocate_pb2 as pb
from .iplocate.v1.iplocate_pb2_grpc import IpLocateServiceStub

_BATCH = 1 << 17
_LONGEST_ADDRESS = 64


class Location(NamedTuple):
    """The answer for an address. The names are empty unless it was found."""

    status: "pb.Status.ValueType"
    country: str = ""
    province: str = ""
    city: str = ""
    idc: str = ""


# The answers with the ids 0 and 1, which precede every dictionary.
_MISSES = (Location(pb.STATUS_NOT_FOUND), Location(pb.STATUS_INVALID))


class Locator:
    def __init__(self, stub: IpLocateServiceStub, patience: float) -> None:
        self._stub, self._patience = stub, patience
        # The last table's version, and its answers by id. Replaced, never changed.
        self._known = "", list(_MISSES)

    def locate(self, addresses: Iterable[str]) -> list[Location]:
        answers: list[Location] = []
        rest = iter(addresses)
        while batch := list(islice(rest, _BATCH)):
            ask = partial(self._ask, _lines(batch))
            table, ids = Retry(self._patience).call(ask)
            answers += map(table.__getitem__, ids)
        return answers

    def _ask(self, lines: bytes) -> tuple[list[Location], Iterable[int]]:
        version, table = self._known
        request = pb.LocatePackedRequest(lines=lines, known_version=version)
        ids = array.array("I")
        for reply in self._stub.LocatePacked(iter([request])):
            if reply.HasField("dictionary"):
                part = reply.dictionary
                if part.first_id == len(_MISSES):
                    version, table = part.version, list(_MISSES)
                table += [
                    Location(pb.STATUS_FOUND, at.country, at.province, at.city, at.idc)
                    for at in part.locations
                ]
            ids.frombytes(reply.ids)
        if not ids:
            raise cut_short()
        if sys.byteorder == "big":
            ids.byteswap()
        self._known = version, table
        return table, ids


def _lines(batch: list[str]) -> bytes:
    """Exactly one line for each address, whatever it holds."""
    lines = "\n".join(batch).encode(errors="replace") + b"\n"
    if len(lines) > _LONGEST_ADDRESS * _BATCH or lines.count(b"\n") != len(batch):
        trimmed = (address.strip().encode(errors="replace") for address in batch)
        lines = b"".join(
            b"\n" if b"\n" in line or len(line) > _LONGEST_ADDRESS else line + b"\n"
            for line in trimmed
        )
    return lines

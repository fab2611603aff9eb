"""Looks up addresses in bulk, through the packed call."""

import array
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import grpc

from ._errors import Error, Retry, cut_short
from .iplocate.v1 import iplocate_pb2 as pb

_BATCH = 1 << 17
_LONGEST_ADDRESS = 64
# Unicode's White_Space, which is what the service ignores. `strip()` alone takes more.
_SPACE = " \t\n\v\f\r\x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(
    map(chr, range(0x2000, 0x200B))
)


class Location(NamedTuple):
    """The answer for an address. The names are empty unless it was found."""

    status: "pb.Status.ValueType"
    country: str = ""
    province: str = ""
    city: str = ""
    idc: str = ""


# The answers with the ids 0 and 1, which precede every dictionary.
_MISSES = (Location(pb.STATUS_NOT_FOUND), Location(pb.STATUS_INVALID))


class _Question(NamedTuple):
    """A call under way, and the dictionary that was known when it began."""

    lines: bytes
    version: str
    table: list[Location]
    replies: Iterator[pb.LocatePackedResponse]


class Locator:
    def __init__(self, channel: grpc.Channel, patience: float) -> None:
        # The generated stub would start a thread to send each call's only request.
        self._call: Any = channel.unary_stream(
            "/haulyard.iplocate.v1.IpLocateService/LocatePacked",
            pb.LocatePackedRequest.SerializeToString,
            pb.LocatePackedResponse.FromString,
        )
        self._patience = patience
        # The last table's version, and its answers by id. Replaced, never changed.
        self._known = "", list(_MISSES)

    def locate(self, addresses: Iterable[str]) -> list[Location]:
        answers: list[Location] = []
        rest = iter(addresses)
        # The server works on each batch while the next is packed and the last unpacked.
        asked: deque[_Question] = deque()
        while batch := list(islice(rest, _BATCH)):
            asked.append(self._ask(_lines(batch)))
            if len(asked) > 1:
                answers += self._answers(asked.popleft())
        for question in asked:
            answers += self._answers(question)
        return answers

    def _ask(self, lines: bytes) -> _Question:
        version, table = self._known
        request = pb.LocatePackedRequest(lines=lines, known_version=version)
        return _Question(lines, version, table, self._call(request))

    def _answers(self, question: _Question) -> Iterator[Location]:
        retry = Retry(self._patience)
        while True:
            try:
                return self._read(question)
            except Error as error:
                retry.wait_or_raise(error)
                question = self._ask(question.lines)

    def _read(self, question: _Question) -> Iterator[Location]:
        _, version, table, replies = question
        ids = array.array("I")
        for reply in replies:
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
        return map(table.__getitem__, ids)


def _lines(batch: list[str]) -> bytes:
    """Exactly one line for each address, whatever it holds."""
    lines = "\n".join(batch).encode(errors="replace") + b"\n"
    if len(lines) > _LONGEST_ADDRESS * _BATCH or lines.count(b"\n") != len(batch):
        trimmed = (address.strip(_SPACE).encode(errors="replace") for address in batch)
        lines = b"".join(
            b"\n" if b"\n" in line or len(line) > _LONGEST_ADDRESS else line + b"\n"
            for line in trimmed
        )
    return lines

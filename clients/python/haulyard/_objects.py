"""What reading and writing an object share: its name, and checksummed positions."""

from typing import NamedTuple, TypedDict

import google_crc32c

from .chunkstore.v1 import chunkstore_pb2 as pb


class Name(TypedDict):
    key_raw: bytes
    table: str
    family: str


def as_bytes(text: str | bytes) -> bytes:
    return text.encode() if isinstance(text, str) else text


class Position(NamedTuple):
    """A number of bytes, and their checksum."""

    offset: int = 0
    crc32c: int = 0

    @classmethod
    def of(cls, position: pb.Position) -> "Position":
        return cls(position.offset, position.crc32c)

    def after(self, data: bytes) -> "Position":
        crc32c = google_crc32c.extend(self.crc32c, data)
        return Position(self.offset + len(data), crc32c)

"""Reads one generation of an object, across broken connections."""

import io
from collections.abc import Iterator
from typing import Any

import grpc

from ._errors import Error, Retry, cut_short, superseded
from ._objects import Name, Position
from .chunkstore.v1 import chunkstore_pb2 as pb
from .chunkstore.v1.chunkstore_pb2_grpc import ChunkStoreServiceStub
from .common.v1 import error_pb2

_GONE = (
    error_pb2.ERROR_REASON_OBJECT_NOT_FOUND,
    error_pb2.ERROR_REASON_PRECONDITION_FAILED,
)
# Get returns up to 4,000,000 bytes.
_RECHECK_BYTES = 3 << 20


class _Download:
    """Reads from an offset to the end. The last piece comes only once all are checked."""

    def __init__(
        self, stub: ChunkStoreServiceStub, name: Name, offset: int, generation: str = ""
    ) -> None:
        self._stub, self._name = stub, name
        self._offset, self._generation = offset, generation
        # The object's checksum covers every call. Otherwise there is one for each.
        self._whole = offset == 0
        # What is handed over and not checked, and how much of that has come again.
        self._received = self._rechecked = Position()
        self._call: Any = None
        self.object = pb.Object()

    def connect(self) -> None:
        request = pb.ReadRequest(
            **self._name, offset=self._offset, if_generation=self._generation
        )
        call = self._stub.Read(request)
        if (first := next(call, None)) is None:
            raise cut_short()
        self._call, self.object = call, first.object
        self._generation = first.object.generation

    def attempt(self) -> Iterator[bytes]:
        """An empty piece only shows progress."""
        try:
            while self._received.offset and not self._whole:
                self._recheck()
                yield b""
            if self._call is None:
                self.connect()
            yield from self._pieces()
        except Error as error:
            if error.reason in _GONE:
                message = "the object was replaced or deleted while it was being read"
                raise superseded(message) from error
            raise

    def _pieces(self) -> Iterator[bytes]:
        call, self._call = self._call, None
        received, last = self._received, b""
        try:
            for reply in call:
                if reply.HasField("end"):
                    whole = Position(self.object.size, self.object.crc32c)
                    _check(received, whole if self._whole else Position.of(reply.end))
                    yield last
                    return
                data = reply.data
                received = received.after(data)
                if self._offset + len(data) == self.object.size:
                    last = data
                else:
                    self._received = received
                    self._offset += len(data)
                    yield data
            raise cut_short()
        finally:
            call.cancel()

    def _recheck(self) -> None:
        """A broken call's checksum never came, so this gets some of its bytes again."""
        left = self._received.offset - self._rechecked.offset
        request = pb.GetRequest(
            **self._name,
            offset=self._offset - left,
            length=min(left, _RECHECK_BYTES),
            if_generation=self._generation,
        )
        reply = self._stub.Get(request)
        data = reply.data
        _check(Position().after(data), Position(request.length, reply.crc32c))
        self._rechecked = self._rechecked.after(data)
        if len(data) == left:
            _check(self._received, self._rechecked)
            self._received = self._rechecked = Position()


def _check(received: Position, expected: Position) -> None:
    if received != expected:
        raise Error(
            grpc.StatusCode.DATA_LOSS,
            error_pb2.ERROR_REASON_DATA_DAMAGED,
            "the data that arrived does not match the server's checksum",
        )


class _RawReader(io.RawIOBase):
    def __init__(
        self, stub: ChunkStoreServiceStub, name: Name, offset: int, patience: float
    ) -> None:
        self._stub, self._name, self._patience = stub, name, patience
        self._offset = offset
        self._unread = memoryview(b"")
        self._failure: Error | None = None
        download = _Download(stub, name, offset)
        Retry(patience).call(download.connect)
        self.object = download.object
        self._pieces: Iterator[bytes] | None = Retry(patience).stream(download.attempt)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._offset

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        offset += (0, self._offset, self.object.size)[whence]
        if offset < 0:
            raise OSError("cannot seek to before the start of the object")
        if 0 <= offset - self._offset <= len(self._unread):
            self._unread = self._unread[offset - self._offset :]
        else:
            self._pieces, self._unread = None, memoryview(b"")
        self._offset = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(self._next_piece())
        count = min(len(buffer), len(self._unread))
        buffer[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._offset += count
        return count

    def readall(self) -> bytes:
        pieces = [bytes(self._unread)]
        try:
            while True:
                self._offset += len(pieces[-1])
                pieces.append(self._next_piece())
                if not pieces[-1]:
                    return b"".join(pieces)
        finally:
            self._unread = memoryview(b"")

    def close(self) -> None:
        self._pieces = None
        super().close()

    def _next_piece(self) -> bytes:
        if self._failure:
            raise self._failure
        if self._offset >= self.object.size:
            return b""
        if self._pieces is None:
            generation = self.object.generation
            download = _Download(self._stub, self._name, self._offset, generation)
            self._pieces = Retry(self._patience).stream(download.attempt)
        # A generator that has raised anything looks finished, so it is not kept.
        pieces, self._pieces = self._pieces, None
        try:
            piece = next(filter(None, pieces))
        except Error as error:
            self._failure = error
            raise
        self._pieces = pieces
        return piece


class ObjectReader(io.BufferedReader):
    """An object as a seekable binary file. `object` describes it."""

    def __init__(
        self, stub: ChunkStoreServiceStub, name: Name, offset: int, patience: float
    ) -> None:
        raw = _RawReader(stub, name, offset, patience)
        super().__init__(raw, 64 << 10)
        self.object: pb.Object = raw.object

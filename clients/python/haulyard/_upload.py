"""Sends an object. What the server has not made durable is kept, to be sent again."""

import contextlib
import time
import uuid

import grpc

from ._errors import Error, Retry, superseded
from ._objects import Name, Position
from ._sending import Sending
from .chunkstore.v1 import chunkstore_pb2 as pb
from .chunkstore.v1.chunkstore_pb2_grpc import ChunkStoreServiceStub
from .common.v1 import error_pb2

# The data in one message. An object that is no larger is sent as one Put.
PIECE = 1 << 20
# Twice the server's interval between checkpoints, so that there is seldom a wait for one.
_MOST_KEPT = 64 << 20
_QUERY_TIMEOUT = 30

_Write = Sending[pb.WriteRequest, pb.WriteResponse]


class Backlog:
    """The stream's bytes from `start` to `end`."""

    def __init__(self) -> None:
        self.start = self.end = Position()
        self.pieces: list[tuple[Position, bytes]] = []

    def size(self) -> int:
        return self.end.offset - self.start.offset

    def add(self, data: bytes) -> None:
        self.pieces.append((self.end, data))
        self.end = self.end.after(data)

    def release(self, durable: Position) -> bool:
        """Drops what precedes `durable`, if that is a position in this stream."""
        if durable == self.end:
            self.start, self.pieces = durable, []
            return True
        for index, (start, data) in enumerate(self.pieces):
            cut = durable.offset - start.offset
            if 0 <= cut < len(data) and start.after(data[:cut]) == durable:
                self.start = durable
                self.pieces[: index + 1] = [(durable, data[cut:])]
                return True
        return False


class Upload:
    def __init__(
        self,
        stub: ChunkStoreServiceStub,
        name: Name,
        options: pb.WriteOptions | None,
        patience: float,
    ) -> None:
        self._stub, self._name, self._options = stub, name, options
        self._patience = patience
        self._id = uuid.uuid4().hex
        self._backlog = Backlog()
        self._call: _Write | None = None
        # The offset that the call has reached.
        self._sent = 0

    def write(self, piece: bytes) -> None:
        self._backlog.add(piece)
        if self._backlog.end.offset > PIECE:
            self._send(finishing=False)

    def commit(self) -> pb.Object:
        if self._backlog.end.offset > PIECE:
            stored = self._send(finishing=True)
            assert stored is not None
            return stored
        request = pb.PutRequest(
            **self._name,
            data=b"".join(data for _, data in self._backlog.pieces),
            crc32c=self._backlog.end.crc32c,
            options=self._options,
            upload_id=self._id,
        )
        return Retry(self._patience).call(lambda: self._stub.Put(request)).object

    def hang_up(self) -> None:
        if self._call:
            self._call.end()
        self._call = None

    def abort(self) -> None:
        self.hang_up()
        if self._backlog.end.offset > PIECE:
            # This only frees space early: an unfinished upload expires by itself.
            with contextlib.suppress(Error, ValueError):
                request = pb.AbortWriteRequest(**self._name, upload_id=self._id)
                self._stub.AbortWrite(request, timeout=5)
        self._backlog = Backlog()

    def _send(self, finishing: bool) -> pb.Object | None:
        """Sends what the current call has not had, making new calls as they break."""
        backlog, retry = self._backlog, Retry(self._patience)
        while True:
            try:
                call = self._catch_up()
                if finishing:
                    end = pb.Finish(size=backlog.end.offset, crc32c=backlog.end.crc32c)
                    return call.finish(pb.WriteRequest(finish=end)).object
                self._make_room(call)
                return None
            except Error as error:
                self.hang_up()
                if stored := self._recover(error, retry, finishing):
                    return stored

    def _catch_up(self) -> _Write:
        if self._call is None:
            start = self._backlog.start
            header = pb.WriteHeader(
                **self._name,
                options=self._options,
                upload_id=self._id,
                resume=pb.Position(offset=start.offset, crc32c=start.crc32c),
            )
            self._call = Sending(self._stub.Write, pb.WriteRequest(header=header))
            self._sent = start.offset
        for start, data in self._backlog.pieces:
            if start.offset == self._sent:
                self._call.send(pb.WriteRequest(data=data))
                self._sent += len(data)
        return self._call

    def _make_room(self, call: _Write) -> None:
        pause = 0.001
        while self._backlog.size() >= _MOST_KEPT:
            self._backlog.release(Position.of(self._query().durable))
            if self._backlog.size() >= _MOST_KEPT:
                # This also finds out if the call has failed.
                call.send(pb.WriteRequest(flush=pb.Flush()))
                time.sleep(pause)
                pause = min(pause * 2, 0.1)

    def _recover(self, error: Error, retry: Retry, finishing: bool) -> pb.Object | None:
        """Finds where to carry on after `error`, or that the commit took place."""
        backlog, before = self._backlog, self._backlog.start
        # A broken call's last checkpoint can land between a query and the next call.
        may_have_moved = (
            error.reason == error_pb2.ERROR_REASON_PRECONDITION_FAILED
            and before.offset > 0
        )
        if not may_have_moved:
            retry.wait_or_raise(error)
        state = retry.call(self._query)
        durable = Position.of(state.durable)
        if finishing and state.HasField("object") and durable == backlog.end:
            return state.object
        found = backlog.release(durable)
        if backlog.start != before:
            retry.progressed()
        elif may_have_moved:
            raise error
        elif not found and before.offset > 0:
            raise superseded("the upload was aborted, or has expired; start it again")
        return None

    def _query(self) -> pb.QueryWriteResponse:
        request = pb.QueryWriteRequest(**self._name, upload_id=self._id)
        try:
            return self._stub.QueryWrite(request, timeout=_QUERY_TIMEOUT)
        except Error as error:
            if error.reason == error_pb2.ERROR_REASON_UPLOAD_NOT_FOUND:
                return pb.QueryWriteResponse()
            if error.code() != grpc.StatusCode.DEADLINE_EXCEEDED:
                raise
        # If uploads hold all of a connection's streams, ending one lets a query in.
        raise Error(
            grpc.StatusCode.RESOURCE_EXHAUSTED,
            error_pb2.ERROR_REASON_OVERLOADED,
            "the server does not say how far the upload is",
        )

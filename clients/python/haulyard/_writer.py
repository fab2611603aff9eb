"""An upload as a file, which commits only when told to in so many words."""

import io
import warnings
from types import TracebackType
from typing import Any

import grpc

from ._errors import Error
from ._upload import PIECE, Upload
from .chunkstore.v1 import chunkstore_pb2 as pb
from .common.v1 import error_pb2


class ObjectWriter(io.BufferedIOBase):
    """A binary file that becomes an object when its `with` block ends without an
    exception, or on `commit()`.

    `close()` never commits, because wrappers such as `io.TextIOWrapper` call it after
    an exception too, and when they are collected.
    """

    def __init__(self, upload: Upload) -> None:
        self._upload: Upload | None = upload
        self._buffer = bytearray()
        self._written = 0
        self._in_block = False
        self._failure: BaseException | None = None
        self.object: pb.Object | None = None
        """What was stored, once it is committed."""

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._written

    def write(self, data: Any) -> int:
        upload = self._live_upload()
        if self.closed:
            raise ValueError("write to a closed file")
        view = memoryview(data).cast("B")
        size = len(view)
        try:
            if size == PIECE and type(data) is bytes and not self._buffer:
                upload.write(data)
            else:
                self._cut(view, upload)
        except BaseException as failure:
            self._fail(failure)
            raise
        self._written += size
        return size

    def commit(self) -> pb.Object:
        """Returns once the object is on the server's disk."""
        if self.object is None:
            upload = self._live_upload()
            try:
                if self._buffer:
                    upload.write(bytes(self._buffer))
                self.object = upload.commit()
            except BaseException as failure:
                self._fail(failure)
                raise
            self._upload = None
            super().close()
        return self.object

    def abort(self) -> None:
        """Gives the upload up, unless it is committed."""
        upload, self._upload = self._upload, None
        super().close()
        if upload:
            upload.abort()

    def close(self) -> None:
        """Inside the `with` block, ends the writing. Elsewhere, aborts and raises
        unless the upload has been committed or aborted."""
        super().close()
        if self._upload and not self._in_block:
            self.abort()
            raise Error(
                grpc.StatusCode.ABORTED,
                error_pb2.ERROR_REASON_UNFINISHED_STREAM,
                "nothing was stored: use `with`, or call commit() before close()",
            )

    def __enter__(self) -> "ObjectWriter":
        self._in_block = True
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is not None:
            self.abort()
        elif self._upload or self._failure:
            self.commit()

    def __del__(self) -> None:
        if self._upload:
            self._upload.hang_up()
            warnings.warn("an upload was never committed", ResourceWarning, 2)

    def _cut(self, view: memoryview, upload: Upload) -> None:
        while len(self._buffer) + len(view) >= PIECE:
            room = PIECE - len(self._buffer)
            upload.write(b"".join((self._buffer, view[:room])))
            self._buffer.clear()
            view = view[room:]
        self._buffer += view

    def _fail(self, failure: BaseException) -> None:
        """A caller who swallows the error must not commit an object with a hole."""
        self._failure = failure
        self.abort()

    def _live_upload(self) -> Upload:
        if self._upload is None:
            raise self._failure or ValueError("the upload is committed or aborted")
        return self._upload

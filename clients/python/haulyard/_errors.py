"""The error that every failed call raises, and when to call again."""

import random
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
from google.rpc import error_details_pb2, status_pb2

from .common.v1 import error_pb2
from .common.v1.error_pb2 import ErrorReason

T = TypeVar("T")

_REASONS = dict(ErrorReason.items())
# For a status that came from the transport, not from Haulyard.
_TRANSPORT_REASONS = {
    grpc.StatusCode.UNAVAILABLE: error_pb2.ERROR_REASON_SERVER_UNREACHABLE,
    grpc.StatusCode.UNKNOWN: error_pb2.ERROR_REASON_SERVER_UNREACHABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED: error_pb2.ERROR_REASON_DEADLINE_EXCEEDED,
}


class Error(grpc.RpcError):
    """A failed call or job. `reason` is a value from `haulyard.common.v1.error_pb2`."""

    def __init__(
        self, code: grpc.StatusCode, reason: "ErrorReason.ValueType", message: str
    ) -> None:
        super().__init__(code, reason, message)
        self._code = code
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message

    def code(self) -> grpc.StatusCode:
        return self._code

    def details(self) -> str:
        return self.message

    @property
    def transient(self) -> bool:
        """Whether the same call may well succeed a moment later."""
        return self._code == grpc.StatusCode.UNAVAILABLE or self.reason in (
            error_pb2.ERROR_REASON_OVERLOADED,
            error_pb2.ERROR_REASON_SERVER_UNREACHABLE,
        )


def translated(failure: grpc.RpcError) -> Error:
    code = failure.code()
    reason = _TRANSPORT_REASONS.get(code, error_pb2.ERROR_REASON_UNSPECIFIED)
    trailers: Any = failure.trailing_metadata() or ()
    for name, value in trailers:
        if name == "grpc-status-details-bin":
            for detail in status_pb2.Status.FromString(value).details:
                info = error_details_pb2.ErrorInfo()
                if detail.Unpack(info) and info.domain == "haulyard":
                    reason = _REASONS.get(
                        info.reason, error_pb2.ERROR_REASON_UNSPECIFIED
                    )
    return Error(code, reason, failure.details() or code.name)


def cut_short() -> Error:
    return Error(
        grpc.StatusCode.UNAVAILABLE,
        error_pb2.ERROR_REASON_SERVER_UNREACHABLE,
        "the server's reply ended before its last message",
    )


def superseded(message: str) -> Error:
    return Error(grpc.StatusCode.ABORTED, error_pb2.ERROR_REASON_SUPERSEDED, message)


class Retry:
    """Allows further tries until `patience` seconds have passed without progress."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self.progressed()

    def progressed(self) -> None:
        self._deadline: float | None = None
        self._pause = 0.02

    def wait_or_raise(self, error: Error) -> None:
        now = time.monotonic()
        if self._deadline is None:
            self._deadline = now + self._patience
        if not error.transient or now >= self._deadline:
            raise error
        time.sleep(self._pause * random.uniform(0.5, 1))
        self._pause = min(self._pause * 2, 1)

    def call(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Error as error:
                self.wait_or_raise(error)

    def stream(self, attempt: Callable[[], Iterator[T]]) -> Iterator[T]:
        """Chains attempts until one ends without an error. Each item is progress."""
        while True:
            try:
                for item in attempt():
                    self.progressed()
                    yield item
                return
            except Error as error:
                self.wait_or_raise(error)

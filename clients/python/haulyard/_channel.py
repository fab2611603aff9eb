"""A channel whose calls carry the token, and fail with `Error`."""

import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import grpc

from ._errors import Error, translated
from .common.v1.error_pb2 import ERROR_REASON_SERVER_UNREACHABLE

File = str | os.PathLike[str]

_ADDRESS = re.compile(r"(?:(https?)://)?(\[[^\]/]+\]|[^:/@\s]+)(?::(\d{1,5}))?/?")
_OPTIONS = [
    ("grpc.max_receive_message_length", 16 << 20),
    # By default a server that has come back may go unnoticed for two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def open_channel(
    address: str,
    token: str | None,
    ca_file: File | None,
    cert_file: File | None,
    key_file: File | None,
) -> grpc.Channel:
    if token and not re.fullmatch("[!-~]+", token):
        raise ValueError("a token is ASCII without spaces or line breaks")
    if bool(cert_file) != bool(key_file):
        raise ValueError("give both cert_file and key_file, or neither")
    if address.startswith("https://"):
        files = (ca_file, key_file, cert_file)
        pems = [Path(file).read_bytes() if file else None for file in files]
        credentials = grpc.ssl_channel_credentials(*pems)
        channel = grpc.secure_channel(_target(address), credentials, _OPTIONS)
    elif ca_file or cert_file:
        raise ValueError("certificates need TLS; start the address with https://")
    elif address.startswith("unix:"):
        # The default is the socket's path, which is no valid authority.
        authority = ("grpc.default_authority", "localhost")
        channel = grpc.insecure_channel(address, [*_OPTIONS, authority])
    else:
        channel = grpc.insecure_channel(_target(address), _OPTIONS)
    return grpc.intercept_channel(channel, _Interceptor(channel, token))


def _target(address: str) -> str:
    if match := _ADDRESS.fullmatch(address):
        scheme, host, port = match.groups()
        port = port or {"http": "80", "https": "443"}.get(scheme)
        if port and int(port) < 65536:
            return f"dns:///{host}:{port}"
    raise ValueError("the address must be HOST:PORT, https://HOST:PORT or unix:PATH")


class _Call:
    """A call of any kind, whose result or next reply may raise `Error`."""

    def __init__(self, call: Any, failed: Callable[[grpc.RpcError], Error]) -> None:
        self._call, self._failed = call, failed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)

    def __iter__(self) -> "_Call":
        return self

    def __next__(self) -> Any:
        try:
            return next(self._call)
        except grpc.RpcError as failure:
            raise self._failed(failure) from None

    def result(self, timeout: float | None = None) -> Any:
        try:
            return self._call.result(timeout)
        except grpc.RpcError as failure:
            raise self._failed(failure) from None


class _Interceptor(
    grpc.UnaryUnaryClientInterceptor,
    grpc.UnaryStreamClientInterceptor,
    grpc.StreamUnaryClientInterceptor,
    grpc.StreamStreamClientInterceptor,
):
    def __init__(self, channel: grpc.Channel, token: str | None) -> None:
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self._probe: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        self._lost = False

    def _failed(self, failure: grpc.RpcError) -> Error:
        error = translated(failure)
        self._lost |= error.reason == ERROR_REASON_SERVER_UNREACHABLE
        return error

    def _intercept(
        self, continuation: Callable[..., Any], details: Any, request: Any
    ) -> Any:
        # Many releases of grpcio reconnect only while some call is waiting for that.
        if self._lost:
            self._lost = False
            with contextlib.suppress(grpc.RpcError):
                self._probe(b"", wait_for_ready=True, timeout=0.5)
        # What this leaves out, grpc takes from the original details.
        changed = SimpleNamespace(metadata=[*(details.metadata or ()), *self._metadata])
        return _Call(continuation(changed, request), self._failed)

    intercept_unary_unary: Any = _intercept
    intercept_unary_stream: Any = _intercept
    intercept_stream_unary: Any = _intercept
    intercept_stream_stream: Any = _intercept

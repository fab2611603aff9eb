"""Uploads a sweep's keys, and reads each result once and whole."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import grpc

from ._errors import Error, Retry, cut_short
from ._objects import as_bytes
from ._sending import Sending
from .common.v1 import error_pb2, job_pb2
from .kvsweep.v1 import kvsweep_pb2 as pb
from .kvsweep.v1.kvsweep_pb2_grpc import KvSweepServiceStub
from .kvsweep.v1.result_pb2 import Element, KeyResult

Piece = TypeVar("Piece", KeyResult, Element)

_BATCH_BYTES = 512 << 10


def start(
    stub: KvSweepServiceStub, create: pb.CreateJobRequest, keys: Iterable[str | bytes]
) -> pb.Job:
    call: Sending[pb.UploadKeysRequest, pb.UploadKeysResponse]
    call = Sending(stub.UploadKeys, pb.UploadKeysRequest(create=create))
    try:
        batch, size = [], 0
        for key in map(as_bytes, keys):
            batch.append(key)
            size += len(key) + 4
            if size >= _BATCH_BYTES:
                call.send(pb.UploadKeysRequest(keys_raw=batch))
                batch, size = [], 0
        return call.finish(pb.UploadKeysRequest(keys_raw=batch, finish=True)).job
    finally:
        call.end()


def results(stub: KvSweepServiceStub, job_id: str, retry: Retry) -> Iterator[KeyResult]:
    request = pb.ReadResultsRequest(id=job_id)
    info = job_pb2.JobInfo()

    def attempt() -> Iterator[list[KeyResult]]:
        # What follows the last position would be sent again, so it waits for the next.
        held: list[KeyResult] = []
        call = stub.ReadResults(request)
        try:
            for reply in call:
                held += reply.results
                if reply.position:
                    request.position = reply.position
                    yield held
                    held = []
                if reply.HasField("job"):
                    info.CopyFrom(reply.job.info)
                    if info.state != job_pb2.JOB_STATE_RUNNING:
                        return
                    yield []
        finally:
            call.cancel()
        raise cut_short()

    for batch in retry.stream(attempt):
        for pieces in _runs(batch):
            yield pieces[0] if len(pieces) == 1 else _joined(pieces)
    if info.state not in (job_pb2.JOB_STATE_SUCCEEDED, job_pb2.JOB_STATE_INCOMPLETE):
        raise Error(
            grpc.StatusCode.ABORTED,
            info.reason or error_pb2.ERROR_REASON_JOB_STATE,
            info.message or f"job {job_id} stopped before its end; retry it",
        )


def _runs(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Groups the pieces that make up one whole."""
    run = []
    for piece in pieces:
        run.append(piece)
        if not piece.continues:
            yield run
            run = []


def _joined(pieces: list[KeyResult]) -> KeyResult:
    elements = []
    for run in _runs(element for piece in pieces for element in piece.elements):
        if len(run) > 1:
            _join_into_last(run, "field")
            _join_into_last(run, "value")
        elements.append(run[-1])
    _join_into_last(pieces, "value")
    whole = KeyResult()
    whole.CopyFrom(pieces[-1])
    whole.ClearField("elements")
    whole.elements.extend(elements)
    return whole


def _join_into_last(pieces: list[Piece], text: str) -> None:
    """Joins the pair of fields `text` and `text`_raw."""
    raw = f"{text}_raw"
    data = b"".join(getattr(p, text).encode() + getattr(p, raw) for p in pieces)
    try:
        pair = data.decode(), b""
    except UnicodeDecodeError:
        pair = "", data
    setattr(pieces[-1], text, pair[0])
    setattr(pieces[-1], raw, pair[1])

"""One connection to all four services, and the conveniences on top of their stubs."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from . import _sweep
from ._channel import File, open_channel
from ._errors import Retry, cut_short
from ._locate import Location, Locator
from ._objects import Name, as_bytes
from ._reader import ObjectReader
from ._upload import Upload
from ._writer import ObjectWriter
from .chunkstore.v1 import chunkstore_pb2
from .chunkstore.v1.chunkstore_pb2_grpc import ChunkStoreServiceStub
from .common.v1.job_pb2 import JOB_STATE_RUNNING
from .fetch.v1 import fetch_pb2
from .fetch.v1.fetch_pb2_grpc import FetchServiceStub
from .iplocate.v1.iplocate_pb2_grpc import IpLocateServiceStub
from .kvsweep.v1 import kvsweep_pb2
from .kvsweep.v1.kvsweep_pb2_grpc import KvSweepServiceStub
from .kvsweep.v1.result_pb2 import KeyResult


class Client:
    """Connects at the first call, and may be shared by threads.

    `address` is HOST:PORT, https://HOST:PORT or unix:PATH. The files are PEM: an
    authority to trust instead of the usual ones, and a client certificate and its key.
    The methods here call again while the server is away, until `patience` seconds pass
    without progress. `fetch`, `chunkstore`, `kvsweep` and `iplocate` are the generated
    stubs, which call once. Both raise `haulyard.Error`.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        ca_file: File | None = None,
        cert_file: File | None = None,
        key_file: File | None = None,
        patience: float = 60,
    ) -> None:
        self._channel = open_channel(address, token, ca_file, cert_file, key_file)
        self._patience = patience
        self.fetch = FetchServiceStub(self._channel)
        self.chunkstore = ChunkStoreServiceStub(self._channel)
        self.kvsweep = KvSweepServiceStub(self._channel)
        self.iplocate = IpLocateServiceStub(self._channel)
        self._locator = Locator(self._channel, patience)

    def close(self) -> None:
        """Ends every call. Uploads under way commit nothing."""
        self._channel.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def create(
        self,
        key: str | bytes,
        *,
        table: str = "",
        family: str = "",
        options: chunkstore_pb2.WriteOptions | None = None,
    ) -> ObjectWriter:
        """Starts an object, which replaces any under its key when it is committed."""
        name = Name(key_raw=as_bytes(key), table=table, family=family)
        return ObjectWriter(Upload(self.chunkstore, name, options, self._patience))

    def open(
        self, key: str | bytes, *, table: str = "", family: str = "", offset: int = 0
    ) -> ObjectReader:
        """Opens an object for reading, positioned at `offset`."""
        name = Name(key_raw=as_bytes(key), table=table, family=family)
        return ObjectReader(self.chunkstore, name, offset, self._patience)

    def objects(
        self, prefix: str | bytes = "", *, table: str = "", family: str = ""
    ) -> Iterator[chunkstore_pb2.Object]:
        """The objects whose keys start with `prefix`, in order of key."""
        request = chunkstore_pb2.ListRequest(
            prefix_raw=as_bytes(prefix), table=table, family=family
        )
        for page in self._pages(self.chunkstore.List, request):
            yield from page.objects

    def fetch_jobs(self) -> Iterator[fetch_pb2.Job]:
        for page in self._pages(self.fetch.ListJobs, fetch_pb2.ListJobsRequest()):
            yield from page.jobs

    def fetched_files(
        self,
        job_id: str = "",
        *,
        name: str = "",
        outcome: "fetch_pb2.FileOutcome.ValueType | None" = None,
    ) -> Iterator[fetch_pb2.FileRecord]:
        """The journal of one job or of all, narrowed by a glob or an outcome."""
        request = fetch_pb2.ListFilesRequest(
            job_id=job_id,
            name=name,
            outcome=outcome or fetch_pb2.FILE_OUTCOME_UNSPECIFIED,
        )
        for page in self._pages(self.fetch.ListFiles, request):
            yield from page.files

    def watch_fetch(self, job_id: str) -> Iterator[fetch_pb2.Job]:
        """The job as it runs. The last item's `info.state` says how it ended."""
        return self._watch(self.fetch.WatchJob, fetch_pb2.WatchJobRequest(id=job_id))

    def sweep_jobs(self) -> Iterator[kvsweep_pb2.Job]:
        for page in self._pages(self.kvsweep.ListJobs, kvsweep_pb2.ListJobsRequest()):
            yield from page.jobs

    def watch_sweep(self, job_id: str) -> Iterator[kvsweep_pb2.Job]:
        """The job as it runs. The last item's `info.state` says how it ended."""
        request = kvsweep_pb2.WatchJobRequest(id=job_id)
        return self._watch(self.kvsweep.WatchJob, request)

    def start_sweep(
        self,
        url: str,
        keys: Iterable[str | bytes],
        *,
        password: str = "",
        options: kvsweep_pb2.Options | None = None,
        job_id: str = "",
    ) -> kvsweep_pb2.Job:
        """Starts a job on any number of keys. If `keys` raises, no job is made."""
        _refuse_lone_string(keys)
        create = kvsweep_pb2.CreateJobRequest(
            url=url, password=password, options=options, id=job_id
        )
        return _sweep.start(self.kvsweep, create, keys)

    def sweep_results(self, job_id: str) -> Iterator[KeyResult]:
        """One whole result for each key. Raises if the job fails or is cancelled."""
        return _sweep.results(self.kvsweep, job_id, Retry(self._patience))

    def locate(self, addresses: Iterable[str]) -> list[Location]:
        """One answer for each address, in order."""
        _refuse_lone_string(addresses)
        return self._locator.locate(addresses)

    def _pages(self, method: Callable[[Any], Any], request: Any) -> Iterator[Any]:
        while True:
            page = Retry(self._patience).call(lambda: method(request))
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    def _watch(self, method: Callable[[Any], Any], request: Any) -> Iterator[Any]:
        def attempt() -> Iterator[Any]:
            call = method(request)
            try:
                for reply in call:
                    yield reply.job
                    if reply.job.info.state != JOB_STATE_RUNNING:
                        return
            finally:
                call.cancel()
            raise cut_short()

        return Retry(self._patience).stream(attempt)


def _refuse_lone_string(items: object) -> None:
    if isinstance(items, str | bytes):
        raise TypeError("expected several strings, as in a list, not a single one")

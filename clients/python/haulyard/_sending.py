"""A call that takes a stream of requests, fed from the caller's own thread."""

import queue
import threading
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from ._errors import cut_short

Request = TypeVar("Request")
Reply = TypeVar("Reply")


class Sending(Generic[Request, Reply]):
    """grpc pulls the requests from a thread of its own, which runs no code but this."""

    def __init__(self, method: Any, first: Request) -> None:
        self._waiting = waiting = queue.SimpleQueue[Request | None]()
        self._room = room = threading.Semaphore(2)

        def requests() -> Iterator[Request]:
            yield first
            while (request := waiting.get()) is not None:
                room.release()
                yield request

        self._reply = method.future(requests())
        self._reply.add_done_callback(lambda _: room.release())

    def send(self, request: Request) -> None:
        if not self._reply.done():
            self._room.acquire()
        if self._reply.done():
            self._reply.result()
            raise cut_short()
        self._waiting.put(request)

    def finish(self, last: Request) -> Reply:
        self.send(last)
        self.end()
        reply: Reply = self._reply.result()
        return reply

    def end(self) -> None:
        """Takes no lock, so a finalizer may call it."""
        self._waiting.put(None)

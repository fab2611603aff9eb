"""A loopback proxy that misbehaves: flaky.py PORT SERVER_PORT [MENDED]

It cuts each connection after 12 MiB. Given MENDED, it also changes "<intact>" to "<broken>" whenever
no file has that path.
"""

import asyncio
import contextlib
import os
import sys

ALLOWANCE = 12 << 20


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    left = ALLOWANCE
    with contextlib.suppress(ConnectionError):
        while left and (data := await source.read(left)):
            left -= len(data)
            if sys.argv[3:] and not os.path.exists(sys.argv[3]):
                data = data.replace(b"<intact>", b"<broken>")
            sink.write(data)
            await sink.drain()
    sink.transport.abort()


async def relay(requests: asyncio.StreamReader, caller: asyncio.StreamWriter) -> None:
    with contextlib.closing(caller), contextlib.suppress(ConnectionError):
        replies, server = await asyncio.open_connection("127.0.0.1", int(sys.argv[2]))
        await asyncio.gather(carry(requests, server), carry(replies, caller))


async def main() -> None:
    listener = await asyncio.start_server(relay, "127.0.0.1", int(sys.argv[1]))
    print("listening", flush=True)
    await listener.serve_forever()


asyncio.run(main())

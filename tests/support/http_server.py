"""An HTTP/1.1 server on loopback whose behaviour each test supplies."""

import asyncio
import contextlib
import heapq
import threading
import time
from dataclasses import dataclass, field


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes
    at: float
    nth_on_connection: int


@dataclass
class Server:
    host: str = "127.0.0.1"
    port: int = 0
    requests: list = field(default_factory=list)
    connections: int = 0
    stop: object = None
    scheme: str = "http"

    @property
    def url(self):
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def reply(body=b'{"ok": true}', status=200, headers=""):
    return f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n{headers}\r\n".encode() + body


async def fine(request, writer):
    return reply()


def after(seconds):
    async def handler(request, writer):
        await asyncio.sleep(seconds)
        return reply()

    return handler


def slots(count, service_s):
    """Each request gets the next free slot, on a timetable that a late timer does not shift."""
    free_at = [0.0] * count

    async def handler(request, writer):
        done = max(time.monotonic(), free_at[0]) + service_s
        heapq.heapreplace(free_at, done)
        await asyncio.sleep(done - time.monotonic())
        return reply()

    return handler


@contextlib.contextmanager
def listening(on_connection, server, ssl=None):
    """Runs an asyncio server in a thread. `server.stop()` drops everything, like a crash."""
    loop, started, writers = asyncio.new_event_loop(), threading.Event(), set()
    stopping = asyncio.Event()

    async def accept(reader, writer):
        server.connections += 1
        writers.add(writer)
        with contextlib.suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await on_connection(reader, writer)
        writer.close()

    async def main():
        listener = await asyncio.start_server(
            accept, server.host, server.port, ssl=ssl, backlog=4096
        )
        server.port = listener.sockets[0].getsockname()[1]
        started.set()
        await stopping.wait()
        listener.close()
        for writer in writers:
            writer.transport.abort()

    def run():
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(main())

    def stop():
        if thread.is_alive():
            loop.call_soon_threadsafe(stopping.set)
            thread.join()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    assert started.wait(10)
    server.stop = stop
    try:
        yield server
    finally:
        stop()


def serve(handler=fine, host="127.0.0.1", port=0, ssl=None):
    """`handler(request, writer)` returns its reply's bytes, or None to close the connection."""
    server = Server(host, port, scheme="https" if ssl else "http")

    async def on_connection(reader, writer):
        nth = 0
        while True:
            line, *fields = (await reader.readuntil(b"\r\n\r\n")).decode().split("\r\n")[:-2]
            headers = dict(field.split(": ", 1) for field in fields)
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            nth += 1
            request = Seen(*line.split()[:2], headers, body, time.monotonic(), nth)
            server.requests.append(request)
            if (answer := await handler(request, writer)) is None:
                return
            writer.write(answer)
            await writer.drain()

    return listening(on_connection, server, ssl)

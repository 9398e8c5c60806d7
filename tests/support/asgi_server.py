"""Hypercorn, which speaks HTTP/1.1 and HTTP/2 on one port, around an ASGI application."""

import asyncio
import contextlib
import socket
import threading

from hypercorn.asyncio import serve as run
from hypercorn.config import Config


@contextlib.contextmanager
def serve(app, **settings):
    """Yields the port."""
    listener, stopping = socket.create_server(("127.0.0.1", 0)), threading.Event()
    port = listener.getsockname()[1]
    config = Config.from_mapping(bind=[f"fd://{listener.detach()}"], errorlog=None, **settings)
    served = run(app, config, shutdown_trigger=lambda: asyncio.to_thread(stopping.wait))
    thread = threading.Thread(target=asyncio.run, args=[served], daemon=True)
    thread.start()
    try:
        yield port
    finally:
        stopping.set()
        thread.join()

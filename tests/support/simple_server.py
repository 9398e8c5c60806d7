"""The simplest servers: a few threads, each of which waits on one connection until it closes."""

import contextlib
import socket
import threading
import time

from support.http_server import Server, reply


@contextlib.contextmanager
def serve(service_s, threads=1, keep_alive=True, backlog=128, ssl=None):
    listener = socket.create_server(("127.0.0.1", 0), backlog=backlog)
    server = Server(port=listener.getsockname()[1], scheme="https" if ssl else "http")

    def converse(connection):
        with connection, connection.makefile("rb") as lines:
            for line in lines:
                if line == b"\r\n":
                    time.sleep(service_s)
                    connection.sendall(reply(headers="Connection: close\r\n" * (not keep_alive)))
                    if not keep_alive:
                        return

    def work():
        with contextlib.suppress(OSError):
            while True:
                connection, _ = listener.accept()
                server.connections += 1
                with contextlib.suppress(OSError):
                    converse(ssl.wrap_socket(connection, server_side=True) if ssl else connection)

    for _ in range(threads):
        threading.Thread(target=work, daemon=True).start()
    with listener:
        try:
            yield server
        finally:
            listener.shutdown(socket.SHUT_RDWR)

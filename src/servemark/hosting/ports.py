"""Finds addresses for servers to listen on."""

import contextlib
import os
import socket

from servemark.core.errors import InputError


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [held.getsockname()[1] for held in sockets]


def claim(host: str, port: int) -> tuple[str, int]:
    """The numeric address to listen on, once it has proved free. Port 0 picks one."""
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, _, _, _, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        with socket.create_server(address[:2], family=family) as held:
            return str(address[0]), held.getsockname()[1]
    except (OSError, UnicodeError) as error:
        cause = os.strerror(error.errno) if type(error) is OSError and error.errno else error
        raise InputError(
            f"cannot listen on {host} port {port}: {cause}. Choose another --port or --host."
        ) from None

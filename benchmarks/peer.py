"""A do-nothing nginx that answers both REST and gRPC, on a core of its own."""

import contextlib
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from servemark.hosting import cores, ports, supervisor

JSON_REQUEST, JSON_REPLY = b'{"features": [12.5, -40.25]}', b'{"cluster_index": 7}'
PROTO_REQUEST, PROTO_REPLY = (
    b"\x0a\x10" + bytes(6) + b"\x29\x40" + bytes(6) + b"\x44\xc0",
    b"\x08\x07",
)

_CONFIG = b"""
daemon off; master_process off; pid nginx.pid; error_log stderr warn;
events { worker_connections 4096; }
http {
    log_format times $msec; access_log %s; keepalive_requests 2000000000;
    client_body_temp_path tmp; proxy_temp_path tmp; fastcgi_temp_path tmp;
    uwsgi_temp_path tmp; scgi_temp_path tmp;
    server { listen 127.0.0.1:%d; default_type application/json; return 200 '%s'; }
    server {
        listen 127.0.0.1:%d http2; default_type application/grpc;
        location / { add_trailer grpc-status 0; return 200 '%s'; }
    }
}
"""


def framed(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4) + message


@dataclass(frozen=True)
class Peer:
    rest_port: int
    grpc_port: int

    @property
    def rest_url(self) -> str:
        return f"http://127.0.0.1:{self.rest_port}/"


@contextlib.contextmanager
def nginx(folder: Path, log: Path | None = None) -> Iterator[Peer]:
    """The `log` gets the time of each request, in seconds."""
    peer = Peer(*ports.free_ports(2))
    logging = b'"%s" times buffer=64k flush=100ms' % bytes(log) if log else b"off"
    config = _CONFIG % (logging, peer.rest_port, JSON_REPLY, peer.grpc_port, framed(PROTO_REPLY))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "nginx.conf").write_bytes(config)
    command = ("nginx", "-p", str(folder), "-c", "nginx.conf")
    with supervisor.supervise(command, folder, folder / "log", cores.place(1).server) as process:
        while True:
            if process.ended():
                raise SystemExit(f"nginx {process.ended()}:\n{process.log_tail()}")
            with (
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", peer.grpc_port)),
            ):
                break
            time.sleep(0.05)
        yield peer

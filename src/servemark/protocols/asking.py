"""One question to a running server, outside any measurement."""

import contextlib
import http.client
import json
import ssl
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from servemark.core import limits
from servemark.core.errors import ServemarkError
from servemark.core.wire import Endpoint, Tls

TIMEOUT_S = 10.0
REPLY_BYTES = 16 * limits.MIB


class NoAnswerError(ServemarkError):
    """Says why. It never quotes the server, whose words may hold the user's secrets."""


@contextlib.contextmanager
def about_signature(server: Endpoint, model_name: str) -> Iterator[None]:
    """Turns whatever goes wrong, in asking or in reading the reply, into one message."""
    try:
        yield
        return
    except NoAnswerError as error:
        cause = str(error)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, DecodeError):
        cause = "its reply describes no model that servemark can read"
    raise ServemarkError(
        f"cannot read the signature of {model_name!r} from {server.url}: {cause}. "
        "Check the URL and --model-name, or give the model's file with --model."
    )


def get_json(server: Endpoint, path: str) -> Any:
    """The server's own path is kept as a prefix."""
    prefix, mark, query = server.path.partition("?")
    connection = http.client.HTTPConnection(server.host, server.port, TIMEOUT_S)
    try:
        with contextlib.closing(connection):
            connection.connect()
            if tls := server.tls:
                name = tls.server_name or server.host
                connection.sock = _context(tls).wrap_socket(connection.sock, server_hostname=name)
            target = prefix.rstrip("/") + path + mark + query
            connection.request("GET", target, headers={k: v.encode() for k, v in server.headers})
            reply = connection.getresponse()
            if reply.status != 200:
                raise NoAnswerError(f"it answered HTTP {reply.status}")
            return json.loads(reply.read(REPLY_BYTES))
    except OSError as error:
        raise NoAnswerError(error.strerror or str(error)) from None
    except http.client.HTTPException:
        raise NoAnswerError("it does not speak HTTP/1.1") from None


def _context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=tls.ca_file)
    if not tls.verify:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if tls.cert_file:
        context.load_cert_chain(tls.cert_file, tls.key_file)
    return context


def call(server: Endpoint, method: str, request: bytes) -> bytes:
    import grpc

    # The load goes straight to the server, so this must not go through a proxy either.
    options: list[tuple[str, Any]] = [("grpc.enable_http_proxy", 0)]
    if tls := server.tls:
        if not tls.verify:
            raise NoAnswerError("over gRPC this needs a verified certificate, so give its CA file")
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        roots = tls.ca_file or ssl.get_default_verify_paths().cafile
        files = (roots, tls.key_file or tls.cert_file, tls.cert_file)
        keys = grpc.ssl_channel_credentials(*(Path(f).read_bytes() if f else None for f in files))
        channel = grpc.secure_channel(server.address, keys, options)
    else:
        channel = grpc.insecure_channel(server.address, options)
    metadata = tuple(
        (name.lower(), b64decode(value + "==") if name.lower().endswith("-bin") else value)
        for name, value in server.headers
    )
    path = server.path.partition("?")[0].rstrip("/") + method
    try:
        with channel:
            ask: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(path)
            return ask(request, TIMEOUT_S, metadata)
    except grpc.RpcError as error:
        raise NoAnswerError(f"the call ended with gRPC {error.code().name}") from None

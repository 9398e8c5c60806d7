"""Asks a running server about its models."""

import contextlib
from functools import partial

from google.protobuf.message import DecodeError

from servemark.catalog.protocols import oip
from servemark.catalog.protocols.dialect import Protocol
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Accent, Signature
from servemark.core.wire import Endpoint
from servemark.engine.single import fetch

TIMEOUT_S = 10.0
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, DecodeError)


def ask(server: Endpoint, path: str, message: bytes = b"") -> bytes:
    return fetch(server.at(path), message, TIMEOUT_S)


def signature(server: Endpoint, protocol: Protocol, model_name: str) -> Signature:
    assert protocol.read_signature
    try:
        return protocol.read_signature(partial(ask, server), model_name)
    except InputError:
        raise
    except ServemarkError as error:
        cause = str(error)
    except _MALFORMED:
        cause = "its reply describes no model that servemark can read"
    raise ServemarkError(
        f"cannot read the signature of {model_name!r} from {server.url}: {cause}. "
        "Check the URL and --model-name, or give the model's file with --model."
    )


def accent(server: Endpoint, protocol: Protocol, model_name: str) -> Accent:
    """What a running server will say of how to ask it. Many say nothing, and need not."""
    found = Accent()
    with contextlib.suppress(ServemarkError, *_MALFORMED):
        if protocol.read_signature:
            found = Accent(inputs=signature(server, protocol, model_name).inputs)
            if protocol.has_null:
                found = Accent(oip.takes_null(partial(ask, server)), found.inputs)
    return found

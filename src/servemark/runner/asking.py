"""Asks a running server about its models."""

from functools import partial

from google.protobuf.message import DecodeError

from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Signature
from servemark.core.wire import Endpoint
from servemark.generator.single import fetch
from servemark.protocols.dialect import Protocol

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

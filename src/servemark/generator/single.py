"""One request, outside any measurement."""

from dataclasses import replace

from servemark.core.errors import ServemarkError
from servemark.core.measurement import Failure
from servemark.core.records import Load
from servemark.core.wire import Endpoint, Request
from servemark.generator.engine import measure
from servemark.generator.job import Job, UnreachableError


def call(endpoint: Endpoint, request: Request, timeout_s: float) -> bytes | Failure:
    """One request on its own connection."""
    replies: list[bytes] = []
    job = Job([endpoint], [request], Load(1, requests=1, timeout_s=timeout_s))
    [seen] = measure(job, lambda _, body: replies.append(body))
    return replies[0] if replies else seen.failures[0]


def fetch(endpoint: Endpoint, message: bytes, timeout_s: float) -> bytes:
    """Raises ServemarkError with the bare cause, for the caller to put into a sentence."""
    method = "GET" if endpoint.transport == "http" else "POST"
    try:
        reply = call(replace(endpoint, method=method), Request(message), timeout_s)
    except UnreachableError as error:
        raise ServemarkError(error.cause) from None
    if isinstance(reply, Failure):
        raise ServemarkError(reply.cause.rstrip("."))
    return reply

"""One request, outside any measurement."""

from servemark.core.errors import ServemarkError
from servemark.core.wire import Endpoint, Request
from servemark.engine.job import Job, UnreachableError
from servemark.engine.run import send
from servemark.records.load import Load
from servemark.records.measurement import Failure


def call(endpoint: Endpoint, request: Request, timeout_s: float) -> bytes | Failure:
    """One request on its own connection."""
    replies: list[bytes] = []
    job = Job([endpoint], [request], Load(1, requests=1, timeout_s=timeout_s))
    [seen] = send(job, lambda _, body: replies.append(body))
    return replies[0] if replies else seen.failures[0]


def fetch(endpoint: Endpoint, message: bytes, timeout_s: float) -> bytes:
    """Raises ServemarkError with the bare cause, for the caller to put into a sentence."""
    try:
        reply = call(endpoint, Request(message, method="GET"), timeout_s)
    except UnreachableError as error:
        raise ServemarkError(error.cause) from None
    if isinstance(reply, Failure):
        raise ServemarkError(reply.cause.rstrip("."))
    return reply

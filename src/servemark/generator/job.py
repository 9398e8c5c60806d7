"""What a generator is asked to do, and the limits on that."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from servemark.core import limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.records import Load
from servemark.core.wire import Endpoint, Request
from servemark.generator.redaction import secrets_of


class UnreachableError(ServemarkError):
    """The load never began, because a connection could not be made."""

    def __init__(self, url: str, kind: str, cause: str) -> None:
        super().__init__(url, kind, cause)
        self.url, self.kind, self.cause = url, kind, cause

    def __str__(self) -> str:
        advice = {
            "connect": "Check that the server is running, and the host, port and scheme.",
            "tls": "Check the scheme and the certificates; a private CA needs --cacert.",
        }.get(self.kind, "Check the scheme: http, https, grpc or grpcs.")
        return f"cannot connect to {self.url}: {self.cause}. {advice}"


@dataclass(frozen=True)
class Job:
    endpoints: Sequence[Endpoint]
    requests: Sequence[Request]
    load: Load
    order: Sequence[int] | None = None
    """Indexes into `requests`, cycled. By default each in turn."""
    drain: bool = True
    skip: int = 0
    max_samples: int = 10_000
    connect_timeout_s: float = 10.0
    max_reply_bytes: int = limits.MESSAGE_BYTES
    kept_reply_bytes: int = 64 * limits.MIB
    """How much of each reply a judge gets to see."""

    @cached_property
    def secrets(self) -> list[str]:
        return secrets_of(self.endpoints, self.requests)


def check(load: Load) -> None:
    if (load.concurrency is None) == (load.rate is None):
        raise InputError("give a concurrency (closed loop) or a rate (open loop), but not both.")
    bounds = (
        ("concurrency", load.concurrency, 1, limits.CONCURRENCY),
        ("rate", load.rate, 0.001, limits.RATE),
        ("duration (in seconds)", load.duration_s, 0.001, limits.SECONDS),
        ("requests", load.requests, 1, limits.REQUESTS),
        ("warmup (in seconds)", load.warmup_s, 0, limits.SECONDS),
        ("timeout (in seconds)", load.timeout_s, 0.001, limits.SECONDS),
        ("connections", load.connections, 1, limits.CONCURRENCY),
        ("max-in-flight", load.max_in_flight, 1, limits.CONCURRENCY),
        ("threads", load.threads, 1, limits.THREADS),
        ("seed", load.seed, 0, 2**32),
    )
    for name, value, least, most in bounds:
        if value is not None:
            limits.within(name, value, least, most)

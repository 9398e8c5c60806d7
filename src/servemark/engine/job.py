"""What a generator is asked to do, and the limits on that."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from servemark.core import limits
from servemark.core.delivery import Delivery
from servemark.core.errors import InputError, ServemarkError
from servemark.core.wire import Endpoint, Request, openers
from servemark.engine.redaction import secrets_of
from servemark.records.load import Load


class UnreachableError(ServemarkError):
    """The load never began, because a connection could not be made."""

    def __init__(self, url: str, kind: str, cause: str) -> None:
        super().__init__(url, kind, cause)
        self.url, self.kind, self.cause = url, kind, cause

    def __str__(self) -> str:
        advice = {
            "connect": "Check that the server is running, and the host, port and scheme.",
            "tls": "Check the scheme and the certificates. A private CA or a self-signed "
            "certificate needs --cacert, and must name this host and be in date.",
        }.get(self.kind, "Check the scheme (http, https, grpc or grpcs), and --http2.")
        return f"cannot connect to {self.url}: {self.cause}. {advice}"


@dataclass(frozen=True)
class Job:
    endpoints: Sequence[Endpoint]
    requests: Sequence[Request]
    load: Load
    order: Sequence[int] | None = None
    """Indexes into `requests`, cycled. By default each in turn."""
    kept_reply_bytes: int = 64 * limits.MIB
    """How much of each reply a judge gets to see."""
    delivery: Delivery = Delivery()  # noqa: RUF009 - frozen, so sharing it is safe
    salt: int = field(default_factory=lambda: random.SystemRandom().getrandbits(64))
    """Seeds the blanks. It is drawn here, so that Dask's workers have the same."""

    @cached_property
    def sequence(self) -> Sequence[int]:
        return self.order or openers(self.requests)

    @cached_property
    def urls(self) -> list[str]:
        """Each endpoint's, down to the route if all the requests share one."""
        paths = {request.path for request in self.requests}
        shared = paths.pop() if len(paths) == 1 else ""
        return [endpoint.at(shared).url for endpoint in self.endpoints]

    @cached_property
    def secrets(self) -> list[str]:
        return secrets_of(self.endpoints, self.requests)


def check(load: Load) -> None:
    if load.stages and (load.rate or load.duration_s):
        raise InputError("stages set the rate and the duration. Leave those out.")
    if load.replay and (load.rate or load.stages or load.duration_s or load.requests):
        raise InputError("a trace sets the rate and the length. Leave those out.")
    if (load.concurrency is None) == (load.rate is None and not (load.stages or load.replay)):
        raise InputError("give a concurrency (closed loop) or a rate (open loop), but not both.")
    if load.stages and not any(stage.start_rps or stage.end_rps for stage in load.stages):
        raise InputError("every stage has a rate of 0, so nothing would be sent.")
    if load.replay and load.warmup_s >= load.replay.seconds:
        raise InputError("the warm-up would take the whole trace. Make it shorter.")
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
        ("the load's length (in seconds)", load.window_s, 0.001, limits.SECONDS),
        *(("a stage's first rate", s.start_rps, 0, limits.RATE) for s in load.stages),
        *(("a stage's last rate", s.end_rps, 0, limits.RATE) for s in load.stages),
        *(("a stage (in seconds)", s.seconds, 0.001, limits.SECONDS) for s in load.stages),
    )
    for name, value, least, most in bounds:
        if value is not None:
            limits.within(name, value, least, most)

"""Checks a load and divides it into the engine's lanes."""

import math
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.records import Load
from servemark.core.wire import TOKEN, Endpoint, Headers, Request, Transport
from servemark.generator.redaction import secrets_of

GRPC_CONNECTIONS = 4
"""With a single connection, client and server take turns instead of working at the same time."""
OPEN_LOOP_HTTP_CONNECTIONS = 16
REPLY_BUDGET_BYTES = 32 * limits.MIB

_FOREVER_S = 1e9
"""Thirty years, which still fits the engine's clock."""
_SET_BY_ENGINE = {
    "http": {"content-length", "transfer-encoding"},
    "grpc": {"content-type", "te", "connection", "transfer-encoding", "keep-alive", "upgrade"},
}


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


def split(total: int, parts: int) -> list[int]:
    return [(total + parts - 1 - index) // parts for index in range(parts)]


def connection_counts(load: Load, transport: Transport, urls: int) -> tuple[int, int]:
    """How many connections are opened at the start, and how many more on demand."""
    slots = load.concurrency or load.max_in_flight
    if load.connections:
        return load.connections, 0
    if transport == "grpc":
        return min(slots, GRPC_CONNECTIONS * max(urls, load.threads)), 0
    opened = slots if load.concurrency else min(slots, OPEN_LOOP_HTTP_CONNECTIONS * urls)
    return opened, slots - opened


def _counts(load: Load, parts: int) -> Sequence[int | None]:
    """At a constant rate, the odd requests go to the lanes that are due first after the warm-up."""
    if not load.requests:
        return [None] * parts
    shares = split(load.requests, parts)
    first = math.ceil(round(load.warmup_s * (load.rate or 0), 6))
    return [shares[(index - first) % parts] for index in range(parts)]


def lanes(job: Job) -> list[dict[str, Any]]:
    """Each URL gets an equal share, divided again among as many threads as can have work."""
    load, urls = job.load, len(job.endpoints)
    slots = load.concurrency or load.max_in_flight
    opened, spare = connection_counts(load, job.endpoints[0].transport, urls)
    if min(slots, opened) < urls:
        raise InputError(f"{urls} URLs need a concurrency and connections of at least {urls}.")
    # Where each thread can load every URL, no URL's figures are those of one thread or machine.
    room = min(slots, opened) // urls
    every_url = room >= load.threads
    count = urls * (load.threads if every_url else min(math.ceil(load.threads / urls), room))
    span_s = min(load.requests / load.rate, _FOREVER_S) if load.rate and load.requests else None
    budget = REPLY_BUDGET_BYTES + sum(len(request.body) for request in job.requests)
    shares = {
        "max_in_flight": split(slots, count),
        "connections": split(opened, count),
        "spare_connections": split(spare, count),
        "count": _counts(load, count),
        "skip": split(job.skip, count),
        "max_samples": split(job.max_samples, count),
        "reply_budget_bytes": split(budget, count),
    }
    return [
        {
            **{name: share[index] for name, share in shares.items()},
            "target": index % urls,
            "thread": index // urls if every_url else index % load.threads,
            "span_ns": None if span_s is None else _ns(span_s),
            "rate": load.rate / count if load.rate else None,
            "poisson": load.arrivals == "poisson",
            "phase_ns": _ns(index / load.rate) if load.rate and load.arrivals == "constant" else 0,
            "seed": load.seed << 20 | index,
            "first": index,
            "stride": count,
        }
        for index in range(count)
    ]


def engine_plan(job: Job, judged: bool) -> dict[str, Any]:
    check(job.load)
    transport, load = job.endpoints[0].transport, job.load
    if any(endpoint.transport != transport for endpoint in job.endpoints):
        raise InputError("the URLs mix HTTP and gRPC. Load each kind in a run of its own.")
    if sum(len(request.body) for request in job.requests) > limits.PAYLOAD_BYTES:
        raise InputError(
            f"the requests take more than the limit of {limits.PAYLOAD_BYTES // limits.MIB:,} MiB "
            "together. Use fewer inputs or smaller batches."
        )
    overridden = {name.lower() for endpoint in job.endpoints for name, _ in endpoint.headers}
    requests = [
        {
            "headers": checked_headers(
                tuple(h for h in request.headers if h[0].lower() not in overridden), transport
            ),
            "body": request.body,
            "group": request.group,
        }
        for request in job.requests
    ]
    return {
        "transport": transport,
        "targets": [_target(endpoint) for endpoint in job.endpoints],
        "requests": requests,
        "order": list(job.order or range(len(requests))),
        "lanes": lanes(job),
        "hold": False,
        "warmup_ns": _ns(load.warmup_s),
        "duration_ns": _ns(load.duration_s) if load.duration_s else None,
        "timeout_ns": _ns(load.timeout_s),
        "connect_timeout_ns": _ns(job.connect_timeout_s),
        "drain": job.drain,
        "max_reply_bytes": job.max_reply_bytes,
        "kept_reply_bytes": job.kept_reply_bytes if judged else 0,
    }


def _ns(seconds: float) -> int:
    return round(seconds * 1e9)


def checked_headers(headers: Headers, transport: Transport) -> list[tuple[str, str]]:
    for name, value in headers:
        if not TOKEN.fullmatch(name):
            raise InputError(f"{name!r} is not a valid header name. Write 'Name: value'.")
        if not value.replace("\t", " ").isprintable():
            raise InputError(f"the value of header {name} holds a line break or control character.")
        reserved = transport == "grpc" and name.lower().startswith("grpc-")
        if name.lower() in _SET_BY_ENGINE[transport] or reserved:
            raise InputError(f"header {name} belongs to the transport. Leave it out.")
    return [(name.lower(), value.strip()) for name, value in headers]


def _target(endpoint: Endpoint) -> dict[str, Any]:
    headers, tls = checked_headers(endpoint.headers, endpoint.transport), endpoint.tls
    if not TOKEN.fullmatch(endpoint.method):
        raise InputError(f"{endpoint.method!r} is not an HTTP method. Use GET, POST or PUT.")
    if tls and (tls.cert_file is None) != (tls.key_file is None):
        raise InputError("a client certificate needs both --cert and --key.")
    default_port = ":443" if tls else ":80"
    return {
        "addresses": _resolve(endpoint),
        "authority": dict(headers).get("host", endpoint.address.removesuffix(default_port)),
        "method": endpoint.method,
        "path": endpoint.path,
        "headers": [header for header in headers if header[0] != "host"],
        "tls": tls
        and {
            "server_name": tls.server_name or endpoint.host,
            "verify": tls.verify,
            "ca_file": tls.ca_file and str(tls.ca_file),
            "cert_file": tls.cert_file and str(tls.cert_file),
            "key_file": tls.key_file and str(tls.key_file),
        },
    }


def _resolve(endpoint: Endpoint) -> list[str]:
    try:
        found = socket.getaddrinfo(endpoint.host, endpoint.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise UnreachableError(endpoint.url, "connect", f"unknown host ({error})") from None
    # A dual-stack name often has a server behind its IPv4 address only.
    found.sort(key=lambda entry: entry[0] != socket.AF_INET)
    return [
        f"{host!s}:{port!s}" if family == socket.AF_INET else f"[{host!s}]:{port!s}"
        for family, _, _, _, (host, port, *_) in found
    ]

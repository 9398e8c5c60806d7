"""Turns a job into the engine's plan."""

import socket
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from servemark.core import limits
from servemark.core.delivery import Delivery
from servemark.core.errors import InputError
from servemark.core.wire import TOKEN, Endpoint, checked_headers
from servemark.engine import scripts
from servemark.engine.job import Job, UnreachableError, check
from servemark.engine.lanes import lanes
from servemark.records.load import Stage

NOT_IN_HTTP2 = {"connection", "keep-alive", "proxy-connection", "upgrade", "te", "host"}
"""RFC 9113, section 8.2.2. A server must refuse a request that has one."""


def nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)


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
    if job.endpoints[0].http2 and any(
        h[0].lower() == "host" for r in job.requests for h in r.headers
    ):
        raise InputError("over HTTP/2, all requests share one Host. Give it with --header.")
    overridden |= NOT_IN_HTTP2 if job.endpoints[0].multiplexed else set()
    paths = {path: n for n, path in enumerate(dict.fromkeys(r.path for r in job.requests))}
    for method in {request.method for request in job.requests}:
        if not TOKEN.fullmatch(method):
            raise InputError(f"{method!r} is not an HTTP method. Use GET, POST or PUT.")
    requests = [
        {
            "method": request.method,
            "path": paths[request.path],
            "headers": checked_headers(
                tuple(h for h in request.headers if h[0].lower() not in overridden), transport
            ),
            "body": request.body,
            "group": request.group,
            "script": request.script and scripts.of_script(request.script),
            "next": request.next,
            "judged": request.judged,
        }
        for request in job.requests
    ]
    warm_up = [Stage(s.start_rps, s.start_rps, load.warmup_s) for s in load.schedule[:1]]
    stage_ends = accumulate(stage.seconds for stage in load.stages)
    words_wanted = job.delivery.transcripts or any(it.next is not None for it in job.requests)
    return {
        "transport": "http2" if job.endpoints[0].http2 else transport,
        "targets": [_target(endpoint, paths) for endpoint in job.endpoints],
        "requests": requests,
        "order": list(job.sequence),
        "lanes": lanes(job),
        "hold": False,
        "stages": [] if load.replay else [vars(stage) for stage in (*warm_up, *load.schedule)],
        "poisson": load.arrivals == "poisson" and not load.replay,
        "times": job.delivery.times if load.replay else b"",
        "levels": [(nanoseconds(at_s), level) for at_s, level in load.levels],
        "stage_ends_ns": [*map(nanoseconds, stage_ends)] * (len(load.stages) <= limits.STAGES),
        "count": load.requests,
        "warmup_ns": nanoseconds(load.warmup_s),
        "duration_ns": _optional(load.window_s),
        "timeout_ns": nanoseconds(load.timeout_s),
        "connect_timeout_ns": nanoseconds(load.connect_timeout_s),
        # A warm pool goes only to a server that is known to have room.
        "grace_ns": [nanoseconds(s) for s in ((1, 1) if load.warm_connections else (0.01, 0.25))],
        "drain": load.drain,
        "max_reply_bytes": load.max_reply_bytes,
        "kept_reply_bytes": job.kept_reply_bytes if judged or words_wanted else 0,
        "judged": judged,
        "limits": [
            {"metric": it.metric, "percentile": it.percentile, "ns": round(it.limit_ms * 1e6)}
            for it in (load.objective.limits if load.objective else ())
        ],
        "salt": job.salt,
        **_of_delivery(job.delivery),
    }


def _optional(seconds: float | None) -> int | None:
    return None if seconds is None else nanoseconds(seconds)


def _of_delivery(delivery: Delivery) -> dict[str, Any]:
    stream, uploads, keepalive = delivery.stream, delivery.uploads, delivery.keepalive
    return {
        "stream": stream
        and {
            "dialect": stream.dialect,
            "silence_ns": nanoseconds(stream.silence_s),
            "max_event_bytes": stream.max_event_bytes,
            "cancel_at_event": stream.cancel_at_event,
            "cancel_after_ns": _optional(stream.cancel_after_s),
        },
        "uploads": {
            "count": uploads.count,
            "interval_ns": nanoseconds(uploads.interval_s),
            "duration_ns": _optional(uploads.duration_s),
            "renew": uploads.renew,
        },
        "keepalive": keepalive
        and {
            "silence_ns": nanoseconds(keepalive.silence_s),
            "timeout_ns": nanoseconds(keepalive.timeout_s),
        },
        "compress": delivery.compress,
        "words": delivery.words,
    }


def _target(endpoint: Endpoint, paths: Iterable[str]) -> dict[str, Any]:
    headers, tls = checked_headers(endpoint.headers, endpoint.transport), endpoint.tls
    left_out = NOT_IN_HTTP2 if endpoint.http2 else {"host"}
    default_port = ":443" if tls else ":80"
    return {
        "addresses": _resolve(endpoint),
        "authority": dict(headers).get("host", endpoint.address.removesuffix(default_port)),
        "paths": [endpoint.at(path).path for path in paths],
        "headers": [header for header in headers if header[0] not in left_out],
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

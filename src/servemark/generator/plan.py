"""Turns a job into the engine's plan."""

import socket
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.wire import TOKEN, Endpoint, Headers, Transport
from servemark.generator.job import Job, UnreachableError, check
from servemark.generator.lanes import lanes, nanoseconds

_SET_BY_ENGINE = {
    "http": {"content-length", "transfer-encoding"},
    "grpc": {"content-type", "te", "connection", "transfer-encoding", "keep-alive", "upgrade"},
}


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
        "warmup_ns": nanoseconds(load.warmup_s),
        "duration_ns": nanoseconds(load.duration_s) if load.duration_s else None,
        "timeout_ns": nanoseconds(load.timeout_s),
        "connect_timeout_ns": nanoseconds(job.connect_timeout_s),
        "drain": job.drain,
        "max_reply_bytes": job.max_reply_bytes,
        "kept_reply_bytes": job.kept_reply_bytes if judged else 0,
    }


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

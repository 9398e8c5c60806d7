"""Runs what a ghz command line asks for."""

import json
import os
import re
import socket
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from servemark.analysis import flags
from servemark.core import files, limits
from servemark.core.delivery import Delivery, Keepalive, Streaming, Uploads
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Tls, parse_urls
from servemark.experiment.live import watching
from servemark.ghz import formats, inputs, report, requests, schedules, schema
from servemark.ghz.settings import Settings, read_settings
from servemark.measure import verdict
from servemark.measure.server import nameless, running_at
from servemark.measure.trial import measure
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measurement import merge

UNSHOWN = ("few-samples", "short-run")
"""ghz's default of 200 calls would always raise them, and its `rps` is a plain count."""
LEAST_PING_INTERVAL_S = 10.0
"""grpc-go raises a shorter one to this, but leaves the wait for the answer as it was given."""


def _server(settings: Settings) -> Endpoint:
    host = str(settings["host"]).removeprefix("dns:///")
    if "/" in host or host.startswith("unix:"):
        raise InputError(f"the target {host!r} is not supported. Give HOST:PORT.")
    ca, cert, key = (settings[name] and Path(settings[name]) for name in ("cacert", "cert", "key"))
    # In grpc-go either flag stands in for the other.
    plain, authority = settings["insecure"], settings["authority"]
    authority = authority or (None if plain else settings["cname"])
    name = settings["cname"] or (authority and re.sub(r"^\[|\]?:\d+$|\]$", "", authority))
    verify = not settings["skipTLS"]
    tls = Tls() if plain else Tls(ca if verify else None, cert, key, verify, name)
    host = f"localhost{host}" if host.startswith(":") else host
    server = parse_urls([f"{'grpc' if plain else 'grpcs'}://{host}"], tls)[0]
    return replace(server, headers=(("host", authority),) if authority else ())


def _balanced(settings: Settings, server: Endpoint) -> list[Endpoint]:
    """Only a dns:/// target has more than one address for gRPC to balance over."""
    if settings["lb-strategy"] != "round_robin" or not settings["host"].startswith("dns:///"):
        if settings["lb-strategy"] not in (None, "pick_first"):
            advice = "only round_robin with a dns:/// target balances, so one address is loaded"
            print(f"warning: {advice}.", file=sys.stderr)
        return [server]
    try:
        addresses = socket.gethostbyname_ex(server.host)[2]
    except OSError:
        return [server]
    headers = tuple({"host": server.address, **dict(server.headers)}.items())
    tls = server.tls and replace(server.tls, server_name=server.tls.server_name or server.host)
    return [replace(server, host=it, headers=headers, tls=tls) for it in sorted(set(addresses))]


def _delivery(settings: Settings, method: Any, load: Load) -> Delivery:
    """The count and the duration end what we send, or else what the server does."""
    count, seconds = settings["stream-call-count"] or None, settings["stream-call-duration"] or None
    stream, uploads = Streaming("bare", load.timeout_s, load.max_reply_bytes), Uploads()
    if method.client_streaming:
        renew = settings["stream-dynamic-messages"]
        uploads = Uploads(count, settings["stream-interval"], seconds, renew)
    else:
        stream = replace(stream, cancel_at_event=count, cancel_after_s=seconds)
    replies = stream if method.server_streaming else None
    wait_s = min(settings["keepalive"], limits.SECONDS)
    keepalive = Keepalive(max(wait_s, LEAST_PING_INTERVAL_S), wait_s) if wait_s > 0 else None
    return Delivery(replies, uploads, settings["enable-compression"], keepalive, in_step=True)


def _method(settings: Settings, server: Endpoint) -> Any:
    service, method = schema.split_call(settings["call"])
    if settings["proto"]:
        described = schema.from_proto(Path(settings["proto"]), settings["import-paths"])
    elif settings["protoset"]:
        described = schema.from_protoset(Path(settings["protoset"]))
    else:
        extra = inputs.metadata_of(inputs.read(settings, "reflect-metadata").value or {})
        described = schema.from_reflection(replace(server, headers=server.headers + extra), service)
    return schema.find_method(described, service, method)


def _write(settings: Settings, content: dict[str, Any], load: Load) -> None:
    if settings["debug"]:
        plan = {"options": content["options"], "load": asdict(load)}
        lines = "".join(json.dumps(it) + "\n" for it in (plan, *content["details"]))
        files.write_atomically(Path(settings["debug"]), lines.encode())
    if settings["format"] in formats.WITH_DETAILS and content["count"] > schedules.DETAILS:
        print(f"warning: only the first {schedules.DETAILS:,} calls are listed.", file=sys.stderr)
    text = formats.FORMATS[settings["format"]](content)
    if settings["output"]:
        files.write_atomically(Path(settings["output"]), text.encode())
    else:
        print(text, end="")


def main(arguments: Sequence[str]) -> int:
    settings = read_settings(arguments)
    if settings["version"]:
        print(f"servemark {version('servemark')}")
        return 0
    if not settings["call"] or not settings["host"]:
        raise InputError(
            "give --call package.Service/Method and HOST:PORT. See servemark ghz --help."
        )
    for output in (Path(settings[name]) for name in ("output", "debug") if settings[name]):
        if output.is_dir() or not os.access(output.parent, os.W_OK):
            raise InputError(f"cannot write {output}. Name a file in a folder that exists.")
    load, server = schedules.load_of(settings), _server(settings)
    data, metadata, tagged = (inputs.read(settings, key) for key in ("data", "metadata", "tags"))
    method, tags = _method(settings, server), tagged.value
    sent, shared = requests.build(settings, data, metadata, method, load)
    path = f"/{method.containing_service.full_name}/{method.name}"
    endpoints = _balanced(settings, replace(server, path=path, headers=server.headers + shared))
    endpoints = endpoints[: load.max_in_flight]
    connections = min((load.connections or 1) * len(endpoints), load.max_in_flight)
    load = replace(load, connections=connections)
    workload = Workload("grpc", sent, "grpc", delivery=_delivery(settings, method, load))
    with watching(load, quiet=False) as watch:
        target = running_at(endpoints, nameless(endpoints, workload))
        trial = measure(target, workload, load, watch=watch)
    seen = merge(trial.measurements)
    # A falling schedule ends by itself at a rate of 0.
    limit_s = settings["max-duration"] or settings["duration"]
    timed = limit_s and (load.window_s or 0) > limit_s - 0.001
    ending = (
        "timeout" if timed and load.skip + seen.sent + seen.unsent != load.requests else "normal"
    )
    raised = [flag for flag in flags.of_trial(trial, seen, caches=False) if flag not in UNSHOWN]
    _write(
        settings,
        {
            **{key: value for key, value in (("name", settings["name"]), ("tags", tags)) if value},
            "endReason": "cancel" if verdict.interrupted([seen]) else ending,
            "options": report.options(settings, data.value, metadata.value),
            **report.figures(seen, datetime.now(UTC), settings),
            "unsent": seen.unsent,
            "throughput_rps": seen.throughput_rps,
            "flags": raised,
        },
        load,
    )
    for flag in raised:
        print(f"{flag}: {flags.ADVICE[flag]}", file=sys.stderr)
    gone = seen.incomplete or seen.failed_by_kind.keys() & {"connect", "tls"}
    if seen.stream and report.cut_as_asked(seen) and not gone:
        return 0
    return verdict.exit_status(trial)

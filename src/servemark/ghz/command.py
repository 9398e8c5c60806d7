"""Runs what a ghz command line asks for."""

import json
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from servemark.analysis import flags
from servemark.core import files, limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.records import Load
from servemark.core.wire import Endpoint, Tls, parse_url
from servemark.generator.engine import measure
from servemark.generator.job import Job, check
from servemark.ghz import report, requests, schema
from servemark.ghz.settings import Settings, read_settings
from servemark.loading.live import watching
from servemark.loading.session import Outcome, verdict

DETAILS = 100_000


def _server(settings: Settings) -> Endpoint:
    host = str(settings["host"]).removeprefix("dns:///")
    if "/" in host or host.startswith("unix:"):
        raise InputError(f"the target {host!r} is not supported. Give HOST:PORT.")
    ca, cert, key = (settings[name] and Path(settings[name]) for name in ("cacert", "cert", "key"))
    tls = Tls(ca, cert, key, not settings["skipTLS"], settings["cname"])
    if settings["insecure"] and tls != Tls():
        raise InputError("--insecure means plain text, so it goes with no TLS flag.")
    host = f"localhost{host}" if host.startswith(":") else host
    server = parse_url(f"{'grpc' if settings['insecure'] else 'grpcs'}://{host}", tls)
    return replace(
        server, headers=(("host", settings["authority"]),) if settings["authority"] else ()
    )


def _load(settings: Settings) -> Load:
    by_time = settings["duration"] and not settings["max-duration"]
    if settings["connections"] > settings["concurrency"]:
        raise InputError("--connections may not be more than --concurrency.")
    if not by_time and settings["skipFirst"] >= settings["total"] > 0:
        raise InputError("--skipFirst leaves no calls to report. Make it less than -n.")
    load = Load(
        None if settings["rps"] else settings["concurrency"],
        settings["rps"] or None,
        duration_s=settings["max-duration"] or settings["duration"] or None,
        requests=None if by_time else settings["total"],
        timeout_s=settings["timeout"] or limits.SECONDS,
        connections=settings["connections"],
        max_in_flight=settings["concurrency"],
        threads=settings["cpus"],
    )
    check(load)
    return load


def _method(settings: Settings, server: Endpoint) -> Any:
    service, method = schema.split_call(settings["call"])
    if settings["proto"]:
        described = schema.from_proto(Path(settings["proto"]), settings["import-paths"])
    elif settings["protoset"]:
        described = schema.from_protoset(Path(settings["protoset"]))
    else:
        extra = requests.metadata_of(requests.structure(settings, "reflect-metadata") or {})
        described = schema.from_reflection(replace(server, headers=server.headers + extra), service)
    return schema.find_method(described, service, method)


def _write(settings: Settings, content: dict[str, Any]) -> None:
    if settings["format"] == "summary":
        text = report.summary(content)
    else:
        text = json.dumps(content, indent=2 if settings["format"] == "pretty" else None) + "\n"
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
    output = Path(settings["output"] or "-")
    if settings["output"] and (output.is_dir() or not os.access(output.parent, os.W_OK)):
        raise InputError(f"cannot write {output}. Name a file in a folder that exists.")
    load, server = _load(settings), _server(settings)
    data, metadata, tags = (
        requests.structure(settings, key) for key in ("data", "metadata", "tags")
    )
    method = _method(settings, server)
    sent, shared = requests.build(settings, data, metadata, method)
    path = f"/{method.containing_service.full_name}/{method.name}"
    job = Job(
        [replace(server, path=path, headers=server.headers + shared)],
        sent,
        load,
        drain=settings["duration-stop"] == "wait",
        skip=settings["skipFirst"],
        max_samples=100 if settings["format"] == "summary" else DETAILS,
        connect_timeout_s=min(settings["connect-timeout"] or limits.SECONDS, limits.SECONDS),
        max_reply_bytes=min(settings["max-recv-message-size"], limits.PAYLOAD_BYTES),
    )
    with watching(load, quiet=False) as watch:
        parts = measure(job, watch=watch)
    [seen], outcome = parts, Outcome(parts, verdict(parts))
    counted_out = job.skip + seen.sent + seen.unsent == load.requests
    raised = [flag for flag in flags.of_measurement(seen, load) if flag != "few-samples"]
    _write(
        settings,
        {
            **{key: value for key, value in (("name", settings["name"]), ("tags", tags)) if value},
            "endReason": "cancel"
            if outcome.interrupted
            else "normal"
            if counted_out
            else "timeout",
            "options": report.options(settings, data, metadata),
            **report.figures(seen, datetime.now(UTC), settings["duration-stop"] == "ignore"),
            "unsent": seen.unsent,
            "flags": raised,
        },
    )
    for flag in raised:
        print(f"{flag}: {flags.ADVICE[flag]}", file=sys.stderr)
    if outcome.failure and not outcome.interrupted:
        raise ServemarkError(f"{outcome.failure.rstrip('.')}.")
    return 130 if outcome.interrupted else 0

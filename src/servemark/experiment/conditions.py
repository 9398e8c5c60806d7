"""Gathers what must be the same for results to be pooled, beyond the experiment's own keys."""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from servemark.core.wire import Endpoint
from servemark.experiment import mentions
from servemark.experiment.options import EndpointOptions, ModelOptions
from servemark.measure.workload import Workload
from servemark.records.conditions import Conditions

if TYPE_CHECKING:
    from servemark.catalog.models.model import Model

_COVERED = {
    *(option.name for option in fields(ModelOptions)),
    *("url", "body", "expect", "method", "headers", "protocol", "model_name", "batch"),
    *("concurrency", "rate", "arrivals", "max_in_flight", "duration", "requests", "warmup"),
    *("timeout", "connections", "threads", "seed", "cacert", "cert", "key", "insecure", "http2"),
    *("scheduler", "pid", "out", "stage", "trace", "speed", "slo", "error_budget"),
    *("bodies", "form", "ignore", "tolerance"),
}
"""These show in the setup or the requests, or change no result. Any other option is a condition."""


def of_load(
    options: EndpointOptions, endpoints: Sequence[Endpoint], workload: Workload
) -> Conditions:
    sent = hashlib.sha256(repr(workload.order and list(workload.order)).encode())
    for request in workload.requests:
        sent.update(repr((request.path, request.headers, len(request.body))).encode())
        sent.update(request.body)
        if request.script:
            sent.update(repr((request.script, request.next)).encode())
    others = {
        f"--{option.name.replace('_', '-')}": repr(value).encode()
        + (_content(value) if isinstance(value, Path) else b"")
        for option in fields(options)
        if option.name not in _COVERED
        and ((value := getattr(options, option.name)) or None) != (option.default or None)
    }
    return {
        "the method": " ".join(dict.fromkeys(request.method for request in workload.requests)),
        "the list of requests": sent.digest(),
        **of_generator(options.scheduler),
        **of_endpoints(endpoints),
        **others,
        **workload.judged_by(),
    }


def of_model(model: "Model") -> Conditions:
    """Of one that judges a running server's replies."""
    return {"the model": model.digest.encode(), **of_models([model])}


def of_generator(scheduler: str | None) -> Conditions:
    return {"the generator": "a Dask cluster" if scheduler else "this machine"}


def of_endpoints(endpoints: Sequence[Endpoint]) -> Conditions:
    """All share their headers and TLS options. The certificate stands for its key."""
    found: dict[str, str | bytes] = {}
    if any(queries := [it.path.partition("?")[2] for it in endpoints]):
        found["the query"] = " ".join(queries).encode()
    headers = [(name.lower(), value.strip()) for name, value in endpoints[0].headers]
    for name in sorted(dict(headers)):
        found[f"the header {name}"] = "\n".join(it for n, it in headers if n == name).encode()
    if endpoints[0].http2:
        found["the HTTP version"] = "2"
    if tls := next((it.tls for it in endpoints if it.tls), None):
        found["TLS verification"] = "on" if tls.verify else "off"
        files = {"the CA certificate": tls.ca_file, "the client certificate": tls.cert_file}
        found |= {what: _content(file) for what, file in files.items() if file}
    return found


def of_models(models: Iterable["Model"]) -> Conditions:
    read = [file for model in models for file in model.files]
    named = mentions.weights_named_in(read, Path.cwd())
    return of_files("the model's file", [*read, *named], read[0].parent) if read else {}


def of_files(what: str, files: Iterable[Path], home: Path) -> Conditions:
    """Named from `home`, so that the folder may move."""
    found: dict[str, bytes] = {}
    for file in dict.fromkeys(files):
        short = file.relative_to(home) if file.is_relative_to(home) else file.name
        name = f"{what} {os.fsencode(short).decode(errors='replace')}"
        found[name] = found.get(name, b"") + _content(file)
    return found


def _content(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            return hashlib.file_digest(opened, "sha256").digest()
    except OSError:
        # Whatever needs the file says so, with the cause.
        return b""

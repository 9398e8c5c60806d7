"""Turns the user's description of a target into endpoints, requests and a judge."""

import hashlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.records import Load
from servemark.core.wire import Endpoint, Headers, Request, Tls, parse_url
from servemark.generator.job import Job
from servemark.generator.tally import Judge
from servemark.loading import expect


@dataclass(frozen=True)
class Target:
    urls: Sequence[str]
    body: Sequence[Path | bytes] = ()
    expect: Path | None = None
    method: str | None = None
    headers: Sequence[str] | Mapping[str, str] = ()
    tls: Tls = Tls()  # noqa: RUF009 - frozen, so sharing it is safe
    protocol: str | None = None
    model_name: str | None = None
    model: str | None = None
    data: Path | None = None
    batch: int = 1


@dataclass(frozen=True)
class Prepared:
    endpoints: Sequence[Endpoint]
    requests: Sequence[Request]
    protocol: str
    batch: int = 1
    judge: Judge | None = None
    kept_reply_bytes: int = Job.kept_reply_bytes

    def job(self, load: Load) -> Job:
        return Job(self.endpoints, self.requests, load, kept_reply_bytes=self.kept_reply_bytes)

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for request in self.requests:
            digest.update(request.body)
        return digest.hexdigest()


def prepare(target: Target) -> Prepared:
    headers = _headers(target.headers)
    endpoints = [replace(parse_url(url, target.tls), headers=headers) for url in target.urls]
    if not endpoints:
        raise InputError("give at least one URL.")
    if target.tls != Tls() and not any(endpoint.tls for endpoint in endpoints):
        raise InputError("TLS options need an https:// or grpcs:// URL.")
    if target.protocol:
        if target.body or target.expect or target.method:
            raise InputError(
                "--protocol builds the requests. Leave out --body, --expect and --method."
            )
        # Only a model server needs the numerical libraries, which take a second to load.
        from servemark.loading import model_server

        return model_server.prepare(target, endpoints)
    if target.model_name or target.model or target.data or target.batch != 1:
        raise InputError("--model-name, --model, --data and --batch need a --protocol.")
    return _prepare_bytes(target, endpoints)


def _prepare_bytes(target: Target, endpoints: list[Endpoint]) -> Prepared:
    http = endpoints[0].transport == "http"
    if not http and (target.method or endpoints[0].path.count("/") != 2):
        raise InputError(
            "a gRPC URL names the method, as in grpc://host:5001/package.Service/Method, and takes "
            "no --method. For a model server use --protocol; for a .proto file, servemark ghz."
        )
    requests = [_request(name, body, http) for name, body in _bodies(target.body, http)]
    method = (target.method or ("GET" if http and not requests else "POST")).upper()
    prepared = Prepared(
        [replace(endpoint, method=method) for endpoint in endpoints],
        requests or [Request(b"")],
        endpoints[0].transport,
    )
    if target.expect is None:
        return prepared
    judge, kept_bytes = expect.judge_by(target.expect, http)
    return replace(prepared, judge=judge, kept_reply_bytes=kept_bytes)


def _bodies(sources: Sequence[Path | bytes], http: bool) -> Iterator[tuple[str, bytes]]:
    total = 0
    for source in sources:
        if isinstance(source, bytes):
            yield "the body", source
            continue
        found = sorted(source.glob("[!.]*")) if source.is_dir() else [source]
        if not found:
            raise InputError(f"{source} is an empty folder. Put one file per request body in it.")
        for path in found:
            if not http and path.suffix.lower() == ".json":
                raise InputError(
                    f"{path} is JSON, but gRPC sends protobuf. Give the serialised message, or use "
                    "servemark ghz, which converts JSON."
                )
            body = files.read_bytes(path, limits.MESSAGE_BYTES)
            total += len(body)
            limits.within("the size of all bodies, in bytes,", total, 0, limits.PAYLOAD_BYTES)
            yield str(path), body


def _request(name: str, body: bytes, http: bool) -> Request:
    if not http:
        return Request(body)
    try:
        files.parse_json(body, name)
    except InputError as error:
        # Not refused: bad input is a fair thing to load a server with.
        if name.lower().endswith(".json"):
            print(f"warning: {error} It is sent as application/octet-stream.", file=sys.stderr)
        return Request(body, (("content-type", "application/octet-stream"),))
    # JSON on the wire must not start with the byte-order mark that Windows editors add.
    return Request(body.removeprefix(b"\xef\xbb\xbf"), (("content-type", "application/json"),))


def _headers(given: Sequence[str] | Mapping[str, str]) -> Headers:
    if isinstance(given, Mapping):
        return tuple(given.items())
    parts = [header.partition(":") for header in given]
    if not all(colon for _, colon, _ in parts):
        raise InputError("a --header has no colon. Write it as 'Name: value'.")
    return tuple((name.strip(), value.strip()) for name, _, value in parts)

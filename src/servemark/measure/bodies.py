"""A user's own requests as a workload."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from servemark.core import files, limits
from servemark.core.delivery import Delivery
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Request
from servemark.measure import expect, forms, lines, routing
from servemark.measure.lines import Line
from servemark.measure.workload import Workload

Source = str | PathLike[str] | bytes
"""A file, a folder of files, or the body itself."""


@dataclass(frozen=True)
class Given:
    """What to send and how to judge it, under the options' own names."""

    body: Sequence[Source] = ()
    bodies: Path | None = None
    form: Sequence[str] = ()
    method: str | None = None
    expect: Path | None = None
    ignore: Sequence[str] = ()
    tolerance: float | None = None


def workload(endpoint: Endpoint, own: Given) -> Workload:
    _check(endpoint, own)
    http, rule = endpoint.transport == "http", expect.Rule.of(own.ignore, own.tolerance)
    usual = expect.read(own.expect, http) if own.expect else None
    method = own.method.upper() if own.method else None
    if own.bodies:
        given = _under(endpoint, lines.read(own.bodies, method))
    else:
        made = forms.requests(own.form) if own.form else _bodies(own.body, http)
        given = [Line(replace(it, method=method or "POST")) for it in _within_limit(made)]
        given = given or [Line(Request(b"", method=method or ("GET" if http else "POST")))]
    rights = [line.expected or usual for line in given]
    names = _route_names(endpoint, given)
    groups = {name: group for group, name in enumerate(dict.fromkeys(names))}
    judging = any(rights)
    requests = [
        replace(line.request, group=groups[name], judged=bool(right) or not judging)
        for line, name, right in zip(given, names, rights, strict=True)
    ]
    conditions: dict[str, str | bytes] = {"the expected reply": usual.content} if usual else {}
    if judging:
        conditions |= rule.conditions
    routed = len(groups) > 1 or any(line.name for line in given)
    if routed or any(line.expected for line in given):
        conditions["the list of routes and expected replies"] = _digest(given, names)
    longest = max((len(right.content) for right in rights if right), default=0)
    return Workload(
        endpoint.transport,
        requests,
        endpoint.transport,
        judge=expect.judge(rights, rule) if judging else None,
        # The same JSON can be many times longer when it is indented, and an ignored field any size.
        kept_reply_bytes=16 * longest
        + (limits.MIB if judging and not own.ignore else Workload.kept_reply_bytes),
        judged_by=lambda: conditions,
        delivery=Delivery(routes=tuple(groups) if routed else ()),
    )


def _check(endpoint: Endpoint, own: Given) -> None:
    if sum(map(bool, (own.body, own.bodies, own.form))) > 1:
        raise InputError("--body, --bodies and --form each say what to send. Give one of them.")
    if own.form and any(name.lower() == "content-type" for name, _ in endpoint.headers):
        raise InputError("--form sets the Content-Type, with its boundary. Leave that header out.")
    if endpoint.transport == "http":
        return
    if own.bodies or own.form:
        raise InputError(
            "--bodies and --form are for HTTP, and gRPC sends protobuf. Give serialised messages "
            "as --body, or use servemark ghz, which converts JSON."
        )
    if own.expect and (own.ignore or own.tolerance):
        raise InputError("--ignore and --tolerance are for JSON, and a gRPC reply is protobuf.")
    if own.method or endpoint.path.count("/") != 2:
        raise InputError(
            "a gRPC URL names the method, as in grpc://host:5001/package.Service/Method, and takes "
            "no --method. For a model server use --protocol; for a .proto file, servemark ghz."
        )


def _under(endpoint: Endpoint, given: Sequence[Line]) -> list[Line]:
    """Paths go under the URL's. One that starts with it already does not get it twice."""
    written = {it for line in given for it in line.request.headers} - {*lines.JSON, *lines.TEXT}
    if both := {name.lower() for name, _ in endpoint.headers} & dict(written).keys():
        print(f"warning: --header replaces the lines' own {min(both)}.", file=sys.stderr)
    if not (prefix := endpoint.path.partition("?")[0].rstrip("/")):
        return list(given)

    def relative(line: Line) -> Line:
        rest = line.request.path.removeprefix(prefix)
        doubled = rest != line.request.path and rest[:1] in "/?"
        return line._replace(request=replace(line.request, path=rest)) if doubled else line

    return [relative(line) for line in given]


def _route_names(endpoint: Endpoint, given: Sequence[Line]) -> list[str]:
    prefix = endpoint.path.partition("?")[0]
    return routing.names(
        [
            (name,) if name else routing.route_of(request.method, prefix, request.path)
            for request, _, name in given
        ]
    )


def _digest(given: Sequence[Line], names: Sequence[str]) -> bytes:
    digest = hashlib.sha256()
    for (request, right, _), name in zip(given, names, strict=True):
        digest.update(repr((request.method, name, right and right.content)).encode())
    return digest.digest()


def _within_limit(requests: Iterable[Request]) -> Iterator[Request]:
    total = 0
    for request in requests:
        total += len(request.body)
        limits.within("the size of all bodies, in bytes,", total, 0, limits.PAYLOAD_BYTES)
        yield request


def _bodies(sources: Sequence[Source], http: bool) -> Iterator[Request]:
    for source in sources:
        if isinstance(source, bytes):
            yield _typed("the body", source) if http else Request(source)
            continue
        for path in files.inside(Path(source)):
            if not http and path.suffix.lower() == ".json":
                raise InputError(
                    f"{path} is JSON, but gRPC sends protobuf. Give the serialised message, or use "
                    "servemark ghz, which converts JSON."
                )
            body = files.read_bytes(path, limits.MESSAGE_BYTES)
            yield _typed(str(path), body) if http else Request(body)


def _typed(name: str, body: bytes) -> Request:
    try:
        files.parse_json(body, name)
    except InputError as error:
        # Not refused: bad input is a fair thing to load a server with.
        if name.lower().endswith(".json"):
            print(f"warning: {error} It is sent as application/octet-stream.", file=sys.stderr)
        elif name.lower().endswith((".jsonl", ".ndjson")):
            print(f"warning: {name} is sent whole. For each line, give --bodies.", file=sys.stderr)
        return Request(body, (("content-type", "application/octet-stream"),))
    return Request(files.json_in_utf8(body), lines.JSON)

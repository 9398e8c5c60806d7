"""Reads `--bodies`: on each line a body, or an envelope that describes a whole request."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.wire import Headers, Request, checked_headers
from servemark.measure.expect import Expected

JSON = (("content-type", "application/json"),)
TEXT = (("content-type", "text/plain; charset=utf-8"),)
_KEYS = {"method", "path", "headers", "body", "expect", "name", "custom_id"}
"""OpenAI's batch files have the last, and a `url`."""
_ALIASES = {"url": "path", "expected": "expect", "expected_reply": "expect"}
_SLIPS = {"expects", "expected_response", "expected_body", "reply", "response", "header"}
_BODY_SLIPS = {"json", "data", "payload", "input", "request"}
"""Real bodies have these too, so they are slips only beside a path or a right reply."""
_VERBS = {"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"}
_RECORDED = {"host", "content-length", "transfer-encoding"}
"""Headers of the connection that a request was copied from."""
_HOSTED = re.compile(r"(?i)\s*([a-z][a-z\d+.-]*:)?[/\\]{2}")
_WRAP = 'If the line is itself the body, write {"method": "POST", "body": THE_LINE}.'
_NAME_CHARACTERS = 100

_BLANK = re.compile("[ \t\n\ufeff]*")
_REST_OF_LINE = re.compile(r"[ \t]*(\n|\Z)")
_PUNCTUATION = re.compile(r"[ \t\n]*[{:,}][ \t\n]*")
# Numbers are sent as they are written, so their values are never needed.
_scan = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode

Kind = Literal["body", "envelope", "either"]


class Line(NamedTuple):
    request: Request
    expected: Expected | None = None
    name: str | None = None


def read(path: Path, method: str | None) -> list[Line]:
    """`method` is for the lines that give none."""
    text = files.read_text(path, limits.TEXT_DATA_BYTES).replace("\r\n", "\n").replace("\r", "\n")
    found, doubtful, enveloped = list[Line](), 0, False
    for number, written, value in _values(text, path):
        try:
            kind = _kind(value)
            if kind == "body":
                found.append(Line(Request(written.encode(), JSON, method=method or "POST")))
            else:
                found.append(_opened(written, number, method))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
        except UnicodeError:
            raise InputError(f"{path}, line {number}: a \\u escape is half a character.") from None
        enveloped |= kind == "envelope"
        doubtful = doubtful or number * (kind == "either")
        if len(found) > limits.INPUTS:
            raise InputError(f"{path} is over the limit of {limits.INPUTS:,} requests. Use fewer.")
    if not found:
        raise InputError(f"{path} is empty. Write a JSON body on each line.")
    if doubtful and not enveloped:
        raise InputError(
            f"{path}, line {doubtful}: this could be a body, or describe a request. If it "
            f'describes one, give both its "method" and its "path" or "body". {_WRAP}'
        )
    return found


def _values(text: str, path: Path) -> Iterator[tuple[int, str, Any]]:
    """Each with its first line's number and its text. An indented one takes several lines."""
    at = first = _after(_BLANK, text, 0)
    number = 1 + text.count("\n", 0, at)
    while at < len(text):
        place = f"{path}, line {number}"
        try:
            value, end = _scan(text, at)
        except json.JSONDecodeError as error:
            cause = f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
            raise InputError(
                f"{place} is not valid JSON: {cause}. Write one JSON value on each line."
            ) from None
        except RecursionError:
            value, end = None, len(text)  # Refused just below.
        written, following = text[at:end], _after(_BLANK, text, end)
        files.check_nesting(written.encode(), place)
        if not _REST_OF_LINE.match(text, end):
            raise InputError(
                f"{place} goes on after its JSON value. Write one on each line, with no comma."
            )
        alone = at == first and following == len(text) and isinstance(value, list)
        if alone and (files.ending(path) == ".json" or "\n" in written or dict in map(type, value)):
            raise InputError(
                f"{place}: the file is one JSON array. If that is one body, give it as --body. If "
                "each item is a request, put each on a line of its own, as jq -c '.[]' does."
            )
        yield number, written, value
        number, at = number + text.count("\n", at, following), following


def _after(pattern: re.Pattern[str], text: str, at: int) -> int:
    return found.end() if (found := pattern.match(text, at)) else at


def _key(given: str) -> str:
    return _ALIASES.get(given.lower(), given.lower())


def _kind(value: Any) -> Kind:
    """An envelope has no other keys than its own, and at least two signs of being one."""
    if not isinstance(value, dict):
        return "body"
    fields = {_key(key): it for key, it in value.items()}
    method, target = fields.get("method"), fields.get("path")
    verb = isinstance(method, str) and method.upper() in _VERBS
    rooted = isinstance(target, str) and target.startswith(("/", "?"))
    routed = rooted or (verb and isinstance(target, str))
    headed, expecting = isinstance(fields.get("headers"), dict), "expect" in fields
    signs = sum((verb, routed, headed, expecting, "body" in fields))
    if foreign := fields.keys() - _KEYS:
        slipped = signs > 1 or foreign <= _SLIPS | _BODY_SLIPS
        if (slipped and (rooted or expecting)) or (signs and foreign <= _SLIPS):
            raise InputError(
                f"this seems to describe a request, but {min(foreign)[:40]!r} is none of method, "
                f"path, headers, body, expect and name. Rename it or take it out. {_WRAP}"
            )
        return "body"
    if signs > 1:
        return "envelope"
    return "either" if signs and (verb or method is None) else "body"


def _members(written: str) -> Iterator[tuple[str, Any, str]]:
    """Of a valid object: each key, its value, and the value's text."""
    at = _after(_PUNCTUATION, written, 0)
    while written.startswith('"', at):
        key, at = _scan(written, at)
        at = _after(_PUNCTUATION, written, at)
        value, end = _scan(written, at)
        yield key, value, written[at:end]
        at = _after(_PUNCTUATION, written, end)


def _opened(written: str, number: int, usual_method: str | None) -> Line:
    values, texts = dict[str, Any](), dict[str, str]()
    for given, value, text in _members(written):
        key = _key(given)
        if value is None:
            continue
        if key in values:
            raise InputError(f'it has more than one "{key}". Keep one.')
        values[key], texts[key] = value, text
    for key in values.keys() & {"method", "path", "name"}:
        if not isinstance(values[key], str) or (key != "name" and not values[key].isprintable()):
            raise InputError(f'"{key}" must be a string with no control character. {_WRAP}')
    name = "".join(it if it.isprintable() else " " for it in values.get("name", "")).strip()
    if len(name) > _NAME_CHARACTERS:
        raise InputError(f'"name" is over the limit of {_NAME_CHARACTERS} characters.')

    def content(key: str) -> bytes:
        """A string stands for its text, and any other value for itself."""
        return str(values[key] if isinstance(values[key], str) else texts[key]).encode()

    body = content("body") if "body" in values else b""
    headers = _headers(values["headers"], texts["headers"]) if "headers" in values else ()
    if body and "content-type" not in dict(headers):
        headers += TEXT if isinstance(values["body"], str) and not _is_document(body) else JSON
    method = values.get("method") or usual_method or ("POST" if "body" in values else "GET")
    if "method" in values and not (method.upper() in _VERBS or re.fullmatch("[A-Z-]+", method)):
        raise InputError(f"{method[:40]!r} is not an HTTP method, as GET and POST are. {_WRAP}")
    request = Request(body, headers, method=method.upper(), path=_path(values.get("path", "")))
    expected = None
    if "expect" in values:
        is_text = isinstance(values["expect"], str)
        expected = Expected(content("expect"), '"expect"', True, is_text, f"on line {number}, ")
    return Line(request, expected, name or None)


def _is_document(body: bytes) -> bool:
    try:
        return isinstance(files.parse_json(body, "the body"), dict | list)
    except InputError:
        return False


def _path(path: str) -> str:
    if _HOSTED.match(path):
        raise InputError(
            "it names a host, but requests go only to the URL that you give. Write just the "
            f'"path", as in /predict. {_WRAP}'
        )
    if ".." in re.sub("(?i)%2e", ".", path.partition("?")[0]).split("/"):
        raise InputError('"path" has .. in it, which could leave the URL. Write it out in full.')
    path = path.strip().partition("#")[0]
    return path if path[:1] in "/?" else f"/{path}"


def _headers(value: Any, written: str) -> Headers:
    if not isinstance(value, dict) or {*map(type, value.values())} & {dict, list}:
        raise InputError('"headers" must be an object of strings, as in {"X-Tenant": "a"}.')
    given = tuple(
        (name, it if isinstance(it, str) else text)
        for name, it, text in _members(written)
        if it is not None and name.lower() not in _RECORDED
    )
    return tuple(checked_headers(given, "http"))

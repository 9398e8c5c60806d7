"""Turns ghz's data and metadata into encoded requests, before the clock starts.

A template is first run with every value left to the engine. Whenever it turns out to need one, as
a condition does, that fact is settled and it is run again, for as many calls as then differ.
"""

import gzip
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf import json_format

from servemark.core import limits
from servemark.core.blanks import Base64, Pieces, Script
from servemark.core.errors import InputError
from servemark.core.wire import Headers, Request, checked_headers
from servemark.ghz import inputs, messages, schedules, template
from servemark.ghz.calls import BARE, MARK, OPEN, Call, Crew, Fact, UnsettledError
from servemark.ghz.functions import functions_of
from servemark.ghz.inputs import Given
from servemark.ghz.settings import Settings
from servemark.records.load import Load

RENDERED = 100_000
POOL = 5000
"""So many calls are cycled where a template chooses at random among a few things."""
_EVERYTHING: set[Fact] = {"call", "worker", "time", "random"}
_STRING_OR_WORD = re.compile(r'"(?:[^"\\]|\\.)*+"|[^\s",:\[\]{}]++')


def _quoted(word: re.Match[str]) -> str:
    bare = word[0][0] != '"' and OPEN in word[0]
    return f'"{BARE}{word[0]}"' if bare else word[0]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _encoded(kind: Any, value: Any, call: Call | None, which: str) -> Pieces:
    try:
        return messages.encode(kind, value, call)
    except (json_format.Error, ValueError, TypeError, LookupError, AttributeError) as error:
        cause = " ".join(MARK.sub("…", str(error)).split())[:400].rstrip(".")
        cause = cause.encode(errors="replace").decode()
        raise InputError(f"{which} is not a {kind.full_name}: {cause}.") from None


def _fixed(pieces: Pieces) -> bytes | None:
    return pieces[0] if len(pieces) == 1 and isinstance(pieces[0], bytes) else None


class _Maker:
    """Makes the request of any one call."""

    def __init__(self, settings: Settings, data: Given, metadata: Given, method: Any) -> None:
        self.settings, self.method, self.data, self.metadata = settings, method, data, metadata
        self.ready: list[Pieces] = []
        if (bodies := inputs.binary(settings, method)) is not None:
            self.data, self.ready = Given("binary"), [(body,) for body in bodies]
        elif not data.templates:
            numbered = enumerate(_listed(data.value), 1)
            self.ready = [
                _encoded(method.input_type, it, None, f"message {n}") for n, it in numbered
            ]
        if not (self.ready or self.data.templates or method.client_streaming):
            raise InputError("the data is empty. Give at least one message.")
        fixed = [] if metadata.templates else _listed(metadata.value or {})
        self.headers = [inputs.metadata_of(fields) for fields in fixed]
        self.parsed: dict[str, template.Template] = {}

    def settle(self, crew: Crew, facts: set[Fact]) -> None:
        self.call, self.rendered = Call(self.method, crew, facts), 0
        self.functions = functions_of(self.call, self.settings["disable-template-functions"])

    def _values(self, given: Given, texts: Sequence[str]) -> list[Any]:
        text = texts[0] if len(texts) == 1 else f"[{','.join(texts)}]"
        if text not in self.parsed:
            self.parsed[text] = template.parse(text, given.source, self.functions)
        made = template.render(self.parsed[text], self.call, self.functions)
        self.rendered += len(made)
        limits.within("the length of all rendered text", self.rendered, 0, limits.PAYLOAD_BYTES)
        made = _STRING_OR_WORD.sub(_quoted, made) if OPEN in made else made
        return _listed(inputs.parse(made, f"what the template of {given.source} makes"))

    def _one(self, given: Given) -> Any:
        values = self._values(given, [self.call.pick(given.templates)])
        return self.call.pick(values) if values else None

    def _messages(self, number: int, dynamic: bool) -> Sequence[Pieces]:
        call, texts = self.call, self.data.templates
        if not texts:
            return self.ready if self.method.client_streaming else [call.pick(self.ready)]
        if not self.method.client_streaming:
            values = [self._one(self.data)]
        elif dynamic and any(not isinstance(fact, int) for fact in call.settled - {"call"}):
            values = []
            for index in range(self.settings["stream-call-count"] or len(texts)):
                call.renew()
                values += self._values(self.data, [texts[index % len(texts)]])
        else:
            values = self._values(self.data, texts)
        which = f"what the template makes for call {number}"
        return [_encoded(self.method.input_type, value, call, which) for value in values]

    def _metadata(self) -> list[tuple[str, Pieces]]:
        fields = self._one(self.metadata)
        if not isinstance(fields, dict) or not all(isinstance(it, str) for it in fields.values()):
            inputs.metadata_of(fields)
        made = []
        for name, value in fields.items():
            pieces = self.call.pieces(value.strip())
            binary = self.call.known(name).lower().endswith("-bin")
            if binary and not (len(pieces) == 1 and isinstance(pieces[0], Base64)):
                self.call.known(value)
            if OPEN not in value:
                [(_, value)] = checked_headers(inputs.metadata_of({name: value}), "grpc")
                pieces = (value.encode(),)
            made.append((name.lower(), pieces))
        return made

    def request(self, number: int, dynamic: bool = False) -> Request:
        self.call.begin(number)
        varying = tuple(self._metadata()) if self.metadata.templates else ()
        headers = self.call.pick(self.headers) if self.headers else ()
        return Request(b"", headers, script=Script(tuple(self._messages(number, dynamic)), varying))


def _needed(call: Call, calls: int | None, by: str) -> int:
    """For how many calls a request must be made."""
    each = any(isinstance(fact, str) for fact in call.settled)
    pooled = any(isinstance(fact, range) for fact in call.settled)
    cycle = call.period * (math.ceil(POOL / call.period) if pooled else 1)
    needed = calls if each else min(cycle, calls or cycle)
    if needed is None or (needed > RENDERED and by):
        raise InputError(
            f"in the template, {by} needs a value that differs from call to call, so each call "
            f"must be rendered beforehand, and the limit is {RENDERED:,} calls. Give -n, or -r "
            "with -z, within that. docs/ghz.md says what works in a run of any length."
        )
    limits.within("the number of pairs of data and metadata", needed, 1, limits.INPUTS)
    return needed


def _size_check(settings: Settings) -> Callable[[Request], Request]:
    most, total = settings["max-send-message-size"], 0
    seen: set[bytes] = set()

    def check(request: Request) -> Request:
        nonlocal total
        for body in map(_fixed, request.script.messages if request.script else ()):
            if body is None or body in seen:
                continue
            seen.add(body)
            total += len(body)
            limits.within("the size of all messages, in bytes,", total, 0, limits.PAYLOAD_BYTES)
            size = len(gzip.compress(body) if most and settings["enable-compression"] else body)
            if most and size > most:
                raise InputError(
                    f"a message has {size:,} bytes, and --max-send-message-size allows {most:,}."
                )
        return request

    return check


def build(
    settings: Settings, data: Given, metadata: Given, method: Any, load: Load
) -> tuple[list[Request], Headers]:
    """The requests, of which call n sends number n, and the metadata that all of them carry."""
    maker, checked = _Maker(settings, data, metadata, method), _size_check(settings)
    in_turn = settings["async"] or bool(load.schedule and not load.levels)
    size = settings["concurrency"] if settings["async"] else load.max_in_flight
    crew = Crew(settings["name"], settings["connections"] or 1, size, in_turn)
    # With real values first, since a mistake is then named as what it is.
    maker.settle(crew, _EVERYTHING)
    templated = [metadata.templates, () if method.client_streaming else maker.data.templates]
    for number in range(max(1, *map(len, templated))):
        checked(maker.request(number))
    lists = [*templated, maker.headers, () if method.client_streaming else maker.ready]
    dynamic = settings["stream-dynamic-messages"]
    facts: set[Fact] = {len(items) for items in lists if items}
    by = ""
    while True:
        maker.settle(crew, facts)
        count = _needed(maker.call, schedules.most_calls(load), by)
        try:
            return _plainest([checked(maker.request(n, dynamic)) for n in range(count)], method)
        except UnsettledError as error:
            assert not error.facts <= facts
            facts, by = facts | error.facts, error.by


def _plainest(requests: list[Request], method: Any) -> tuple[list[Request], Headers]:
    """Leaves a script only where one is needed, since the engine sends plain bytes faster."""
    scripts = [request.script or Script(()) for request in requests]
    common = set.intersection(*({it for it in s.headers if _fixed(it[1])} for s in scripts))
    shared = tuple((name, (_fixed(value) or b"").decode()) for name, value in sorted(common))
    if all(request.headers == requests[0].headers for request in requests):
        shared += requests[0].headers
        requests = [replace(request, headers=()) for request in requests]
    plain = []
    for request, script in zip(requests, scripts, strict=True):
        headers = tuple(it for it in script.headers if it not in common)
        body = None if headers or method.client_streaming else _fixed(script.messages[0])
        left = replace(script, headers=headers) if body is None else None
        plain.append(replace(request, body=body or b"", script=left))
    return plain, shared

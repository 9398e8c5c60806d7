"""Compares a reply with the right one: JSON by value, anything else byte for byte."""

import functools
import json
import operator
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import MAX_EMAX, Context, Decimal
from itertools import compress
from pathlib import Path
from typing import Any

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.engine.tally import Judge

_NOT_JSON = object()
_LENIENT = Context(Emax=MAX_EMAX, traps=[])
"""So that no number in a reply can raise an overflow."""
_PATH = re.compile(r"(?:\.[^.\[\]]+|\.?\[(?:\*|\d*)\])+")
_STEP = re.compile(r"\.([^.\[\]]+)|\[(\d+)\]|\[\*?\]")

Steps = tuple[str, ...]


def difference(
    expected: bytes, actual: bytes, ignore: Sequence[str] = (), tolerance: float | None = None
) -> str | None:
    """The first way in which `actual` is not `expected`, or None."""
    return Rule.of(ignore, tolerance).difference(expected, actual)


@dataclass(frozen=True)
class Expected:
    content: bytes
    source: str
    may_be_json: bool = True
    is_text: bool = False
    """Then the same text as a JSON string is right too."""
    place: str = ""
    """Goes before what is wrong."""


@dataclass(frozen=True)
class Rule:
    """What may differ between two JSON documents that are the same answer."""

    names: frozenset[str]
    """Ignored at any depth."""
    paths: tuple[Steps, ...]
    """Ignored from the top."""
    tolerance: Decimal

    @classmethod
    def of(cls, ignore: Sequence[str], tolerance: float | None) -> "Rule":
        if tolerance is not None and not 0 <= tolerance < 1:
            raise InputError(f"--tolerance is {tolerance}. Give from 0 to under 1, as in 1e-6.")
        fields = [it.strip() for given in ignore for it in given.split(",")]
        paths = tuple(map(_steps, filter(re.compile(r"[.\[]|^/|^$").search, fields)))
        # A key may have a dot or a comma in it, so what was given is a name too.
        return cls(frozenset([*ignore, *fields]), paths, Decimal(str(tolerance or 0)))

    @property
    def conditions(self) -> dict[str, str]:
        found = {
            "the list of ignored fields": " ".join(sorted(self.names)),
            "the tolerance": str(self.tolerance or ""),
        }
        return {what: value for what, value in found.items() if value}

    def difference(self, expected: bytes, actual: bytes) -> str | None:
        if expected == actual:
            return None
        return self.between(_parse(expected), actual, "what was expected")

    def between(self, value: Any, reply: bytes, source: str) -> str | None:
        if value is _NOT_JSON or (actual := _parse(reply)) is _NOT_JSON:
            return f"the reply differs from {source}: {repr(reply[:16384])[1:]}"
        paths = self.paths
        if not (isinstance(value, dict) and "reply" in value):
            # As a message names the place.
            paths += tuple(path[1:] for path in paths if path[0] == "reply" and path[1:])
        try:
            found = self._first(value, actual, paths)
        except RecursionError:
            found = " nests too deeply to compare"
        return found and f"reply{found}"

    def _first(self, expected: Any, actual: Any, paths: Sequence[Steps]) -> str | None:
        keys: Iterable[Any]
        if type(expected) is not type(actual):  # In Python, True == 1.
            return f" is {_show(actual)}, not {_show(expected)}"
        if isinstance(expected, dict):
            odd = (expected.keys() ^ actual.keys()) - self.names
            if judged := [key for key in odd if () not in _below(paths, key)]:
                key = min(judged)
                return f".{key} is {'missing' if key in expected else 'not expected'}"
            keys = (key for key in expected if key not in self.names)
        elif isinstance(expected, list):
            if len(expected) != len(actual):
                return f" has {len(actual)} items, not {len(expected)}"
            keys = range(len(expected))
            if {*map(type, expected), *map(type, actual)} == {Decimal}:
                keys = compress(keys, self._apart(expected, actual))
        elif expected == actual or (isinstance(actual, Decimal) and self._near(expected, actual)):
            return None
        else:
            return f" is {_show(actual)}, not {_show(expected)}"
        for step in keys:
            below = paths and _below(paths, step)
            if () not in below and (found := self._first(expected[step], actual[step], below)):
                return (f".{step}" if isinstance(step, str) else f"[{step}]") + found
        return None

    def _near(self, expected: Decimal, actual: Decimal) -> bool:
        """Absolute up to 1 and relative above it. Whole numbers are counts and ids, and exact."""
        room = _LENIENT.multiply(self.tolerance, max(Decimal(1), expected.copy_abs()))
        within = bool(self.tolerance) and _LENIENT.subtract(actual, expected).copy_abs() <= room
        return within and not (_whole(expected) and _whole(actual))

    def _apart(self, expected: list[Decimal], actual: list[Decimal]) -> Iterable[bool]:
        """Which may differ. Most of an answer is such lists, so no Python runs for each number."""
        if not self.tolerance:
            return map(operator.ne, expected, actual)
        gaps = map(Decimal.copy_abs, map(_LENIENT.subtract, expected, actual))
        return map(self.tolerance.__lt__, gaps)


def _whole(number: Decimal) -> bool:
    """7 and 7.0, but not 7e20, whose last digits were never known."""
    return number == number.to_integral_value() and int(number.as_tuple().exponent) <= 0


def _steps(field: str) -> Steps:
    if field.startswith("/"):  # A JSON Pointer, by RFC 6901.
        return tuple(it.replace("~1", "/").replace("~0", "~") for it in field[1:].split("/"))
    path = re.sub(r"^\$(?=[.\[])", "", field)
    path = path if path.startswith((".", "[")) else f".{path}"
    if not _PATH.fullmatch(path):
        raise InputError(
            f"--ignore {field!r} is not a field. Give a name, as in id, or a path, as in "
            "data[*].created."
        )
    return tuple(name or index or "*" for name, index in _STEP.findall(path))


def _below(paths: Sequence[Steps], step: str | int) -> list[Steps]:
    """What is left of each path one level down. A path need not mention the lists on its way."""
    taken = [path[1:] for path in paths if path[0] in ("*", str(step))]
    if isinstance(step, str):
        return taken
    return taken + [path for path in paths if path[0] != "*" and not path[0].isdigit()]


def _parse(content: bytes) -> Any:
    try:
        # Decimal keeps 1 equal to 1.0, without making two long integers equal by rounding.
        return json.loads(
            files.json_in_utf8(content).decode(),
            parse_float=Decimal,
            parse_int=Decimal,
            parse_constant=lambda name: (name,),
        )
    except (ValueError, ArithmeticError, RecursionError):
        return _NOT_JSON


def _show(value: Any) -> str:
    if isinstance(value, tuple):  # NaN or Infinity, which `_parse` wraps so that it equals itself.
        return str(value[0])
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return json.dumps(value, ensure_ascii=False)


def read(path: Path, may_be_json: bool) -> Expected:
    content = files.read_bytes(path, limits.MESSAGE_BYTES)
    named_json = path.suffix.lower() == ".json"
    if named_json and not may_be_json:
        raise InputError(
            f"{path} is JSON, but a gRPC reply is protobuf. Give the serialised message."
        )
    if named_json or (may_be_json and _parse(content) is not _NOT_JSON):
        files.parse_json(content, str(path))
    return Expected(content, path.name, may_be_json)


def judge(rights: Sequence[Expected | None], rule: Rule) -> Judge:
    """Of the replies to requests that have these right ones."""
    # Replies that each hold an id are all different, and all need the same one parsed.
    parsed = functools.lru_cache(256)(_parse)

    def fault(index: int, reply: bytes) -> str | None:
        if (right := rights[index]) is None or reply == right.content:
            return None
        value = parsed(right.content) if right.may_be_json else _NOT_JSON
        found = rule.between(value, reply, right.source)
        if found and right.is_text and _parse(reply) == right.content.decode():
            return None
        return found and right.place + found

    return fault

"""Judges replies against a file: JSON by value, anything else byte for byte."""

import json
from decimal import Decimal
from pathlib import Path
from typing import Any

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.generator.tally import Judge

_NOT_JSON = object()


def _parse(content: bytes) -> Any:
    try:
        # Decimal keeps 1 equal to 1.0, without making two long integers equal by rounding.
        return json.loads(
            content, parse_float=Decimal, parse_int=Decimal, parse_constant=lambda c: (c,)
        )
    except (ValueError, ArithmeticError, RecursionError):
        return _NOT_JSON


def _difference(expected: Any, actual: Any, place: str) -> str | None:
    if isinstance(expected, dict) and isinstance(actual, dict):
        if odd := expected.keys() ^ actual.keys():
            key = min(odd)
            return f"{place}.{key} is {'missing' if key in expected else 'not expected'}"
        pairs = ((expected[key], actual[key], f"{place}.{key}") for key in expected)
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            return f"{place} has {len(actual)} items, not {len(expected)}"
        pairs = ((item, actual[i], f"{place}[{i}]") for i, item in enumerate(expected))
    # In Python, True == 1.
    elif type(expected) is type(actual) and expected == actual:
        return None
    else:
        return f"{place} is {_show(actual)}, not {_show(expected)}"
    return next(filter(None, (_difference(*pair) for pair in pairs)), None)


def _show(value: Any) -> str:
    if isinstance(value, tuple):  # NaN or Infinity, which `_parse` wraps so that it equals itself.
        return str(value[0])
    if isinstance(value, Decimal):
        return str(value)
    return json.dumps(value, default=str, ensure_ascii=False)


def judge_by(path: Path, may_be_json: bool) -> tuple[Judge, int]:
    """The judge, and how much of a reply it needs to see."""
    expected = files.read_bytes(path, limits.MESSAGE_BYTES)
    value = _parse(expected) if may_be_json else _NOT_JSON
    if value is not _NOT_JSON or path.suffix.lower() == ".json":
        if not may_be_json:
            raise InputError(
                f"{path} is JSON, but a gRPC reply is protobuf. Give the serialised message."
            )
        files.parse_json(expected, str(path))

    def judge(_: int, reply: bytes) -> str | None:
        if reply == expected:
            return None
        if value is _NOT_JSON or (actual := _parse(reply)) is _NOT_JSON:
            return f"the reply differs from {path.name}: {repr(reply[:16384])[1:]}"
        return _difference(value, actual, "reply")

    # The same JSON can be many times longer when it is indented.
    return judge, limits.MIB + 16 * len(expected)

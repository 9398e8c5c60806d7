"""The times in a trace, from text to microseconds. The first of them set how all are read."""

import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from itertools import repeat
from operator import sub
from typing import Any, Literal, NamedTuple

import numpy as np

from servemark.core.tensors import Array

Kind = Literal["date", "epoch", "offset", "clock"]
SECOND = 1_000_000

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NUMBER = re.compile(r"[-+]?(?:\d[\d,]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
_SERIAL = re.compile(r"4\d{4}([.,]\d+)?")
"""The days since 1900, from 2009 to 2036."""
_PACKED_DATE = re.compile(r"20\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d([0-5]\d(\d{3}|\.\d+)?)?")
"""As a time since 1970, it would be in 1976 or in 2612."""
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?[eE]\+?(0?9|1\d)")
"""As a spreadsheet saves a long number."""
_CLOCK = re.compile(r"(\d{1,4}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)")
_DATE = re.compile(
    r"(?:[a-z]{3,9},? )??(\d{1,4}|[a-z]{3,9})([-/. ])(\d\d?|[a-z]{3,9}),?[-/. ](\d{1,4})"
    r"(?:[t:_]|,? +(?:@ )?)(\d\d?):(\d\d)(:\d\d(?:[.,]\d+)?)?\s?([ap]m)?"
    r" ?(z|utc|gmt|[-+]\d\d(?::?\d\d)?)?"
)
_EPOCHS = ((1e17, 1e-3), (1e14, 1), (1e11, 1e3), (1e8, 1e6))
"""From which number on a time since 1970 is in ns, µs, ms and s; and the microseconds in one."""


class Reader(NamedTuple):
    kind: Kind
    read: Callable[[Sequence[Any]], Array]
    """Raises ValueError, TypeError or OverflowError if any is not a time of that kind."""


class AmbiguousError(ValueError):
    """Its message says what could be meant, and the fix."""


def kind_of(value: object) -> Kind | None:
    text = str(value).strip().lower()
    if _NUMBER.fullmatch(text):
        whole = text.replace(",", "") if _GROUPED.fullmatch(text) else text.partition(",")[0]
        return "epoch" if float(whole) >= _EPOCHS[-1][0] else "offset"
    return "date" if _DATE.fullmatch(text) else "clock" if _CLOCK.fullmatch(text) else None


def begins_as_date(value: object) -> bool:
    return bool(_DATE.match(str(value).strip().lower()))


def reader(first: Sequence[Any], unit_us: float | None) -> Reader | None:
    """None if none of the first values is a time. Without a unit, an offset is in seconds."""
    texts = [str(value).strip() for value in first]
    example = next(filter(kind_of, texts), None)
    if example is None or (kind := kind_of(example)) is None:
        return None
    if kind == "date":
        return Reader(kind, _dates(example, texts))
    if kind == "clock":
        return Reader(kind, lambda values: np.array([*map(_clock, values)], np.int64))
    return Reader(kind, _numbers(example, texts, unit_us))


def _clock(text: str) -> int:
    if not (match := _CLOCK.fullmatch(str(text).strip())):
        raise ValueError(text)
    minutes = 60 * int(match[1]) + int(match[2])
    return round(SECOND * (60 * minutes + float(match[3].replace(",", "."))))


def _doubt(texts: Sequence[str], unit_us: float | None) -> str | None:
    """Why these numbers may not be the times that they seem."""
    if all(map(_ROUNDED.fullmatch, texts)):
        return "was rounded, as a spreadsheet does. Save the times with all their digits"
    if not unit_us and all(map(_PACKED_DATE.fullmatch, texts)):
        return "may be a date with no separators. Write it as 2026-01-31T12:00:00"
    if not unit_us and all(map(_SERIAL.fullmatch, texts)) and max(map(len, texts)) > 10:
        return "may be a spreadsheet's date. Format it as one, or name the column `timestamp_s`"
    return None


def _numbers(
    example: str, texts: Sequence[str], unit_us: float | None
) -> Callable[[Sequence[Any]], Array]:
    commas = [text for text in texts if "," in text]
    decimal = not all(map(_GROUPED.fullmatch, commas))
    grouped = not decimal and any("." in text or text.count(",") > 1 for text in commas)

    def number(value: object) -> float:
        if "," in (text := str(value).strip()) and _GROUPED.fullmatch(text) and not decimal:
            if not grouped:
                raise AmbiguousError("has a comma for thousands or for decimals. Write no commas")
            return float(text.replace(",", ""))
        return float(text.replace(",", "."))

    size = float(example.replace(",", "" if grouped else ".", -1 if grouped else 1).split(",")[0])
    scale = next((us for least, us in _EPOCHS if size >= least), SECOND)

    doubt = _doubt(texts, unit_us)

    def read(values: Sequence[Any]) -> Array:
        if doubt:
            raise AmbiguousError(doubt)
        try:
            found = np.fromiter(map(float, values), float, len(values))
        except ValueError:
            found = np.fromiter(map(number, values), float, len(values))
        with np.errstate(over="ignore"):
            found *= unit_us or scale
        if not (np.abs(found) < 2.0**60).all() or bool in set(map(type, values)):
            raise OverflowError
        whole: Array = np.rint(found).astype(np.int64)
        return whole

    return read


def _dates(example: str, texts: Sequence[str]) -> Callable[[Sequence[Any]], Array]:
    parts = [match for text in dict.fromkeys(texts) if (match := _DATE.fullmatch(text.lower()))]
    unsure = [it for it in parts if len(it[1]) < 3 and it[3].isdigit()]
    day_first = any(it[2] == "." or int(it[1]) > 12 for it in unsure)
    known = day_first or any(int(it[3]) > 12 for it in unsure)
    origin = datetime(1970, 1, 1, tzinfo=UTC if parts[0][9] else None)

    def iso(text: str) -> str:
        if not (match := _DATE.fullmatch(text.strip().lower())):
            raise ValueError(text)
        a, _, b, c, hour, minute, second, half, zone = match.groups("")
        if len(a) == 4 and a.isdigit():
            year, month, day = a, b, c
        elif a.isalpha() or b.isalpha():
            year, month, day = (c, a, b) if a.isalpha() else (c, b, a)
        elif known or match.group(1, 3, 4) == parts[0].group(1, 3, 4):
            year, month, day = (c, b, a) if day_first else (c, a, b)
        else:
            raise AmbiguousError("may have the day or the month first. Write it as 2026-01-31")
        if bool(zone) != bool(origin.tzinfo):
            raise AmbiguousError(
                f"and {example!r} differ in having a zone. Give one to all or none"
            )
        months = int(month) if month.isdigit() else _MONTHS.index(month[:3]) + 1
        hours = int(hour) % 12 + 12 * (half == "pm") if half else int(hour)
        date = f"{'20' * (len(year) == 2)}{year}-{months:02}-{day:0>2}"
        return f"{date}T{hours:02}:{minute}{second}{'Z' if zone.isalpha() else zone}"

    def since(texts: Sequence[str]) -> Array:
        spans = map(sub, map(datetime.fromisoformat, texts), repeat(origin))
        seconds = np.fromiter(map(timedelta.total_seconds, spans), float, len(texts))
        whole: Array = np.rint(seconds * SECOND).astype(np.int64)
        return whole

    def read(values: Sequence[Any]) -> Array:
        # Python would take a date with no time of day for midnight.
        if min(map(len, values)) >= len("2026-01-31 12:00"):
            try:
                return since(values)
            except (ValueError, TypeError):
                pass
        distinct = dict.fromkeys(values)
        found = dict(zip(distinct, since([iso(str(it)) for it in distinct]).tolist(), strict=True))
        return np.fromiter(map(found.__getitem__, values), np.int64, len(values))

    return read

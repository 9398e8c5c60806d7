"""Finds the time, and an LLM's lengths, in each line of a table, of JSON or of an access log."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice, repeat
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, NamedTuple

from pydantic_core import from_json

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.data.stamps import begins_as_date, kind_of

LINE_CHARACTERS = 16 * limits.MIB
DOCUMENT_CHARACTERS = 64 * limits.MIB
"""Of a JSON array, which has to be read whole."""
HEAD_LINES = 100
BLOCK = 500
"""Lines. With many more, Python's collector takes longer than the reading."""

_VAGUE = ("time", "offset", "t", "seconds", "times", "elapsed")
_TIMES = (
    *("msec", "arrival", "arrivals", "arrivaltime", "arrivedat", "timestamp", "timestamps", "ts"),
    *("starttime", "start", "startedat", "timeiso8601", "timelocal", "datetime", "epoch"),
    *(*_VAGUE, "receivedat", "createdat"),
)
"""The likeliest first. nginx's `request_time` is a duration, and is not among them."""
_UNITS = {
    **dict.fromkeys(("s", "sec", "secs", "seconds"), 1e6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e3),
    **dict.fromkeys(("us", "µs", "micros", "microseconds"), 1.0),
    **dict.fromkeys(("ns", "nanos", "nanoseconds"), 1e-3),
}
_LENGTHS = (
    ("inputlength", "outputlength"),
    ("contexttokens", "generatedtokens"),
    ("requesttokens", "responsetokens"),
    ("prompttokens", "outputtokens"),
    ("prompttokens", "completiontokens"),
    ("inputtokens", "outputtokens"),
)
_RATES = re.compile(
    r"[qrt]p[sm]|(req|request)s?(per)?(sec|second|min|minute)|(req|requestsper|reqper)s"
    r"|request(rate|count)|(n|num|total)?requests|(doc)?count(ofrecords)?|hits|invocations"
)
_VAGUE_RATES = ("rate", "throughput")
"""Among many columns, these may describe one request."""
_MOONCAKE, _BURSTGPT = _LENGTHS[0], _LENGTHS[2]
_IN_A_LOG = (
    r'(?:^|[\s\[",;|])(?:[\w.-]*(?:msec|time|ts)=)?(\d{10}\.\d{3,9})(?![\w.])',
    r"\[(\d\d/\w{3}/\d{4}:[\d:.]{8,18} [-+]\d{4})\]",
    r"(\d{4}[-/]\d\d[-/]\d\d[T\s]\d\d:\d\d:\d\d(?:\.\d+|,\d{3}(?= ))?(?:Z| ?[-+]\d\d:?\d\d)?)",
    r'^\s*"?(\d{10,19})[\s",;|]',
    r'^\s*"?([-+\d][^,;\t"\n]*)"?[\s,;]*$',
)
"""nginx's $msec, $time_local and $time_iso8601; a time since 1970 first; and a time alone."""
_BLANK = re.compile(r'[\s,;|"]*$|\s*#')


Block = tuple[Sequence[Any], ...]
"""Some lines' numbers, and then their values for each of the columns' `places`."""


class Columns(NamedTuple):
    places: tuple[int, ...] = (0,)
    """Of the time; then of the two lengths and the blocks' ids, if there are any."""
    unit_us: float | None = None
    day: int | None = None
    """Of the date, where the time is only that of the day."""
    marks_failures: bool = False
    """Whether an answer of no tokens stands for a request that failed."""
    named: bool = False
    """Whether the column's name says that it holds times."""
    rates: str | None = None
    """The name of a column which shows that a line stands for many requests."""
    like_mooncake: bool = False
    """Whether the unit is only assumed, as that trace's whole milliseconds."""


class Log(NamedTuple):
    columns: Columns
    blocks: Iterator[Block]
    noun: str = "line"


def read(file: IO[str], path: Path) -> Log:
    log = _log(file, path)
    if name := log.columns.rates:
        raise InputError(
            f"{path}: {name[:40]!r} seems to count requests, but a trace has a {log.noun} for each "
            "one. Give rates as stages, as in --stage 50:1m --stage 200:1m. If each "
            f"{log.noun} is one request, rename that column."
        )
    return log


def _log(file: IO[str], path: Path) -> Log:
    lines = chain.from_iterable(_texts(file, path))
    head = list(islice(lines, HEAD_LINES))
    lines, filled = chain(head, lines), [line for line in head if not _BLANK.match(line)]
    if not filled:
        raise InputError(f"{path} holds no times.")
    if re.match(r'\s*(\[\s*([{"]|]|$|[-+.\deE]+\s*(,|]\s*$))|{\s*$)', filled[0]):
        return _of_document(lines, path)
    if filled[0].lstrip().startswith("{"):
        return _of_records(_parsed(lines, path), path, "line")
    if table := _of_table(head, lines, path):
        return table
    for pattern in map(re.compile, _IN_A_LOG):
        found = [bool((it := pattern.search(line)) and kind_of(it[1])) for line in filled]
        if 2 * sum(found) >= len(found):
            return Log(Columns(), _matched(lines, pattern))
    raise _no_times(path, "line 1" if filled[0] is head[0] else "its start", filled[0])


def _no_times(path: Path, place: str, text: object) -> InputError:
    return InputError(
        f"{path}: no column of times was found from {place} on: {str(text).strip()[:100]!r}. Name "
        "one `timestamp`, with values like 2026-01-31T12:00:00.250Z, or seconds like 0.25."
    )


def _texts(file: IO[str], path: Path) -> Iterator[IO[str]]:
    before = 0
    while block := file.read(limits.MIB):
        rest = file.readline(DOCUMENT_CHARACTERS if block[0] == "[" else LINE_CHARACTERS)
        before += block.count("\n")
        if len(rest) >= LINE_CHARACTERS and not rest.endswith("\n") and file.read(1):
            limit = f"{len(rest) // limits.MIB} MiB"
            raise InputError(f"{path}: line {before + 1:,} is over the limit of {limit}.")
        before += 1
        yield io.StringIO(block + rest)


def _matched(lines: Iterator[str], pattern: re.Pattern[str]) -> Iterator[Block]:
    first = 1
    while batch := list(islice(lines, BLOCK)):
        numbers, matches = range(first, first := first + len(batch)), [*map(pattern.search, batch)]
        if all(matches) and "#" not in map(itemgetter(0), batch):
            yield numbers, [*map(itemgetter(1), matches)]  # type: ignore[arg-type]
            continue
        each = zip(numbers, batch, matches, strict=True)
        if kept := [(n, it[1] if it else s.strip()) for n, s, it in each if not _BLANK.match(s)]:
            yield tuple(zip(*kept, strict=True))


def _columns(names: Sequence[str], values: Sequence[Any]) -> Columns | None:
    words = [re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", n).lower()) for n in names]
    units = [_UNITS.get(it[-1]) if len(it) > 1 else None for it in words]
    bare = ["".join(it[:-1] if unit else it) for it, unit in zip(words, units, strict=True)]
    kinds = [kind_of(value) for value in values]
    named = [bare.index(name) for name in _TIMES if name in bare]
    # One that cannot be read is an error, and no reason to take a duration for the time.
    dates = [at for at, kind in enumerate(kinds) if kind == "date"]
    dates = dates or [at for at in named if begins_as_date(values[at])]
    days = [at for at, value in enumerate(values) if kind_of(f"{value} 00:00") == "date"]
    likely = dates or [
        at
        for at, kind in enumerate(kinds)
        if kind == "epoch" and (len(names) == 1 or re.search("time|date|unix|at$", bare[at]))
    ]
    day = None
    if "time" in bare and kinds[bare.index("time")] == "clock" and ("date" in bare or days):
        time, day = bare.index("time"), bare.index("date") if "date" in bare else days[0]
    elif absolute := [at for at in named if kinds[at] in ("date", "epoch")]:
        time = absolute[0]
    else:
        # Beside a date, a small number that is called `time` is a duration.
        vague = _VAGUE if likely else ("elapsed",) * (len(names) > 1)
        offsets = [at for at in named if kinds[at] and bare[at] not in vague]
        if not offsets and len(likely) != 1:
            return None
        time = (offsets or likely)[0]
    pair = next((pair for pair in _LENGTHS if set(pair) <= set(bare)), ())
    rest = [bare.index(name) for name in (*pair, "hashids") if pair and name in bare]
    mooncake = pair == _MOONCAKE or "hashids" in bare
    mooncake &= (bare[time], kinds[time], units[time]) == ("timestamp", "offset", None)
    unit_us = units[time] or (1e3 if mooncake else None)
    rates = (
        name
        for name, it, kind in zip(names, map("".join, words), kinds, strict=True)
        if kind == "offset" and (_RATES.fullmatch(it) or (it in _VAGUE_RATES and len(names) <= 3))
    )
    failures = pair == _BURSTGPT and not rest[2:]
    places = time, *rest
    return Columns(places, unit_us, day, failures, time in named, next(rates, None), mooncake)


def _of_table(head: Sequence[str], lines: Iterator[str], path: Path) -> Log | None:
    csv.field_size_limit(max(csv.field_size_limit(), LINE_CHARACTERS))
    found = [*_headers(head, ";,\t|"), *_headers(head, " ")]
    if not found:
        return None
    # A title may stand over a column of dates too, but does not name it.
    at, separator, names, columns = max(found, key=lambda header: header[3].named)
    return Log(columns, _rows(islice(lines, at + 1, None), separator, names, columns, at, path))


def _headers(head: Sequence[str], separators: str) -> Iterator[tuple[int, str, list[str], Columns]]:
    """The lines that hold no time, and stand over a column of times in one of the next few."""
    for at, line in enumerate(head):
        line = re.sub(r"^#\s*(Fields:\s*)?", "", line)
        split: dict[str, list[str]] = {it: next(_cells([line], it), []) for it in separators}
        separator, names = max(split.items(), key=lambda it: len(it[1]))
        if _BLANK.match(line) or any(kind_of(name) in ("date", "epoch") for name in names):
            continue
        after = (it for it in head[at + 1 :] if not _BLANK.match(it))
        for row in islice(_cells(after, separator), 5):
            fits = len(row) == len(names) or (separator != " " and 1 < len(row) < len(names))
            if fits and (columns := _columns(names[: len(row)], row)):
                yield at, separator, names, columns
                break


def _cells(lines: Any, separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _rows(
    lines: Iterator[str], separator: str, names: list[str], columns: Columns, top: int, path: Path
) -> Iterator[Block]:
    reader, width = _cells(lines, separator, strict=True), len(names)

    def starts(rows: Sequence[list[str]]) -> list[int]:
        return list(accumulate((1 + "".join(row).count("\n") for row in rows), initial=first))

    def is_data(row: list[str]) -> bool:
        # A spreadsheet's #N/A, or an id like #7, begins no comment.
        noted = row and row[0][:1] == "#" and (len(row) != width or row[0][1:2] in "# ")
        return any(row) and row != names and not noted

    while True:
        first, rows = top + 2 + reader.line_num, list[list[str]]()
        try:
            rows.extend(islice(reader, BLOCK))
        except csv.Error as error:
            place = f"{path}: line {starts(rows)[-1]:,}"
            raise InputError(f"{place} is not CSV: {error}. Check its quotes.") from None
        if not rows:
            return
        numbers: Sequence[int] = range(first, top + 2 + reader.line_num)
        plain = len(numbers) == len(rows) and set(map(len, rows)) == {width} and names not in rows
        if not (plain and all(map(any, rows)) and "#" not in "".join(map(itemgetter(0), rows))):
            numbers = [n for n, row in zip(starts(rows), rows, strict=False) if is_data(row)]
            rows = [row + [""] * (width - len(row)) for row in rows if is_data(row)]
        if rows:
            yield numbers, *_picked(columns, lambda at: map(itemgetter(at), rows))  # noqa: B023


def _picked(columns: Columns, column: Callable[[int], Iterable[Any]]) -> list[list[Any]]:
    values = [list(column(at)) for at in columns.places]
    if columns.day is not None:
        values[0] = list(map("{} {}".format, column(columns.day), values[0]))
    return values


def _parsed(lines: Iterator[str], path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, 1):
        try:
            yield number, from_json(line)
        except ValueError as error:
            if not _BLANK.match(line):
                cause = str(error).replace("line 1 ", "")
                raise InputError(f"{path}: line {number:,} is not valid JSON: {cause}.") from None


def _of_document(lines: Iterator[str], path: Path) -> Log:
    text = io.StringIO()
    for line in lines:
        if text.write(line) and text.tell() > DOCUMENT_CHARACTERS:
            raise InputError(
                f"{path} is over the limit of {DOCUMENT_CHARACTERS // limits.MIB} MiB for a JSON "
                "array. Write one object on each line."
            )
    whole = files.parse_json(text.getvalue().encode(), str(path))
    parts = whole.values() if isinstance(whole, dict) else [whole]
    if len(lists := [part for part in parts if isinstance(part, list) and part]) != 1:
        raise InputError(f"{path} holds no times. It must be one list, with an item per request.")
    records = (item if isinstance(item, dict) else {"time": item} for item in lists[0])
    return _of_records(enumerate(records, 1), path, "item")


def _of_records(records: Iterator[tuple[int, Any]], path: Path, noun: str) -> Log:
    head = list(islice(records, 5))
    for _, record in head:
        if isinstance(record, dict) and (columns := _columns([*record], [*record.values()])):
            break
    else:
        raise _no_times(path, f"{noun} {head[0][0]}", json.dumps(head[0][1]))
    names, rest = list(record), chain(head, records)
    key = names[columns.places[0]]

    def block(numbers: Sequence[int], found: Sequence[Any]) -> Block:
        for number, it in zip(numbers, found, strict=True):
            if type(it) is not dict or key not in it:
                raise InputError(f"{path}: {noun} {number:,} has no {key!r}. Correct it.")
        return numbers, *_picked(columns, lambda at: map(dict.get, found, repeat(names[at])))

    batches = iter(lambda: list(islice(rest, BLOCK)), [])
    return Log(columns, (block(*zip(*batch, strict=True)) for batch in batches), noun)

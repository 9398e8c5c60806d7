"""Reads when each request of a trace arrived, a block of lines at a time."""

import io
import lzma
import zipfile
import zlib
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from servemark.core import files, units
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import logs, stamps
from servemark.data.stamps import SECOND

MOST_REQUESTS = 50_000_000
MOST_BLOCK_IDS = 100_000_000
MOST_TOKENS = 10_000_000
MOST_DAYS = 400
_FAULTS = (ValueError, TypeError, OverflowError)


@dataclass(frozen=True)
class Blocks(Sequence[Sequence[int]]):
    """Each request's ids, kept in one array: as Python's numbers they take five times the room."""

    ids: "array[int]"
    spans: Array

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, spans=self.spans[index])
        return tuple(self.ids[slice(*self.spans[index])])


@dataclass(frozen=True)
class Arrivals:
    """In order of time."""

    times_us: Array
    grain_us: int
    """A second or a minute, if the file's clock tells nothing finer. Otherwise zero."""
    prompt_tokens: Sequence[int]
    output_tokens: Sequence[int]
    blocks: Sequence[Sequence[int]]


def read(path: Path) -> Arrivals:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers", ".parquet", ".pq"):
        raise InputError(f"{path} is not text. Save it as CSV.")
    unpack = files.UNPACKERS.get(path.suffix.lower())
    try:
        with unpack(path) if unpack else path.open("rb") as raw:
            wide = raw.peek(2)[:2] in (b"\xff\xfe", b"\xfe\xff")
            # Only the times are read, so a stray byte in a log's other fields does no harm.
            with io.TextIOWrapper(raw, "utf-16" if wide else "utf-8-sig", "replace") as text:
                return _gather(logs.read(text, path), path)
    except (OSError, EOFError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {cause}. Check the path and the file.") from None


def _gather(log: logs.Log, path: Path) -> Arrivals:
    times, ids, lengths = array("q"), array("Q"), [array("i"), array("i"), array("i")]
    reader, extremes, grain_us = None, list[tuple[int, int]](), 60 * SECOND

    def converted(convert: Callable[[Any], Any], values: Sequence[Any], wanted: str) -> Any:
        try:
            return convert(values)
        except _FAULTS:
            for number, value in zip(numbers, values, strict=True):
                try:
                    convert([value])
                except _FAULTS as error:
                    known = isinstance(error, stamps.AmbiguousError)
                    fault = error if known else f"is not {wanted}. Correct or remove it"
                    place = f"{path}: {log.noun} {number:,}"
                    raise InputError(f"{place}: {str(value)[:100]!r} {fault}.") from None
            raise

    for numbers, texts, *rest in log.blocks:
        if not (reader := reader or stamps.reader(texts, log.columns.unit_us)):
            raise InputError(
                f"{path}: {log.noun} {numbers[0]}: {texts[0]!r:.100} is not a time. Write it like "
                "2026-01-31T12:00:00+01:00, or in seconds."
            )
        found = converted(reader.read, texts, "a time like the others")
        if log.columns.like_mooncake and len(odd := np.flatnonzero(found % 1000)):
            raise InputError(
                f"{path}: {log.noun} {numbers[odd[0]]:,}: {texts[odd[0]]!r:.100} may be seconds, "
                "or milliseconds as in Mooncake's trace. Name it `timestamp_s` or `timestamp_ms`."
            )
        extremes += [(int(found[at]), numbers[at]) for at in (found.argmin(), found.argmax())]
        if not grain_us % SECOND:
            grain_us = int(np.gcd.reduce(found, initial=grain_us))
        counts = [converted(_counts, values, "a number of tokens") for values in rest[:2]]
        if len(rest) > 2:
            lists = converted(_ids, rest[2], "a list of whole numbers")
            counts.append(np.array([*map(len, lists)], np.int32))
            ids.frombytes(b"".join(lists))
        kept = counts[1] > 0 if log.columns.marks_failures else slice(None)
        for column, values in zip([times, *lengths], [found, *counts], strict=False):
            column.frombytes(values[kept].tobytes())
        if len(times) > MOST_REQUESTS or len(ids) > MOST_BLOCK_IDS:
            raise InputError(
                f"{path} is over the limit of {MOST_REQUESTS:,} requests or {MOST_BLOCK_IDS:,} "
                "block ids. Give a part of it."
            )
    if not (reader and times):
        raise InputError(f"{path} holds no requests to replay.")
    (first, at_first), (last, at_last) = min(extremes), max(extremes)
    ends = f"{log.noun} {at_first:,} and {log.noun} {at_last:,}"
    apart = f"{path}: {ends} are {units.duration((last - first) / SECOND)} apart"
    if last - first > MOST_DAYS * 86_400 * SECOND:
        raise InputError(f"{apart}, over the limit of {MOST_DAYS} days. Check those two times.")
    if reader.kind == "clock" and last - first > 43_200 * SECOND and at_last < at_first:
        raise InputError(f"{apart}, or the trace passes midnight. Give the times their dates.")
    relative = reader.kind == "offset"
    if grain_us % SECOND or (relative and (log.columns.unit_us or SECOND) < SECOND):
        grain_us = 0
    elif grain_us < 60 * SECOND or relative or first == last:
        grain_us = SECOND
    return _in_order(np.frombuffer(times, np.int64), grain_us, lengths, ids)


def _counts(values: Sequence[Any]) -> Array:
    found = np.fromiter(map(float, values), float, len(values))
    if not ((found >= 0) & (found <= MOST_TOKENS) & (found == np.floor(found))).all():
        raise ValueError
    return found.astype(np.int32)


def _ids(values: Sequence[Any]) -> list["array[int]"]:
    lists = (from_json(it) if isinstance(it, str) else it or () for it in values)
    # Some traces write their 64-bit hashes with a sign.
    return [array("Q", [int(number) % 2**64 for number in it]) for it in lists]


def _in_order(
    times: Array, grain_us: int, lengths: list["array[int]"], ids: "array[int]"
) -> Arrivals:
    prompts, outputs, sizes = (np.frombuffer(it, np.int32) for it in lengths)
    spans = np.stack([sizes.cumsum() - sizes, sizes.cumsum()], axis=1)
    if len(prompts) and (times[1:] < times[:-1]).any():
        order = times.argsort(kind="stable")
        for column in (prompts, outputs, spans):
            column[:] = column[order[: len(column)]]
    times.sort()
    return Arrivals(times, grain_us, lengths[0], lengths[1], Blocks(ids, spans) if ids else ())

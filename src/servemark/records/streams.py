"""What the engine saw of streams. Parts of one load merge exactly."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

from servemark.records import histogram
from servemark.records.histogram import Histogram


@dataclass(frozen=True)
class Streams:
    """Each histogram has a value for each stream that succeeded and has one, but for `gap`."""

    ttft: Histogram
    tpot: Histogram
    gap: Histogram
    """Between any two chunks of a stream, even one that then failed."""
    stall: Histogram
    """A stream's longest gap."""
    output_tokens: Histogram
    """This and the next two hold counts, where a histogram's fields say nanoseconds."""
    prompt_tokens: Histogram
    cached_tokens: Histogram
    prefill: Histogram
    decode: Histogram
    """These two by the server's own account."""
    chunks: int
    counted: int
    """Streams whose tokens the server counted. In the others, a chunk is taken for a token."""
    buffered: int
    """Streams of several tokens that all came at once."""


class Transcript(NamedTuple):
    """A request as it was sent, and its reply. It is never stored."""

    request: int
    body: bytes
    reply: bytes


@dataclass(frozen=True)
class Divergence:
    """Where two answers to one prompt part, and how each goes on."""

    part: str
    """`reasoning`, `text` or `tool calls`."""
    at: int
    """How many characters of that part they share."""
    before: str
    first: str
    second: str


@dataclass(frozen=True)
class Agreement:
    compared: int
    different: int
    median_at: int | None = None
    """Of those that differ, how many characters they share first, the reasoning included."""
    examples: tuple[Divergence, ...] = ()
    unanswered: int = 0
    """Prompts that failed when asked again, and so were not compared."""
    unsteady: int = 0
    """Of those that differ, how many also differ between two askings alone."""


class Lengths(NamedTuple):
    """The tokens that were asked for, which are never reported as counted."""

    prompt: float | None = None
    output: float | None = None


def untimed(stream: Streams | None) -> Streams | None:
    """Of replies that came in one piece, which tell nothing but what the server counted."""
    if not stream or stream.counted < max(1, stream.output_tokens.count):
        return None
    none = Histogram()
    return replace(stream, ttft=none, tpot=none, gap=none, stall=none, chunks=0, buffered=0)


def merge(parts: Iterable[Streams | None]) -> Streams | None:
    if not (present := [part for part in parts if part]):
        return None
    columns: dict[str, list[Any]] = {
        field.name: [getattr(part, field.name) for part in present] for field in fields(Streams)
    }
    merged: dict[str, Any] = {
        name: sum(values) if isinstance(values[0], int) else histogram.merge(values)
        for name, values in columns.items()
    }
    return Streams(**merged)

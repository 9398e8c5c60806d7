"""How some of a load's requests ended: those of one route, one stage or one second."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest

from servemark.records import histogram, streams
from servemark.records.histogram import Histogram
from servemark.records.streams import Streams


@dataclass(frozen=True)
class Score:
    unsent: int = 0
    failed: int = 0
    replied: int = 0
    good: int = 0
    """Replies that kept to every limit of the load's objective, and were not found wrong."""
    late: tuple[int, ...] = ()
    """Replies that missed each limit, up to the last that any missed."""
    wrong: int = 0
    """Of those replied. Replies are judged after the run, when their second is not known."""
    verified: int = 0
    unjudged: int = 0
    """These two are known only of a group."""

    @property
    def due(self) -> int:
        return self.unsent + self.failed + self.replied

    @property
    def errors(self) -> int:
        return self.unsent + self.failed + self.wrong


@dataclass(frozen=True)
class Stretch:
    """One stage of a load: the requests that were due in it."""

    score: Score = Score()
    latency: Histogram = Histogram()  # noqa: RUF009 - frozen, so sharing it is safe
    finished: int = 0
    """Replies that came during it, whenever they were due."""
    stream: Streams | None = None


def total(scores: Iterable[Score]) -> Score:
    parts = list(scores)
    return Score(
        sum(it.unsent for it in parts),
        sum(it.failed for it in parts),
        sum(it.replied for it in parts),
        sum(it.good for it in parts),
        tuple(map(sum, zip_longest(*(it.late for it in parts), fillvalue=0))),
        sum(it.wrong for it in parts),
        sum(it.verified for it in parts),
        sum(it.unjudged for it in parts),
    )


def merge(lists: Iterable[tuple[Score, ...]]) -> tuple[Score, ...]:
    return tuple(map(total, zip_longest(*lists, fillvalue=Score())))


def merge_stages(lists: Iterable[tuple[Stretch, ...]]) -> tuple[Stretch, ...]:
    return tuple(
        Stretch(
            total(it.score for it in same),
            histogram.merge(it.latency for it in same),
            sum(it.finished for it in same),
            streams.merge(it.stream for it in same),
        )
        for same in zip_longest(*lists, fillvalue=Stretch())
    )

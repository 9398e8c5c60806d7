"""What a load generator saw. Measurements of one window merge exactly."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

from servemark.records import histogram, scores, streams, throughput
from servemark.records.histogram import Histogram
from servemark.records.scores import Score, Stretch
from servemark.records.streams import Streams, Transcript
from servemark.records.throughput import Course, Reply

INTERRUPTED = "interrupted"
"""Why a load that the user ended is `incomplete`."""
MESSAGES_PER_CODE, SHOWN_PER_CODE = 100, 5
"""How many are counted apart, and how many of those a table lists."""
VARIOUS = "other messages, such as: "
"""Begins the message of a failure that stands for all those of its code that found no room."""


@dataclass(frozen=True)
class Failure:
    kind: str
    """The failure class, the same on every stack: `timeout`, `rejected` and so on."""
    code: str
    """What the wire said: `HTTP 503`, `gRPC UNAVAILABLE`, or the class again if it said nothing."""
    message: str
    count: int

    @property
    def cause(self) -> str:
        return f"{self.code}: {self.message}"


@dataclass(frozen=True)
class Second:
    """What finished in one second of the window. Replies are judged later, so wrong ones are in."""

    failed: int
    latency: Histogram


class Sample(NamedTuple):
    request: int
    start_ns: int
    latency_ns: int
    failure_code: str | None
    failure_message: str | None = None


class Credit(NamedTuple):
    """The correct replies that a window is worth at the server's steady rate."""

    replies: float
    doubt: float
    """By how many that may be off, because the run was short."""


@dataclass(frozen=True)
class Measurement:
    """Counts and latencies cover the requests that started in the window, and
    `sent == ok + wrong + unjudged + failed`. `ok_in_window` counts the correct replies that
    finished in it."""

    url: str = ""
    worker: str | None = None
    """The Dask worker that generated it, if any."""
    window_s: float = 0.0
    last_finish_s: float = 0.0
    sent: int = 0
    ok: int = 0
    wrong: int = 0
    verified: int = 0
    unsent: int = 0
    ok_in_window: int = 0
    judged: bool = False
    wrong_example: str | None = None
    failures: tuple[Failure, ...] = ()
    offered_rps: float | None = None
    latency_by_group: tuple[Histogram, ...] = ()
    seconds: tuple[Second, ...] = ()
    samples: tuple[Sample, ...] = ()
    connections: int = 0
    reconnects: int = 0
    retries: int = 0
    peak_in_flight: int = 0
    mean_in_flight: float = 0.0
    exchanges: int = 0
    """Requests including the warm-up's: what the byte counts cover."""
    bytes_out: int = 0
    bytes_in: int = 0
    lag: Histogram = Histogram()  # noqa: RUF009 - frozen, so sharing it is safe
    cpu_s: float = 0.0
    busy_share: float = 0.0
    """The share of its time that the busiest generator thread spent computing."""
    incomplete: str | None = None
    """Why the load ended before it was meant to."""
    unjudged: int = 0
    """Replies that there was no room to keep for the judge."""
    credited: Credit | None = None
    """Absent from what 0.2.0 stored. Read `credit`."""
    kept_connections: int = 0
    """Over HTTP: those that had been answered and were still open when the sending ended."""
    yielded_connections: int = 0
    """Idle ones that we closed because the server seemed to be waiting on them."""
    scores: tuple[Score, ...] = ()
    """By group."""
    routes: tuple[str, ...] = ()
    """The groups' names, if they have results of their own."""
    stages: tuple[Stretch, ...] = ()
    arrivals: tuple[Score, ...] = ()
    """By the second in which they were due. Only of a load with a shape or an objective."""
    failed_latency: Histogram = Histogram()  # noqa: RUF009
    stream: Streams | None = None
    streamed: int = 0
    """Replies whose type says that they are streams, though they were not read as such."""
    transcripts: tuple[Transcript, ...] = ()

    def __post_init__(self) -> None:
        # 0.2.0 counted unjudged replies as ok.
        if self.judged and self.credited is None and self.verified < self.ok:
            object.__setattr__(self, "unjudged", self.ok - self.verified)
            object.__setattr__(self, "ok", self.verified)

    @property
    def accepted(self) -> int:
        """The ok replies, and the unjudged ones too if no judged one was wrong."""
        return self.ok + (0 if self.wrong_example else self.unjudged)

    @property
    def failed(self) -> int:
        return sum(failure.count for failure in self.failures)

    @property
    def failed_by_kind(self) -> dict[str, int]:
        counts: Counter[str] = Counter()
        for failure in self.failures:
            counts[failure.kind] += failure.count
        return dict(counts)

    @property
    def ok_share(self) -> float:
        return self.accepted / ((self.sent + self.unsent) or 1)

    @property
    def latency(self) -> Histogram:
        return histogram.merge(self.latency_by_group)

    @property
    def credit(self) -> Credit:
        return self.credited or _credit_of_old(self)

    @property
    def throughput_rps(self) -> float:
        return self.credit.replies / self.window_s if self.window_s else 0.0

    @property
    def goodput_rps(self) -> float:
        """The part of the throughput that kept to every limit of the load's objective."""
        whole = scores.total(self.scores)
        return self.throughput_rps * whole.good / ((whole.replied - whole.wrong) or 1)


def _credit_of_old(seen: Measurement) -> Credit:
    """From the samples, if they hold the whole run. Otherwise the plain count stays."""
    replied = seen.ok + seen.wrong + seen.unjudged
    counted = seen.ok_in_window * seen.accepted / (seen.ok + seen.unjudged or 1)
    counted = counted if seen.wrong_example else seen.ok_in_window
    # The window's edges can cost it what was in flight.
    at_edges = seen.mean_in_flight * seen.accepted / (seen.sent or 1)
    whole = len(seen.samples) == seen.sent == seen.exchanges
    if not (whole and replied) or at_edges < 0.01 * counted:
        return Credit(counted, at_edges)
    starts = [sample.start_ns / 1e9 for sample in seen.samples]
    finishes = [(sample.start_ns + sample.latency_ns) / 1e9 for sample in seen.samples]
    each = zip(starts, finishes, seen.samples, strict=True)
    replies = [Reply(start, finish) for start, finish, it in each if not it.failure_code]
    sending_s = seen.window_s if seen.last_finish_s > seen.window_s else max(starts)
    unreplaced = sorted(finishes)[-max(1, seen.peak_in_flight) :]
    thinned_s = None if "abandoned" in seen.failed_by_kind else unreplaced[0]
    course = Course(replies, seen.window_s, sending_s, thinned_s, seen.latency.min_ns / 1e9)
    if seen.offered_rps is None:
        rate = throughput.of_closed_loop(course)
    else:
        rate = throughput.of_open_loop(
            course, seen.offered_rps, replied / (seen.sent + seen.unsent)
        )
    worth = rate.rps * seen.window_s * seen.accepted / replied
    # A published figure that was within the promised 5% stays as it was.
    return Credit(counted if abs(worth - counted) <= 0.05 * worth else worth, worth * rate.doubt)


_ADDED = (
    *("sent", "ok", "wrong", "verified", "unsent", "ok_in_window", "cpu_s"),
    *("connections", "reconnects", "retries", "peak_in_flight", "exchanges"),
    *("bytes_out", "bytes_in", "unjudged", "kept_connections", "yielded_connections", "streamed"),
)


def merge(parts: Sequence[Measurement]) -> Measurement:
    if len(parts) < 2:
        return parts[0] if parts else Measurement()
    window_s = max(part.window_s for part in parts)
    added: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in _ADDED}
    offered = [part.offered_rps for part in parts if part.offered_rps is not None]
    groups = zip_longest(*(part.latency_by_group for part in parts), fillvalue=Histogram())
    seconds = zip_longest(*(part.seconds for part in parts), fillvalue=Second(0, Histogram()))
    samples = (sample for part in parts for sample in part.samples)
    return Measurement(
        **added,
        url=" ".join(dict.fromkeys(url for part in parts for url in part.url.split())),
        credited=Credit(*map(sum, zip(*(part.credit for part in parts), strict=True))),
        window_s=window_s,
        last_finish_s=max(part.last_finish_s for part in parts),
        judged=any(part.judged for part in parts),
        wrong_example=next((part.wrong_example for part in parts if part.wrong_example), None),
        failures=merge_failures(failure for part in parts for failure in part.failures),
        offered_rps=sum(offered) if offered else None,
        latency_by_group=tuple(histogram.merge(group) for group in groups),
        seconds=tuple(map(_together, seconds)),
        samples=tuple(sorted(samples, key=lambda sample: sample.start_ns)),
        mean_in_flight=sum(p.mean_in_flight * p.window_s for p in parts) / (window_s or 1),
        lag=histogram.merge(part.lag for part in parts),
        busy_share=max(part.busy_share for part in parts),
        incomplete=next((part.incomplete for part in parts if part.incomplete), None),
        scores=scores.merge(part.scores for part in parts),
        routes=max(part.routes for part in parts),
        stages=scores.merge_stages(part.stages for part in parts),
        arrivals=scores.merge(part.arrivals for part in parts),
        failed_latency=histogram.merge(part.failed_latency for part in parts),
        stream=streams.merge(part.stream for part in parts),
        transcripts=tuple(it for part in parts for it in part.transcripts),
    )


def chain(rounds: Sequence[Measurement]) -> Measurement:
    """Of windows that followed each other, on a clock that stood still between them."""
    window_s, start_s, samples = sum(it.window_s for it in rounds), 0.0, []
    seconds: dict[int, list[Second]] = {}
    for it in rounds:
        samples += [s._replace(start_ns=s.start_ns + round(start_s * 1e9)) for s in it.samples]
        for index, second in enumerate(it.seconds[: math.ceil(it.window_s)]):
            seconds.setdefault(int(start_s + index + 1e-6), []).append(second)
        start_s += it.window_s
    whole = merge(rounds)
    # Each round is off in its own direction.
    doubt = math.hypot(*(it.credit.doubt for it in rounds))
    return replace(
        whole,
        credited=Credit(whole.credit.replies, doubt),
        connections=max(it.connections for it in rounds),
        kept_connections=rounds[-1].kept_connections,
        worker=rounds[0].worker,
        window_s=window_s,
        last_finish_s=window_s - rounds[-1].window_s + rounds[-1].last_finish_s,
        seconds=tuple(map(_together, seconds.values())),
        samples=tuple(samples),
        arrivals=(),
        offered_rps=whole.offered_rps
        and sum((it.offered_rps or 0) * it.window_s for it in rounds) / (window_s or 1),
        peak_in_flight=max(it.peak_in_flight for it in rounds),
        mean_in_flight=sum(it.mean_in_flight * it.window_s for it in rounds) / (window_s or 1),
        busy_share=sum(it.busy_share * it.window_s for it in rounds) / (window_s or 1),
    )


def _together(same: Sequence[Second]) -> Second:
    return Second(sum(s.failed for s in same), histogram.merge(s.latency for s in same))


def merge_failures(
    failures: Iterable[Failure], most: int = MESSAGES_PER_CODE
) -> tuple[Failure, ...]:
    """One entry for each of a code's `most` commonest messages, and one for the rest of them."""
    counts: Counter[tuple[str, str, str]] = Counter()
    for failure in failures:
        counts[failure.kind, failure.code, failure.message] += failure.count
    named: Counter[tuple[str, str]] = Counter()
    merged, rest = [], dict[tuple[str, str], Failure]()
    for (kind, code, message), count in counts.most_common():
        if not message.startswith(VARIOUS) and named[kind, code] < most:
            named[kind, code] += 1
            merged.append(Failure(kind, code, message, count))
        else:
            first = Failure(kind, code, VARIOUS + message.removeprefix(VARIOUS), 0)
            known = rest.get((kind, code), first)
            rest[kind, code] = replace(known, count=known.count + count)
    return tuple(sorted([*merged, *rest.values()], key=lambda failure: -failure.count))


def merge_by(field: str, parts: Sequence[Measurement]) -> dict[str, Measurement]:
    """One measurement for each `url`, or for each `worker`."""
    values = dict.fromkeys(getattr(part, field) for part in parts)
    return {v: merge([part for part in parts if getattr(part, field) == v]) for v in values if v}

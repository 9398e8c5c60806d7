"""What a load generator saw. Measurements of one window merge exactly."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, NamedTuple

from servemark.core import histogram
from servemark.core.histogram import Histogram

INTERRUPTED = "interrupted"
"""Why a load that the user ended is `incomplete`."""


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


@dataclass(frozen=True)
class Measurement:
    """Counts and latencies cover the requests that started in the window, and
    `sent == ok + wrong + failed`. `ok_in_window` counts the correct replies that finished in it."""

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
        return self.ok / ((self.sent + self.unsent) or 1)

    @property
    def latency(self) -> Histogram:
        return histogram.merge(self.latency_by_group)

    @property
    def throughput_rps(self) -> float:
        return self.ok_in_window / self.window_s if self.window_s else 0.0


_ADDED = (
    *("sent", "ok", "wrong", "verified", "unsent", "ok_in_window", "cpu_s"),
    *("connections", "reconnects", "retries", "peak_in_flight", "exchanges"),
    *("bytes_out", "bytes_in"),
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
        window_s=window_s,
        last_finish_s=max(part.last_finish_s for part in parts),
        judged=any(part.judged for part in parts),
        wrong_example=next((part.wrong_example for part in parts if part.wrong_example), None),
        failures=merge_failures(failure for part in parts for failure in part.failures),
        offered_rps=sum(offered) if offered else None,
        latency_by_group=tuple(histogram.merge(group) for group in groups),
        seconds=tuple(
            Second(sum(s.failed for s in same), histogram.merge(s.latency for s in same))
            for same in seconds
        ),
        samples=tuple(sorted(samples, key=lambda sample: sample.start_ns)),
        mean_in_flight=sum(p.mean_in_flight * p.window_s for p in parts) / (window_s or 1),
        lag=histogram.merge(part.lag for part in parts),
        busy_share=max(part.busy_share for part in parts),
        incomplete=next((part.incomplete for part in parts if part.incomplete), None),
    )


def merge_failures(failures: Iterable[Failure]) -> tuple[Failure, ...]:
    """One entry per class and code, with the first message; the most frequent first."""
    merged: dict[tuple[str, str], Failure] = {}
    for failure in failures:
        first = merged.setdefault((failure.kind, failure.code), replace(failure, count=0))
        merged[failure.kind, failure.code] = replace(first, count=first.count + failure.count)
    return tuple(sorted(merged.values(), key=lambda failure: -failure.count))


def merge_by(field: str, parts: Sequence[Measurement]) -> dict[str, Measurement]:
    """One measurement for each `url`, or for each `worker`."""
    values = dict.fromkeys(getattr(part, field) for part in parts)
    return {v: merge([part for part in parts if getattr(part, field) == v]) for v in values if v}

"""Latency histograms as the engine packs them. They merge exactly."""

import math
import struct
import zlib
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, ClassVar


@dataclass(frozen=True)
class Histogram:
    """`buckets` is zlib over little-endian u64 pairs: gap from the previous value, and count."""

    buckets: bytes = zlib.compress(b"")
    count: int = 0
    total_ns: int = 0
    min_ns: int = 0
    max_ns: int = 0

    __pydantic_config__: ClassVar[Any] = {"ser_json_bytes": "base64", "val_json_bytes": "base64"}

    def counts(self) -> dict[int, int]:
        """How many latencies fell in each bucket, by the bucket's middle, in ascending order."""
        pairs = list(struct.iter_unpack("<QQ", zlib.decompress(self.buckets)))
        values = accumulate(gap for gap, _ in pairs)
        return {value: count for value, (_, count) in zip(values, pairs, strict=True)}

    def percentiles_ns(self, percents: Sequence[float]) -> list[int]:
        """Nearest-rank percentiles. The histogram must not be empty."""
        counts = self.counts()
        values, reached = list(counts), list(accumulate(counts.values()))
        # In floating point, 99.9% of 1,000 rounds up to rank 1,000.
        ranks = (math.ceil(Fraction(str(percent)) * self.count / 100) for percent in percents)
        return [
            self.max_ns
            if rank == self.count
            else min(max(values[bisect_left(reached, rank)], self.min_ns), self.max_ns)
            for rank in ranks
        ]

    def percentile_ms(self, percent: float) -> float:
        return self.percentiles_ns([percent])[0] / 1e6 if self.count else 0.0

    @property
    def mean_ms(self) -> float:
        return self.total_ns / self.count / 1e6 if self.count else 0.0

    def count_over(self, limit_ns: float) -> int:
        if self.max_ns <= limit_ns:
            return 0
        return sum(count for value, count in self.counts().items() if value > limit_ns)

    def binned(self, upper_edges_ns: Sequence[float]) -> list[int]:
        """Counts up to each edge; the last bin also takes whatever lies beyond."""
        bins = [0] * len(upper_edges_ns)
        for value, count in self.counts().items():
            bins[min(bisect_left(upper_edges_ns, value), len(bins) - 1)] += count
        return bins


def pack(counts: Mapping[int, int]) -> bytes:
    steps = pairwise([0, *sorted(counts)])
    return zlib.compress(b"".join(struct.pack("<QQ", b - a, counts[b]) for a, b in steps))


def merge(histograms: Iterable[Histogram]) -> Histogram:
    parts = [part for part in histograms if part.count]
    if len(parts) < 2:
        return parts[0] if parts else Histogram()
    counts: Counter[int] = Counter()
    for part in parts:
        counts.update(part.counts())
    return Histogram(
        pack(counts),
        sum(part.count for part in parts),
        sum(part.total_ns for part in parts),
        min(part.min_ns for part in parts),
        max(part.max_ns for part in parts),
    )

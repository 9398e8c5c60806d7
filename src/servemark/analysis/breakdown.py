"""One measurement, by latency and by request."""

import math

from servemark.records.histogram import Histogram
from servemark.records.measurement import Measurement

MOST_BINS = 12


def bins(latency: Histogram) -> list[tuple[float, int, float]]:
    """Each bin's upper edge in ms, its count, and that over the fullest bin's.

    The bins are of equal ratio, so that a long tail does not squeeze the body into one.
    """
    least = max(latency.min_ns, 1)
    growth = max(latency.max_ns / least, 1)
    number = max(1, min(MOST_BINS, math.ceil(math.log(growth, 1.02))))
    edges = [least * growth ** ((step + 1) / number) for step in range(number)]
    counts = latency.binned(edges)
    return [(edge / 1e6, n, n / max(counts)) for edge, n in zip(edges, counts, strict=True)]


def bytes_per_request(seen: Measurement) -> tuple[float, float]:
    """Out and in, with headers."""
    return seen.bytes_out / (seen.exchanges or 1), seen.bytes_in / (seen.exchanges or 1)

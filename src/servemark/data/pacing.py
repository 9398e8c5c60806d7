"""Arithmetic on a trace's times: when each request is due, and how busy it gets."""

import io
import math

import numpy as np

from servemark.core.tensors import Array
from servemark.data.arrivals import Arrivals

NS = 10**9
BLOCK = 1 << 18
STRETCHES_S = (21_600, 3600, 900, 300, 120, 60, 30, 15, 10, 5, 3, 2, 1)
FALSE_PEAKS = 0.001
"""A bound on the chance that steady Poisson traffic is taken to have a peak of a given length."""


def due(arrivals: Arrivals, speed: float) -> bytes:
    """As `Delivery.times`. Requests that share a coarse stamp are spread evenly over its grain."""
    stamps, written = arrivals.times_us, io.BytesIO()
    for start in range(0, len(stamps), BLOCK):
        block = stamps[start : start + BLOCK]
        offsets = (block - stamps[0]).astype(float)
        if arrivals.grain_us:
            first, after = stamps.searchsorted(block, "left"), stamps.searchsorted(block, "right")
            places = np.arange(start, start + len(block)) - first
            offsets += arrivals.grain_us * places / (after - first)
        written.write(np.rint(offsets * (1000 / speed)).astype("<u8").tobytes())
    return written.getvalue()


def as_array(times: bytes) -> Array:
    return np.frombuffer(times, "<i8")


def busiest(times: Array, seconds: float) -> int:
    """The most arrivals in a stretch so long. Of a large trace, only some starts are tried."""
    starts = np.arange(0, len(times), len(times) // BLOCK + 1)
    return int((times.searchsorted(times[starts] + round(seconds * NS)) - starts).max())


def peak(times: Array, seconds: float) -> tuple[float, float]:
    """The Poisson rate that the trace amounts to at its busiest, and how long that lasts.

    A capacity is measured under Poisson arrivals, and so allows for their clumps already. A
    shorter stretch is the peak only if chance at the longer one's rate cannot explain it.
    """
    rps, lasting_s = len(times) / seconds, seconds
    for stretch_s in (it for it in STRETCHES_S if it < seconds):
        count, expected = busiest(times, stretch_s), rps * stretch_s
        # Chernoff: a Poisson count reaches this one with a chance under exp(-surprise).
        surprise = count * math.log(count / expected) - count + expected
        if count > expected and surprise > math.log(seconds / stretch_s / FALSE_PEAKS):
            rps, lasting_s = count / stretch_s, stretch_s
    return rps, lasting_s


def counts(times: Array, seconds: float, step_s: float) -> tuple[int, ...]:
    starts = np.arange(math.ceil(round(seconds / step_s, 9))) * round(step_s * NS)
    return tuple(np.diff(times.searchsorted(starts), append=len(times)).tolist())

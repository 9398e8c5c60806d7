"""What a server used during the window, from the monitor's samples."""

import statistics
from bisect import bisect_left
from collections.abc import Sequence

from servemark.records.measured import Usage
from servemark.records.measurement import INTERRUPTED, Measurement

FIGURES = (
    *("cpu_cores", "cpu_ms_per_request", "peak_rss_bytes"),
    *("gpu_percent", "peak_gpu_bytes", "gpu_joules_per_request"),
)
_ROUNDING = 0.05


def _per_second(totals: Sequence[tuple[float, float]], window_s: float) -> float | None:
    """How fast a running total grew, over as much of the window as its samples span.

    Unknown if the total fell, as when a process ends or restarts. A dip of one sample is only a
    child's time on its way to its parent's account.
    """
    for index, (moment, total) in enumerate(totals[:-1]):
        following = max(later for _, later in totals[index + 1 : index + 3])
        if totals[index + 1][0] > 0 and moment < window_s and following < total - _ROUNDING:
            return None

    def at(moment: float) -> float:
        after = max(1, bisect_left(totals, moment, key=lambda sample: sample[0]))
        (t0, v0), (t1, v1) = totals[after - 1], totals[after]
        return v0 + (v1 - v0) * (moment - t0) / (t1 - t0 or 1)

    begin, end = max(0, totals[0][0]), min(window_s, totals[-1][0])
    return max(0, at(end) - at(begin)) / (end - begin)


def _per_request(totals: Sequence[tuple[float, float]], seen: Measurement) -> float | None:
    span_s, rate = seen.window_s, seen.throughput_rps
    if seen.accepted and seen.exchanges == seen.sent and seen.last_finish_s > span_s:
        # The work on a slow request may fall after the window. With no warm-up, all of it is known.
        span_s, rate = seen.last_finish_s, seen.accepted / seen.last_finish_s
    growth = _per_second(totals, span_s)
    return growth and growth / rate


def figures(usage: Sequence[Usage], seen: Measurement) -> dict[str, float]:
    inside = [sample for sample in usage if 0 <= sample.at_s <= seen.window_s]
    if len(inside) < 2 or inside[0].at_s == inside[-1].at_s:
        return {}
    spent = [(sample.at_s, sample.cpu_s) for sample in usage if sample.cpu_s is not None]
    cores = _per_second(spent, seen.window_s) if len(spent) == len(usage) else None
    resident = max((it.rss_bytes for it in inside if it.rss_bytes is not None), default=None)
    found = {"cpu_cores": cores, "peak_rss_bytes": resident}
    if busy := [sample.gpu_percent for sample in inside if sample.gpu_percent is not None]:
        found["gpu_percent"] = statistics.fmean(busy)
    if held := [sample.gpu_bytes for sample in inside if sample.gpu_bytes is not None]:
        found["peak_gpu_bytes"] = max(held)
    # A lost generator's requests are missing from the count, but the server worked on them.
    if seen.throughput_rps and seen.incomplete in (None, INTERRUPTED):
        cpu_s = cores and _per_request(spent, seen)
        found["cpu_ms_per_request"] = cpu_s and 1000 * cpu_s
        energy = [(s.at_s, s.gpu_joules) for s in usage if s.gpu_joules is not None]
        if len(energy) == len(usage):
            found["gpu_joules_per_request"] = _per_request(energy, seen)
    return {name: value for name, value in found.items() if value is not None}

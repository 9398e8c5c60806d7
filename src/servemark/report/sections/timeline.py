"""One setup second by second, for runs that have few enough setups to show each."""

from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell
from servemark.analysis.intervals import Estimate
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import Section

MOST_POINTS = 600


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if len(cells) != 1:
        return
    reading = cells[0].readings[-1]
    seconds = list(enumerate(reading.seen.seconds[: int(reading.seen.window_s)], 1))
    seconds = seconds[:: len(seconds) // MOST_POINTS + 1]
    if len(seconds) > 1:
        counts = [Point("replies", Estimate(s.latency.count), at) for at, s in seconds]
        counts += [Point("failed", Estimate(s.failed), at) for at, s in seconds]
        delays = [
            Point(f"p{percent}", Estimate(second.latency.percentile_ms(percent)), at)
            for percent in (50, 99)
            for at, second in seconds
            if second.latency.count
        ]
        rate = ("Second", "Requests per second")
        figures = [
            charts.lines("Requests", rate, counts, ["replies", "failed"], (False, False)),
            charts.lines("Latency", ("Second", "Milliseconds"), delays, ["p50", "p99"]),
        ]
        yield Section("Over time", "The latest repetition, second by second.", figures)

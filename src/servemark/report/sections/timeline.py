"""One setup second by second, for runs that have few enough setups to show each."""

from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell
from servemark.analysis.intervals import Estimate
from servemark.analysis.summary import latency_ms
from servemark.core.units import figure
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import NONE, Section, Table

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
    if len(reading.trial.measurements) > 1:
        rows = []
        for seen in reading.trial.measurements:
            latency = [latency_ms(seen.latency)[name] for name in ("p50", "p99")]
            numbers = [
                figure(n) if n is not None else NONE for n in (seen.throughput_rps, *latency)
            ]
            rows.append([seen.url, *numbers, f"{seen.failed + seen.wrong + seen.unsent:,}"])
        columns = ["URL", ">Req/s", ">p50 ms", ">p99 ms", ">Errors"]
        yield Section("By URL", tables=[Table("The latest repetition", columns, rows, brief=True)])

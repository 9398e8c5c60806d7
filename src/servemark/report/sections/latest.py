"""The latest repetition up close: second by second, by URL and by Dask worker."""

from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, of_study
from servemark.records.measurement import Measurement, merge_by
from servemark.report.charts import LINEAR, MS, RPS, Point, lines
from servemark.report.document import Section
from servemark.report.load_view import shares

MOST_POINTS = 600


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    alone = len(cells) == 1
    # A load with a shape or an objective has a timeline of its own, by when requests were due.
    if len(loaded := of_study(cells, "load")) == 1 and not loaded[0].readings[-1].seen.arrivals:
        yield from _timeline(loaded[0].readings[-1].seen)
    if alone and len(urls := merge_by("url", cells[0].trials[-1].measurements)) > 1:
        table = shares("URL", urls, cells[0].setup.load)
        yield Section("By URL", "The latest repetition.", tables=[table])
    tables = [
        shares("Dask worker", workers, c.setup.load, f": {c.setup.describe(c.name)}" * (not alone))
        for c in cells
        if (workers := merge_by("worker", c.trials[-1].measurements))
    ]
    if tables:
        yield Section("By Dask worker", "The latest repetition.", tables=tables)


def _timeline(seen: Measurement) -> Iterator[Section]:
    seconds = list(enumerate(seen.seconds[: int(seen.window_s)], 1))
    seconds = seconds[:: len(seconds) // MOST_POINTS + 1]
    counts = [Point("replies", second.latency.count, at) for at, second in seconds]
    counts += [Point("failed", second.failed, at) for at, second in seconds]
    delays = [
        Point(f"p{percent}", second.latency.percentile_ms(percent), at)
        for percent in (50, 99)
        for at, second in seconds
        if second.latency.count
    ]
    if len(seconds) > 1:
        requests = lines("Requests", ("Second", RPS), counts, (), LINEAR)
        latency = lines("Latency", ("Second", MS), delays, ["p50", "p99"])
        yield Section("Over time", "The latest repetition, second by second.", [requests, latency])

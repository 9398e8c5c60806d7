"""The caching study: cold starts, repeated inputs and response caches."""

import statistics
from collections.abc import Iterator, Sequence

from servemark.analysis import caching
from servemark.analysis.cells import Cell, of_study
from servemark.analysis.intervals import Estimate
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import NONE, Section, Table, bounds, centre

_SHOWN_REQUESTS = (1, 2, 3, 5, 10, 20, 50, 100, 200)


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    series = list(dict.fromkeys(caching.label(cell) for cell in cells if cell.ranked))
    if started := [cell for cell in of_study(cells, "cold-start") if cell.ranked]:
        yield _cold_start(started, series)
    if mixed := [cell for cell in of_study(cells, "repeats") if cell.ranked]:
        yield _repeats(mixed, series)
        if gains := list(caching.cache_gains(mixed)):
            yield _response_cache(gains, series)


def _cold_start(cells: Sequence[Cell], series: Sequence[str]) -> Section:
    warming, rows = [], []
    for cell in cells:
        runs = [caching.from_the_first(reading) for reading in cell.counted]
        for number in (n for n in _SHOWN_REQUESTS if n <= min(map(len, runs))):
            median_ms = statistics.median(run[number - 1] for run in runs) / 1e6
            warming.append(Point(caching.label(cell), Estimate(median_ms), str(number)))
        ready = cell.estimate("ready_s")
        latencies = (centre(cell.estimate(name)) for name in ("first_ms", "p50"))
        rows.append(
            [
                caching.label(cell),
                centre(ready),
                bounds(ready),
                *latencies,
                str(caching.settling(cell)),
            ]
        )
    ready_s = [Point(caching.label(cell), cell.estimate("ready_s")) for cell in cells]
    columns = [
        "Deployment",
        ">Ready, s",
        ">95% interval",
        ">First, ms",
        ">Later, ms",
        ">Requests to settle",
    ]
    return Section(
        "Cold start",
        "A fresh server gets never-seen inputs, one at a time. A server that takes requests "
        "before its model is loaded shows that wait in the first one.",
        [
            charts.bars("Launch to first correct answer", "Seconds", ready_s, series),
            charts.lines(
                "Latency while warming up", ("Request number", "Milliseconds"), warming, series
            ),
        ],
        [Table("Cold start", columns, rows, brief=True)],
    )


def _repeats(cells: Sequence[Cell], series: Sequence[str]) -> Section:
    effects = caching.repeat_effects(cells)
    rows = [
        [
            name,
            *(centre(cell.estimate(key)) for key in ("fresh_ms", "repeated_ms")),
            centre(effect),
            bounds(effect),
        ]
        for name, (cell, effect) in effects.items()
    ]
    points = [Point(name, effect) for name, (_, effect) in effects.items()]
    rates = [Point(caching.label(c), c.estimate("throughput_rps"), c.setup.repeats) for c in cells]
    columns = ["Deployment", ">Never seen, ms", ">Repeated, ms", ">Ratio", ">95% interval"]
    return Section(
        "Repeated inputs",
        "Repeated and never-seen inputs are shuffled together within one trial, so that drift "
        "cannot pose as a cache.",
        [
            charts.bars(
                "How much faster a repeat is",
                "Ratio of medians; 1 is no difference",
                points,
                series,
            )
        ]
        * bool(points)
        + [
            charts.lines(
                "Throughput by share of repeats", ("Repeats", "Requests per second"), rates, series
            )
        ],
        [Table("Median latency of repeated and never-seen inputs", columns, rows, brief=True)]
        * bool(rows),
    )


def _response_cache(gains: Sequence[tuple[Cell, Estimate]], series: Sequence[str]) -> Section:
    points = [Point(caching.label(cell), gain, cell.setup.repeats) for cell, gain in gains]
    rows = [
        [
            caching.label(cell),
            cell.setup.repeats or NONE,
            centre(cell.estimate("throughput_rps")),
            centre(gain),
            bounds(gain),
            f"{statistics.fmean(hits):.0%}"
            if (hits := cell.values("cache_hit_rate"))
            else "not reported",
        ]
        for cell, gain in gains
    ]
    columns = ["Deployment", ">Repeats", ">Req/s", ">Over cache off", ">95% interval", ">Hit rate"]
    return Section(
        "Response cache",
        "The same server with its cache on and off. Cached answers are verified like any other.",
        [charts.lines("Gain from the cache", ("Repeats", "Ratio of throughput"), points, series)],
        [Table("Response cache", columns, rows, brief=True)],
    )

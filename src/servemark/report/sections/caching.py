"""The caching study: cold starts, repeated inputs and response caches."""

from collections.abc import Iterator, Sequence

from servemark.analysis import caching
from servemark.analysis.caching import label
from servemark.analysis.cells import Cell, ranked
from servemark.report.charts import MS, RPS, Point, bars, lines
from servemark.report.document import Row, Section, Table, with_interval

_SHOWN_REQUESTS = (1, 2, 3, 5, 10, 20, 50, 100, 200)


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    series = [label(cell) for cell in cells if cell.ranked]
    if started := ranked(cells, "cold-start"):
        yield _cold_start(started, series)
    if mixed := ranked(cells, "repeats"):
        yield _repeats(mixed, series)
        yield from _response_cache(mixed, series)


def _cold_start(cells: Sequence[Cell], series: Sequence[str]) -> Section:
    ready = [Point(label(cell), cell.estimate("ready_s")) for cell in cells]
    launch = bars("Launch to first correct answer", "Seconds", ready, series)
    warming = [
        Point(label(cell), latency_ms, str(number))
        for cell in cells
        for number, latency_ms in enumerate(caching.warming_ms(cell), 1)
        if number in _SHOWN_REQUESTS
    ]
    rows: list[Row] = [
        {
            "Deployment": label(cell),
            **with_interval(">Ready, s", cell.estimate("ready_s")),
            ">First, ms": cell.estimate("first_ms"),
            ">Later, ms": cell.estimate("p50"),
            ">Requests to settle": caching.settling(cell),
        }
        for cell in cells
    ]
    return Section(
        "Cold start",
        "A fresh server gets never-seen inputs, one at a time. A server that takes requests "
        "before its model is loaded shows that wait in the first one.",
        [launch, lines("Latency while warming up", ("Request number", MS), warming, series)],
        [Table.of("Cold start", rows, brief=True)],
    )


def _repeats(cells: Sequence[Cell], series: Sequence[str]) -> Section:
    effects = list(caching.repeat_effects(cells))
    points = [Point(label(cell), effect) for cell, effect in effects]
    gain = bars(
        "How much faster a repeat is", "Ratio of medians; 1 is no difference", points, series
    )
    rates = [Point(label(cell), cell.estimate(), cell.setup.repeats) for cell in cells]
    mix = lines("Throughput by share of repeats", ("Repeats", RPS), rates, series)
    rows: list[Row] = [
        {
            "Deployment": label(cell),
            ">Never seen, ms": cell.estimate("fresh_ms"),
            ">Repeated, ms": cell.estimate("repeated_ms"),
            **with_interval(">Ratio", effect),
        }
        for cell, effect in effects
    ]
    return Section(
        "Repeated inputs",
        "Repeated and never-seen inputs are shuffled together within one trial, so that drift "
        "cannot pose as a cache.",
        [gain, mix] if rows else [mix],
        [Table.of("Median latency of repeated and never-seen inputs", rows, True)] if rows else [],
    )


def _response_cache(cells: Sequence[Cell], series: Sequence[str]) -> Iterator[Section]:
    gains = list(caching.cache_gains(cells))
    points = [Point(label(cell), gain, cell.setup.repeats) for cell, gain in gains]
    rows: list[Row] = [
        {
            "Deployment": label(cell),
            ">Repeats": cell.setup.repeats,
            ">Req/s": cell.estimate(),
            **with_interval(">Over cache off", gain),
            ">Hit rate": caching.hit_rate(cell) or "not reported",
        }
        for cell, gain in gains
    ]
    chart = lines("Gain from the cache", ("Repeats", "Ratio of throughput"), points, series)
    note = "The same server with its cache on and off. Cached answers are verified like any other."
    if gains:
        yield Section("Response cache", note, [chart], [Table.of("Response cache", rows, True)])

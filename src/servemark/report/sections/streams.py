"""Streams: first tokens, tokens a second and their cost, and the prefix cache."""

from collections.abc import Iterator, Sequence

from servemark.analysis import caching, streams
from servemark.analysis.cells import Cell, grouped, labels
from servemark.analysis.overview import Overview
from servemark.analysis.recommendation import token_cost
from servemark.analysis.standings import has_slots, key
from servemark.core.units import figure, plural
from servemark.records.planned import Sizing
from servemark.report.charts import LINEAR, Point, lines
from servemark.report.document import NONE, Chart, Number, Row, Section, Table, with_interval
from servemark.report.sections.capacity import probed

_SOURCES = {"usage": "server", "chunks": "chunks", "mixed": "server or chunks"}


def sections(overview: Overview) -> Iterator[Section]:
    streamed = [cell for cell in overview.cells if cell.streamed and cell.counted]
    if loaded := [cell for cell in streamed if cell.setup.study in ("load", "capacity")]:
        yield _streams(loaded, overview.run.experiment.sizing)
    if curves := caching.prefix_curves(streamed):
        yield _prefixes(curves)


def _load(cell: Cell) -> str:
    setup = cell.setup
    if setup.study == "capacity":
        return "capacity"
    users = plural(setup.load.concurrency, "user") if setup.load.concurrency else None
    return (users or setup.load.label) + " (screening)" * (setup.stage == "screen")


def _streams(everything: Sequence[Cell], sizing: Sizing) -> Section:
    # A race's final replaces what picked its finalists.
    finalists = {key(cell.setup) for cell in everything if not cell.setup.stage}
    cells = [
        cell
        for cell in everything
        if not cell.setup.stage
        or (cell.setup.stage == "screen" and key(cell.setup) not in finalists)
    ]
    names = labels(cells)
    heads: list[dict[str, Number | str]] = [
        {"Deployment": names[cell.setup], "Load": _load(cell)} for cell in cells
    ]
    rows = list(zip(heads, cells, strict=True))
    priced = sizing if sizing.core_hour_price else None
    good = any(cell.values("goodput_rps") for cell in cells)
    tables = [
        Table.of(
            "Tokens a second", ({**it, **_rates(c, good, priced)} for it, c in rows), brief=True
        ),
        Table.of(
            "Stream times in milliseconds", ({**it, **_times(c)} for it, c in rows), brief=True
        ),
        Table.of("Tokens in a request", ({**it, **_sizes(c)} for it, c in rows)),
    ]
    note = (
        "TTFT is the time to the first token, and TPOT the time for each later one. A stall is a "
        "stream's longest gap. Tokens a second are output tokens: in all, and for the median user "
        "once the answer flows. Where the server counts none, a chunk is taken for a token."
    )
    if priced:
        note += (
            f" Cost is that of a million output tokens under that load, at "
            f"{priced.core_hour_price:g} a core-hour, the reading of prompts included."
        )
        if any(cell.setup.deployment.url for cell in cells):
            note += " An endpoint counts as one core, unless its cores are given."
    if agreed := [{**it, **row} for it, cell in rows if (row := _agreement(cell))]:
        tables.append(Table.of("Answers under load, against the same prompts alone", agreed))
        note += " Batching changes the arithmetic, so answers that differ are no errors."
    return Section("Streams", note, list(_trade_off(cells)), tables)


def _rates(cell: Cell, good: bool, priced: Sizing | None) -> Row:
    row = {
        **with_interval(">In all", cell.estimate("tokens_per_s"), cell.at_least),
        ">Each user": cell.estimate("tokens_per_s_per_user"),
    }
    if good:
        row[">Goodput, req/s"] = cell.estimate("goodput_rps")
    if priced:
        tokens = None if cell.busy else cell.centre("tokens_per_s")
        row[">Cost per million"] = token_cost(tokens, cell.setup, priced)
    return row


def _times(cell: Cell) -> Row:
    shown = {
        "TTFT p50": "ttft.p50",
        "TTFT p99": "ttft.p99",
        "TPOT p50": "tpot.p50",
        "TPOT p99": "tpot.p99",
        "Stall p99": "stall.p99",
        "Whole p50": "p50",
    }
    return {f">{heading}": cell.estimate(name) for heading, name in shown.items()}


def _sizes(cell: Cell) -> Row:
    sources = {streams.token_source(r.seen.stream) for r in cell.counted if r.seen.stream} - {None}
    source = sources.pop() if len(sources) == 1 else "mixed" if sources else None
    return {
        ">Prompt": cell.estimate("prompt_tokens"),
        ">Cached": cell.estimate("cached_tokens"),
        ">Output": cell.estimate("output_tokens"),
        "Counted by": _SOURCES[source] if source else NONE,
    }


def _agreement(cell: Cell) -> Row | None:
    found = [trial.agreement for trial in cell.trials if trial.agreement]
    if not (compared := sum(it.compared for it in found)):
        return None
    places = sorted(it.median_at for it in found if it.median_at is not None)
    return {
        ">Compared": compared,
        ">Different": sum(it.different for it in found),
        ">Of those, unsteady alone": sum(it.unsteady for it in found),
        ">Characters shared first": places[len(places) // 2] if places else None,
    }


def _trade_off(cells: Sequence[Cell]) -> Iterator[Chart]:
    """A line for each deployment, from its set loads or else its search. Where each has a single
    load that fills its slots, a line joins those that differ in slots alone."""
    names, loads = labels(cells), [key(c.setup) for c in cells if c.setup.study == "load"]
    joined = len(set(loads)) == len(loads) > 1 and all(has_slots(cell.setup) for cell in cells)

    def line(cell: Cell) -> str:
        deployment = cell.setup.deployment
        family = f"{deployment.variant}, {plural(deployment.cores, 'core')}"
        return family if joined else names[cell.setup]

    points: list[Point] = []
    for name, own in grouped(cells, line).items():
        levels = [_of_level(name, c) for c in sorted(own, key=_level) if c.setup.study == "load"]
        search = next((cell for cell in own if cell.setup.study == "capacity"), None)
        points += _of_probes(name, search) if search and len(levels) < 2 and not joined else levels
    if len(points := [point for point in points if point.x and point.y]) > 1:
        axes = "Output tokens per second, in all", "Tokens per second for each user"
        title = "Each user's speed against the total, as load rises"
        yield lines(title, axes, points, (), LINEAR, labelled=True)


def _level(cell: Cell) -> tuple[float, float]:
    return cell.setup.load.rate or 0, cell.setup.load.concurrency or 0


def _of_level(name: str, cell: Cell) -> Point:
    rate, users = _level(cell)
    label = f"{figure(rate)}/s" if rate else f"{users:,}" if users else " "
    return Point(name, cell.estimate("tokens_per_s_per_user"), cell.centre("tokens_per_s"), label)


def _of_probes(name: str, search: Cell) -> list[Point]:
    """One that was cut short holds only its quickest streams. Labels would crowd each other."""
    whole = {rate: seen for rate, seen in probed(search) if not seen.incomplete}
    return [
        Point(name, streams.per_user(seen.stream), streams.tokens_per_s(seen), " ")
        for _, seen in sorted(whole.items())
        if seen.stream
    ]


def _prefixes(curves: dict[str, list[Cell]]) -> Section:
    each = [(name, cell) for name, own in curves.items() for cell in own]
    shared = "Shared part of each prompt, per cent"
    first = [Point(name, c.estimate("ttft.p50"), caching.shared_percent(c)) for name, c in each]
    cached = [Point(name, caching.cached_percent(c), caching.shared_percent(c)) for name, c in each]
    charts = [lines("Time to the first token", (shared, "Median, ms"), first, curves, LINEAR)]
    if any(point.y is not None for point in cached):
        axes = shared, "Per cent of the prompts' tokens"
        charts.append(lines("Cached, by the server's account", axes, cached, curves, LINEAR))
    rows = (
        {
            "Deployment": name,
            ">Shared": cell.setup.repeats,
            **with_interval(">TTFT p50 ms", cell.estimate("ttft.p50")),
            ">Prompt tokens": cell.estimate("prompt_tokens"),
            ">Cached tokens": cell.estimate("cached_tokens"),
            ">Tokens/s": cell.estimate("tokens_per_s"),
        }
        for name, cell in each
    )
    note = (
        "Prompts of one length, which all begin with the same words and are fresh after that. A "
        "server that keeps what it computed for a prefix reads only the rest."
    )
    return Section("Prefix cache", note, charts, [Table.of("Shared prefixes", rows, brief=True)])

"""Loads with a shape, routes and objectives."""

from collections.abc import Iterator, Sequence

from servemark.analysis import breaches, timeline
from servemark.analysis.cells import Cell, of_study
from servemark.analysis.overview import Overview
from servemark.analysis.timeline import Moment
from servemark.core.units import figure
from servemark.records.objective import Objective
from servemark.report import load_view, stream_view
from servemark.report.charts import LINEAR, MS, RPS, Point, Rule, lines
from servemark.report.document import Chart, Section

MOST_CHARTED = 6
_SERIES = ("offered", "achieved", "p99", "errors", "late", "unanswered")


def sections(overview: Overview) -> Iterator[Section]:
    cells = [cell for cell in of_study(overview.cells, "load") if cell.readings[-1].seen.sent]
    shown = [c for c in cells if c.readings[-1].seen.arrivals or c.readings[-1].seen.routes]
    for position, cell in enumerate(shown):
        of = f": {cell.setup.describe(cell.name)}" * (len(cells) > 1)
        yield _section(cell, of, position < MOST_CHARTED)


def _section(cell: Cell, of: str, charted: bool) -> Section:
    seen, load = cell.readings[-1].seen, cell.setup.load
    moments, notes = timeline.moments(seen), ["The latest repetition."] * (len(cell.readings) > 1)
    tables = [view.by_stage(seen, load, of) for view in (load_view, stream_view)]
    tables.append(load_view.by_route(seen, of))
    if load.objective:
        tables.append(load_view.objective(seen, load.objective, of))
        notes.append(f"Goodput was {figure(seen.goodput_rps)} req/s: right, and within the limits.")
    notes += breaches.in_words(seen, load) * bool(of or len(cell.readings) > 1)
    drawn = list(_charts(moments, load.objective)) if charted and len(moments) > 1 else []
    if drawn:
        notes.append(
            "Offered, failed and late requests are drawn when they were due; replies and their "
            "p99 when they came."
        )
    title = ("Over time" if drawn else "Objective" if load.objective else "Traffic") + of
    return Section(title, " ".join(notes), drawn, [table for table in tables if table.rows])


def _charts(moments: Sequence[Moment], goal: Objective | None) -> Iterator[Chart]:
    def points(series: str, values: Sequence[float | None]) -> list[Point]:
        middles = (it.at_s + it.duration_s / 2 for it in moments)
        return [Point(series, value, at) for value, at in zip(values, middles, strict=True)]

    rates = points("offered", [it.offered_rps for it in moments])
    rates += points("achieved", [it.achieved_rps for it in moments])
    yield lines("Offered and achieved", ("Seconds", RPS), rates, _SERIES, LINEAR)
    limits = [it for it in (goal.limits if goal else ()) if it.name == "p99"]
    rule = next((Rule("y", it.limit_ms, it.label) for it in limits), None)
    tail = points("p99", [it.p99_ms for it in moments])
    yield lines("p99 latency", ("Seconds", MS), tail, _SERIES, rule=rule)
    missed = points("errors", [it.errors / it.duration_s for it in moments])
    if late := bool(goal and goal.limits):
        missed += points("late", [it.late / it.duration_s for it in moments])
    title = "Errors" + " and late replies" * late
    yield lines(title, ("Seconds", RPS), missed, _SERIES, LINEAR, Rule("y", 1, ""))
    waiting = [Point("unanswered", it.backlog, it.at_s + it.duration_s) for it in moments]
    yield lines("Backlog", ("Seconds", "Unanswered requests"), waiting, _SERIES, LINEAR)

"""The capacity of each candidate under the objective, and what it would take to deploy."""

from collections.abc import Iterator, Sequence

from servemark.analysis import recommendation
from servemark.analysis.cells import Cell, by_payload, of_study
from servemark.analysis.intervals import Estimate
from servemark.core.records import Experiment
from servemark.core.units import figure
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import NONE, Section, Table, bounds, centre


def sections(cells: Sequence[Cell], experiment: Experiment) -> Iterator[Section]:
    if (goal := experiment.objective) is None:
        return
    figures, tables = [], []
    columns = [
        "Candidate",
        ">Cores",
        ">Req/s",
        ">95% interval",
        "Verdict",
        ">Replicas",
        ">Cost per million",
    ]
    for payload, group in by_payload(of_study(cells, "capacity")).items():
        if not (ranked := recommendation.candidates(group, experiment.sizing)):
            continue
        series = [f"{c.cell.name}, {c.cell.setup.protocol}" for c in ranked]
        named = list(zip(series, ranked, strict=True))
        points = [Point(name, candidate.capacity) for name, candidate in named]
        figures.append(charts.bars(f"Capacity, {payload}", "Requests per second", points, series))
        probes = [p for name, c in named[:4] for p in _probes(name, c.cell, goal.percentile)]
        if probes:
            axes = ("Offered requests per second", f"p{goal.percentile:g} ms")
            figures.append(charts.lines("The leaders' probes", axes, probes, series))
        rows = [
            [
                name,
                NONE if (d := c.cell.setup.deployment).url else str(d.cores * d.replicas),
                "≥ " * ("generator-bound" in c.cell.flags) + centre(c.capacity),
                bounds(c.capacity),
                c.verdict,
                str(c.replicas or ""),
                figure(c.cost_per_million) if c.cost_per_million else "",
            ]
            for name, c in named
        ]
        tables.append(Table(f"Capacity under {goal.label}, {payload}", columns, rows, brief=True))
    note = (
        f"The highest Poisson rate at which {goal.label} holds, with at most "
        f"{100 * goal.error_budget:g}% of requests failed or unsent. Candidates rank by capacity "
        "per core."
    )
    if tables:
        yield Section("Capacity", note, figures, tables)


def _probes(name: str, cell: Cell, percentile: float) -> list[Point]:
    searches = [reading.trial.capacity for reading in cell.readings if reading.trial.capacity]
    probes = sorted(
        (p for search in searches[:1] for p in search.probes), key=lambda p: p.load.rate or 0
    )
    return [
        Point(name, Estimate(probe.measurement.latency.percentile_ms(percentile)), probe.load.rate)
        for probe in probes
        if probe.measurement.ok
    ]

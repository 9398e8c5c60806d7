"""The capacity of each candidate under the objective, and what it would take to deploy."""

from collections.abc import Iterator, Mapping, Sequence

from servemark.analysis.attainment import times_of
from servemark.analysis.cells import Cell, cores_of
from servemark.analysis.recommendation import Candidate, candidates
from servemark.records.measurement import Measurement
from servemark.records.objective import Limit
from servemark.records.planned import Experiment
from servemark.report.charts import RPS, Point, Rule, bars, lines
from servemark.report.document import Chart, Row, Section, Table, with_interval

LEADERS = 4


def sections(cells: Sequence[Cell], experiment: Experiment) -> Iterator[Section]:
    if not (goal := experiment.objective) or not (groups := candidates(cells, experiment)):
        return
    figures, tables = [], []
    for payload, ranked in groups.items():
        points = [Point(_name(c), c.capacity) for c in ranked]
        figures.append(bars(f"Capacity, {payload}", RPS, points))
        leaders = {_name(it): probed(it.cell) for it in ranked[:LEADERS]}
        for limit in goal.limits:
            title = "The leaders' probes" + f": {limit.name}" * bool(goal.also)
            figures += against_rate(title, leaders, limit, [*map(_name, ranked)])
        rows = (_row(it, any(other.cell.streamed for other in ranked)) for it in ranked)
        tables.append(Table.of(f"Capacity under {goal.label}, {payload}", rows, True))
    note = (
        f"The highest Poisson rate at which {goal.label} holds, with at most "
        f"{100 * goal.error_budget:g}% of requests failed or unsent. Candidates rank by capacity "
        "per core. CPU ms is the server's time per request at that rate."
    )
    yield Section("Capacity", note, figures, tables)


def _name(candidate: Candidate) -> str:
    return f"{candidate.cell.name}, {candidate.cell.setup.protocol}"


def _row(candidate: Candidate, streamed: bool) -> Row:
    cell = candidate.cell
    return {
        "Candidate": _name(candidate),
        ">Cores": None if cell.setup.deployment.url else cores_of(cell.setup),
        **with_interval(">Req/s", candidate.capacity, cell.at_least),
        **({">Tokens/s": cell.estimate("tokens_per_s")} if streamed else {}),
        ">CPU ms": cell.estimate("cpu_ms_per_request") or "",
        "Verdict": candidate.verdict,
        ">Replicas": candidate.replicas or "",
        (">Cost/M requests" if streamed else ">Cost per million"): candidate.cost_per_million or "",
    }


def probed(cell: Cell) -> list[tuple[float, Measurement]]:
    """Each rate that its first search tried."""
    probes = next((trial.capacity.probes for trial in cell.trials if trial.capacity), ())
    return [(probe.load.rate or 0, probe.measurement) for probe in probes]


def against_rate(
    title: str,
    loads: Mapping[str, Sequence[tuple[float, Measurement]]],
    limit: Limit,
    series: Sequence[str] = (),
    wide: bool = False,
) -> Iterator[Chart]:
    """A limit of zero only chooses the percentile, and is not drawn."""
    points = [
        Point(name, times.percentile_ms(limit.percentile), rate)
        for name, own in loads.items()
        for rate, seen in sorted(own, key=lambda pair: pair[0])
        if seen.ok and (times := times_of(seen, limit.metric)).count
    ]
    if points:
        axes = "Offered requests per second", f"{limit.name} ms"
        rule = Rule("y", limit.limit_ms, limit.label) if limit.limit_ms else None
        yield lines(title, axes, points, series, (wide, True), rule)

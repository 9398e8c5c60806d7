"""The scaling study: load curves, cores and replicas, and the client's style."""

from collections.abc import Iterator, Sequence

from servemark.analysis import scaling
from servemark.analysis.cells import Cell, grouped, ranked
from servemark.report.charts import LINEAR, MB, RPS, Point, bars, lines
from servemark.report.document import Row, Section, Table, as_estimate, with_interval


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if sweeps := [curve for curve in scaling.curves(cells) if curve.is_sweep]:
        yield _load(sweeps)
    if families := list(scaling.families(cells)):
        yield _size(families)
    if clients := ranked(cells, "clients"):
        yield _clients(clients)


def _load(curves: Sequence[scaling.Curve]) -> Section:
    cells = [(name, str(level), cell) for name, own in curves for level, cell in own.items()]
    latency = [Point(name, cell.estimate("p99"), cell.centre()) for name, _, cell in cells]
    figures = [lines("Throughput against latency", (RPS, "p99 ms"), latency)]
    busy = [Point(name, cell.estimate("busy_percent"), level) for name, level, cell in cells]
    if any(point.y for point in busy):
        figures.append(
            lines("CPU use per core", ("Concurrency", "Per cent busy"), busy, (), LINEAR)
        )
    rows: list[Row] = [
        {
            "Deployment": curve.name,
            ">Concurrency": curve.knee.setup.load.concurrency,
            ">Req/s": curve.knee.estimate(),
            ">p99 ms": curve.knee.estimate("p99"),
            ">CPU ms per request": curve.knee.estimate("cpu_ms_per_request"),
        }
        for curve in curves
    ]
    note = "The knee is the lightest load that reaches 90% of the peak throughput."
    return Section("Scaling with load", note, figures, [Table.of("At the knee", rows, brief=True)])


def _size(families: Sequence[scaling.Family]) -> Section:
    unit, points = f"{families[0].unit.title()}s", []
    for family in families:
        points += [Point(family.name, step.cell.estimate(), step.size) for step in family.steps]
        points += [Point(f"{family.name}, projected", y, x) for x, y in family.projection.items()]
    rows: list[Row] = [
        {
            "Deployment": name,
            f">{unit}": size,
            ">Req/s": cell.estimate(),
            **with_interval(">Speed-up", speedup),
            ">Efficiency": f"{efficiency:.0%}",
            ">CPU ms": cell.estimate("cpu_ms_per_request"),
            ">MB": as_estimate(cell.estimate("peak_rss_bytes"), MB),
        }
        for family in families
        for name, cell, size, speedup, efficiency in family.steps
    ]
    return Section(
        f"Scaling with {unit.lower()}",
        "At the heaviest load, counting every replica. Efficiency is the speed-up over the "
        "growth in size.",
        [lines("Throughput by size", (unit, RPS), points, (), LINEAR)],
        [Table.of("Parallel efficiency", rows, brief=True)],
    )


def _clients(cells: Sequence[Cell]) -> Section:
    def point(cell: Cell) -> Point:
        return Point(
            f"{cell.setup.deployment.stack}, {scaling.client_style(cell)}", cell.estimate()
        )

    series = [point(cell).series for cell in cells]
    figures = [
        bars(f"Throughput, connections: {count}", RPS, [point(cell) for cell in own], series)
        for count, own in grouped(cells, lambda cell: cell.setup.load.connections).items()
    ]
    rows: list[Row] = [
        {
            "Deployment": cell.name,
            "Client": scaling.client_style(cell),
            ">Connections": cell.setup.load.connections,
            **with_interval(">Req/s", cell.estimate()),
            ">p50 ms": cell.estimate("p50"),
        }
        for cell in cells
    ]
    return Section(
        "Synchronous and multiplexed clients",
        "A synchronous client has one call in flight on each connection. HTTP/1.1 allows no other.",
        figures,
        [Table.of("Client styles", rows, brief=True)],
    )

"""The scaling study: load curves, cores and replicas, and the client's style."""

from collections.abc import Iterator, Sequence

from servemark.analysis import scaling
from servemark.analysis.cells import Cell, of_study
from servemark.analysis.intervals import Estimate, estimate
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import Section, Table, bounds, centre


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if sweeps := [curve for curve in scaling.curves(cells) if curve.is_sweep]:
        yield _load(sweeps)
    if families := list(scaling.families(cells)):
        yield _size(families)
    if clients := [cell for cell in of_study(cells, "clients") if cell.ranked]:
        yield _clients(clients)


def _busy_percent(cell: Cell) -> Estimate | None:
    deployment, used = cell.setup.deployment, cell.values("cpu_cores")
    return (
        estimate([100 * n / (deployment.cores * deployment.replicas) for n in used])
        if used
        else None
    )


def _load(curves: Sequence[scaling.Curve]) -> Section:
    series = [curve.name for curve in curves]
    cells = [(curve.name, cell) for curve in curves for cell in curve.cells]
    latency = [
        Point(name, cell.estimate("p99"), cell.centre("throughput_rps")) for name, cell in cells
    ]
    busy = [
        Point(name, _busy_percent(cell), str(cell.setup.load.concurrency)) for name, cell in cells
    ]
    figures = [
        charts.lines(
            "Throughput against latency", ("Requests per second", "p99 ms"), latency, series
        )
    ]
    if any(point.estimate for point in busy):
        figures.append(
            charts.lines(
                "CPU use per core", ("Concurrency", "Per cent busy"), busy, series, (False, False)
            )
        )
    rows = [
        [curve.name, str(curve.knee.setup.load.concurrency)]
        + [
            centre(curve.knee.estimate(key))
            for key in ("throughput_rps", "p99", "cpu_ms_per_request")
        ]
        for curve in curves
    ]
    columns = ["Deployment", ">Concurrency", ">Req/s", ">p99 ms", ">CPU ms per request"]
    return Section(
        "Scaling with load",
        "The knee is the lightest load that reaches 90% of the peak throughput.",
        figures,
        [Table("At the knee", columns, rows, brief=True)],
    )


def _size(families: Sequence[scaling.Family]) -> Section:
    points, rows = [], []
    for family in families:
        for step in family.steps:
            cell = step.curve.saturated
            points.append(Point(family.name, cell.estimate("throughput_rps"), step.size))
            rows.append(
                [
                    *(step.curve.name, str(step.size), centre(cell.estimate("throughput_rps"))),
                    *(centre(step.speedup), bounds(step.speedup), f"{step.efficiency:.0%}"),
                    centre(cell.estimate("cpu_ms_per_request")),
                    centre(cell.estimate("peak_rss_bytes"), 1e-6),
                ]
            )
        if (law := family.law) and law.worst_error <= scaling.GOOD_FIT:
            sizes = [family.steps[-1].size * factor for factor in (1, 1.5, 2)]
            points += [
                Point(f"{family.name}, projected", Estimate(law.throughput(n)), n) for n in sizes
            ]
    unit = f"{families[0].unit.title()}s"
    series = list(dict.fromkeys(point.series for point in points))
    columns = [
        "Deployment",
        f">{unit}",
        ">Req/s",
        ">Speed-up",
        ">95% interval",
        ">Efficiency",
        ">CPU ms",
        ">MB",
    ]
    return Section(
        f"Scaling with {unit.lower()}",
        "At the heaviest load, counting every replica. Efficiency is the speed-up over the "
        "growth in size.",
        [
            charts.lines(
                "Throughput by size", (unit, "Requests per second"), points, series, (False, False)
            )
        ],
        [Table("Parallel efficiency", columns, rows, brief=True)],
    )


def _clients(cells: Sequence[Cell]) -> Section:
    names = [f"{cell.setup.deployment.stack}, {scaling.client_style(cell)}" for cell in cells]
    named = list(zip(names, cells, strict=True))
    figures = [
        charts.bars(
            f"Throughput, connections: {count}",
            "Requests per second",
            [
                Point(name, c.estimate("throughput_rps"))
                for name, c in named
                if c.setup.load.connections == count
            ],
            list(dict.fromkeys(names)),
        )
        for count in dict.fromkeys(cell.setup.load.connections for cell in cells)
    ]
    rows = [
        [
            *(cell.name, scaling.client_style(cell), str(cell.setup.load.connections)),
            *(
                centre(rate := cell.estimate("throughput_rps")),
                bounds(rate),
                centre(cell.estimate("p50")),
            ),
        ]
        for cell in cells
    ]
    columns = ["Deployment", "Client", ">Connections", ">Req/s", ">95% interval", ">p50 ms"]
    return Section(
        "Synchronous and multiplexed clients",
        "A synchronous client has one call in flight on each connection. HTTP/1.1 allows no other.",
        figures,
        [Table("Client styles", columns, rows, brief=True)],
    )

"""Throughput, latency, errors, CPU and memory of the deployments."""

from collections import Counter
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, by_payload, labels
from servemark.analysis.intervals import Estimate
from servemark.core.measurement import merge_failures
from servemark.core.units import figure
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import NONE, Section, Table, bounds, centre

_PERCENTILES = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9"}


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    measured = [cell for cell in cells if cell.counted]
    if measured:
        view = _View(measured, cells)
        yield from (view.throughput(), view.latency())
    if any(reading.seen.sent for cell in cells for reading in cell.readings):
        yield _errors(cells)
    if any(cell.values("cpu_cores") for cell in measured):
        yield view.resources()


def _level(cell: Cell) -> str:
    load = cell.setup.load
    return f"{load.rate:,g}/s" if load.rate else f"{load.concurrency:,}"


def _first_load(group: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in group if _level(cell) == _level(group[0])]


class _View:
    def __init__(self, cells: Sequence[Cell], everything: Sequence[Cell]) -> None:
        named = labels(everything)
        self.names = {
            c.setup: named[c.setup] + " (wrong answers)" * c.wrong_anywhere for c in cells
        }
        self.series = list(dict.fromkeys(self.names.values()))
        self.groups = by_payload(cells)
        rates = {cell.setup.load.rate is not None for cell in cells}
        self.axis = "Load" if len(rates) > 1 else "Rate" if True in rates else "Concurrency"

    def points(self, cells: Sequence[Cell], name: str) -> list[Point]:
        return [Point(self.names[cell.setup], cell.estimate(name), _level(cell)) for cell in cells]

    def across_loads(self, what: str, name: str, unit: str) -> Iterator[charts.Chart]:
        for payload, group in self.groups.items():
            points = self.points(group, name)
            if len(_first_load(group)) < len(group):
                title = f"{what} by {self.axis.lower()}, {payload}"
                yield charts.lines(title, (self.axis, unit), points, self.series)
            else:
                title = f"{what} at {group[0].setup.load.label}, {payload}"
                yield charts.bars(title, unit, points, self.series)

    def table(
        self, title: str, columns: list[str], rows: list[list[str]], brief: bool = False
    ) -> Table:
        return Table(title, ["Deployment", f">{self.axis}", *columns], rows, brief)

    def throughput(self) -> Section:
        def row(cell: Cell) -> list[str]:
            rate = cell.estimate("throughput_rps")
            errors = sum(r.seen.failed + r.seen.wrong + r.seen.unsent for r in cell.readings)
            return [
                self.names[cell.setup],
                _level(cell),
                "≥ " * ("generator-bound" in cell.flags) + centre(rate),
                bounds(rate),
                centre(cell.estimate("p50")),
                centre(cell.estimate("p99")),
                f"{errors:,}",
                ", ".join(cell.flags),
            ]

        columns = [">Req/s", ">95% interval", ">p50 ms", ">p99 ms", ">Errors", "Flags"]
        return Section(
            "Throughput",
            "Correct replies per second. Whiskers and intervals are 95%, across repetitions on "
            "fresh servers.",
            list(self.across_loads("Throughput", "throughput_rps", "Requests per second")),
            [
                self.table(f"Serving, {payload}", columns, [row(c) for c in group], brief=True)
                for payload, group in self.groups.items()
            ],
        )

    def latency(self) -> Section:
        figures, tables = [], []
        for payload, group in self.groups.items():
            points = [
                Point(self.names[cell.setup], cell.estimate(name), shown)
                for cell in _first_load(group)
                for name, shown in _PERCENTILES.items()
            ]
            title = f"Percentiles at {group[0].setup.load.label}, {payload}"
            figures.append(charts.lines(title, ("Percentile", "Milliseconds"), points, self.series))
            rows = [
                [self.names[cell.setup], _level(cell)]
                + [centre(cell.estimate(name)) for name in ("mean", *_PERCENTILES)]
                + [bounds(cell.estimate("p99")), figure(max(cell.values("max"), default=0))]
                for cell in group
            ]
            columns = [
                f">{name}" for name in ("Mean", *_PERCENTILES.values(), "p99 interval", "Max")
            ]
            tables.append(self.table(f"Latency in milliseconds, {payload}", columns, rows))
        note = (
            "Time from sending a request to the end of its successful reply. At a set rate it "
            "runs from the moment the request was due."
        )
        return Section(
            "Latency", note, [*figures, *self.across_loads("p99", "p99", "Milliseconds")], tables
        )

    def resources(self) -> Section:
        payload, group = next(iter(self.groups.items()))
        where = f"at {group[0].setup.load.label}, {payload}"
        cost, memory = (
            self.points(_first_load(group), name)
            for name in ("cpu_ms_per_request", "peak_rss_bytes")
        )
        columns = [">Cores busy", ">CPU ms per request", ">95% interval", ">Peak memory, MB"]
        return Section(
            "CPU and memory",
            "Of the server's whole process tree, during the measured window.",
            [
                charts.bars(f"CPU per request {where}", "CPU milliseconds", cost, self.series),
                charts.bars(f"Peak memory {where}", "Resident MB", memory, self.series, 1e-6),
            ],
            [
                self.table(
                    f"CPU and memory, {payload}",
                    columns,
                    [
                        [
                            self.names[cell.setup],
                            _level(cell),
                            centre(cell.estimate("cpu_cores")),
                            centre(cell.estimate("cpu_ms_per_request")),
                            bounds(cell.estimate("cpu_ms_per_request")),
                            centre(cell.estimate("peak_rss_bytes"), 1e-6),
                        ]
                        for cell in group
                    ],
                )
                for payload, group in self.groups.items()
            ],
        )


def _errors(cells: Sequence[Cell]) -> Section:
    names = labels(cells)
    asked: Counter[str] = Counter()
    by_class: Counter[tuple[str, str]] = Counter()
    rows = []
    for cell in cells:
        name, seen = names[cell.setup], [reading.seen for reading in cell.readings]
        asked[name] += sum(one.sent + one.unsent for one in seen)
        failures = merge_failures(failure for one in seen for failure in one.failures)
        found = [(f.kind, f.count, f"{f.code}: {f.message}") for f in failures]
        example = next((one.wrong_example for one in seen if one.wrong_example), NONE)
        found.append(("wrong", sum(one.wrong for one in seen), example))
        found.append(("unsent", sum(one.unsent for one in seen), "no room to send it in time"))
        for kind, count, message in found:
            if count:
                by_class[name, kind] += count
                rows.append(
                    [
                        name,
                        cell.setup.load.label,
                        str(cell.setup.batch),
                        kind,
                        f"{count:,}",
                        message,
                    ]
                )
    points = []
    for name, total in (+asked).items():
        own = {f"{name}: {kind}": count for (who, kind), count in by_class.items() if who == name}
        for label, count in (own or {name: 0}).items():
            points.append(
                Point(label, Estimate(100 * count / total), label=f"{count:,} of {total:,}")
            )
    series = [point.series for point in points]
    columns = ["Deployment", "Load", ">Batch", "Class", ">Count", "Example"]
    return Section(
        "Errors",
        "Every request is accounted for. The generator waits for what is in flight at the end of "
        "a trial, so it adds no errors of its own.",
        [charts.bars("Errors by class, all trials", "Per cent of requests", points, series)],
        [Table("Errors by class", columns, rows, brief=True)] if rows else [],
    )

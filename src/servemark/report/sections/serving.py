"""Throughput, latency, CPU and memory of the deployments."""

from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, at_reference_load, by_payload, labels
from servemark.core.units import figure
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import Chart, Section, Table, bounds, centre

_PERCENTILES = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9"}
_GPU_SCALES = {"gpu_percent": 1, "peak_gpu_bytes": 1e-6, "gpu_joules_per_request": 1}


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if measured := [cell for cell in cells if cell.counted]:
        view = _View(measured, cells)
        yield from (view.throughput(), view.latency())


def resources(cells: Sequence[Cell]) -> Iterator[Section]:
    if measured := [cell for cell in cells if cell.values("peak_rss_bytes")]:
        yield _View(measured, cells).resources()
    if on_gpu := [cell for cell in cells if any(map(cell.values, _GPU_SCALES))]:
        yield _View(on_gpu, cells).gpu()


def _level(cell: Cell) -> str:
    load = cell.setup.load
    return f"{load.rate:,.10g}/s" if load.rate else f"{load.concurrency:,}"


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

    def across_loads(self, what: str, name: str, unit: str) -> Iterator[Chart]:
        for payload, group in self.groups.items():
            points = self.points(group, name)
            if len(at_reference_load(group)) < len(group):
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
            "Correct replies per second. Whiskers and intervals are 95%, across repetitions. "
            "A whisker that would dwarf its chart is cut short; the tables are not.",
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
                for cell in at_reference_load(group)
                for name, shown in _PERCENTILES.items()
            ]
            title = f"Percentiles at {at_reference_load(group)[0].setup.load.label}, {payload}"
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
        where = f"at {at_reference_load(group)[0].setup.load.label}, {payload}"
        cost, memory = (
            self.points(at_reference_load(group), name)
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

    def gpu(self) -> Section:
        cells = [cell for group in self.groups.values() for cell in group]
        rows = [
            [self.names[cell.setup], _level(cell), str(cell.setup.batch)]
            + [centre(cell.estimate(name), scale) for name, scale in _GPU_SCALES.items()]
            for cell in cells
        ]
        columns = [">Batch", ">Per cent busy", ">Peak memory, MB", ">Joules per request"]
        note = "From NVML, for the whole device: idle power and other users' work are included."
        return Section("GPU", note, tables=[self.table("GPU", columns, rows, brief=True)])

"""Throughput, latency, CPU and memory of the deployments."""

from collections.abc import Callable, Iterator, Sequence

from servemark.analysis.cells import Cell, at_reference_load, by_payload, labels
from servemark.report.charts import MB, MS, RPS, Point, bars, lines
from servemark.report.document import Chart, Row, Section, Table, as_estimate, bounds, with_interval

_PERCENTILES = {"p50": "p50", "p90": "p90", "p99": "p99", "p999": "p99.9"}
_OF_GPU = ("gpu_percent", "peak_gpu_bytes", "gpu_joules_per_request")


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if (view := _View(cells, lambda cell: cell.counted)).names:
        yield from (view.throughput(), view.latency())


def resources(cells: Sequence[Cell]) -> Iterator[Section]:
    if (view := _View(cells, lambda cell: cell.values("peak_rss_bytes"))).names:
        yield view.resources()
    if (view := _View(cells, lambda cell: any(map(cell.values, _OF_GPU)))).names:
        yield view.gpu()


def _level(cell: Cell) -> str:
    if (load := cell.setup.load).shaped:
        return load.label
    return f"{load.rate:,.10g}/s" if load.rate else f"{load.concurrency:,}"


def _throughput(cell: Cell) -> Row:
    return {
        **with_interval(">Req/s", cell.estimate(), cell.bound),
        **({">Rows/s": cell.estimate("rows_per_s")} if cell.setup.batch > 1 else {}),
        ">CPU ms": cell.estimate("cpu_ms_per_request") or "",
        ">p50 ms": cell.estimate("p50"),
        ">p99 ms": cell.estimate("p99"),
        ">Errors": cell.errors,
        "Flags": ", ".join(cell.flags),
    }


def _latency(cell: Cell) -> Row:
    return {
        ">Mean": cell.estimate("mean"),
        **{f">{shown}": cell.estimate(name) for name, shown in _PERCENTILES.items()},
        ">p99 interval": bounds(cell.estimate("p99")),
        ">Max": max(cell.values("max"), default=0),
    }


def _resources(cell: Cell) -> Row:
    return {
        ">Cores busy": cell.estimate("cpu_cores"),
        **with_interval(">CPU ms per request", cell.estimate("cpu_ms_per_request")),
        ">Peak memory, MB": as_estimate(cell.estimate("peak_rss_bytes"), MB),
    }


def _gpu(cell: Cell) -> Row:
    return {
        ">Batch": cell.setup.batch,
        ">Per cent busy": cell.estimate("gpu_percent"),
        ">Peak memory, MB": as_estimate(cell.estimate("peak_gpu_bytes"), MB),
        ">Joules per request": cell.estimate("gpu_joules_per_request"),
    }


class _View:
    """The cells that have something to show, named as among all of them."""

    def __init__(self, everything: Sequence[Cell], shown: Callable[[Cell], object]) -> None:
        cells, named = list(filter(shown, everything)), labels(everything)
        self.names = {
            c.setup: named[c.setup] + " (wrong answers)" * c.wrong_anywhere for c in cells
        }
        self.series, self.groups = self.names.values(), by_payload(cells)
        rates = {cell.setup.load.rate is not None for cell in cells}
        mixed = len(rates) > 1 or any(cell.setup.load.shaped for cell in cells)
        self.axis = "Load" if mixed else "Rate" if True in rates else "Concurrency"

    def points(self, cells: Sequence[Cell], name: str) -> list[Point]:
        return [Point(self.names[cell.setup], cell.estimate(name), _level(cell)) for cell in cells]

    def across_loads(self, what: str, name: str, unit: str) -> Iterator[Chart]:
        for payload, group in self.groups.items():
            points = self.points(group, name)
            if len(at_reference_load(group)) < len(group):
                title = f"{what} by {self.axis.lower()}, {payload}"
                yield lines(title, (self.axis, unit), points, self.series)
            else:
                title = f"{what} at {group[0].setup.load.label}, {payload}"
                yield bars(title, unit, points, self.series)

    def across_batches(self) -> Iterator[Chart]:
        cells = [cell for group in self.groups.values() for cell in at_reference_load(group)]
        if len({c.setup.batch for c in cells}) > 1 and len({c.setup.payload for c in cells}) == 1:
            points = [
                Point(self.names[cell.setup], cell.estimate("rows_per_s"), cell.setup.batch)
                for cell in sorted(cells, key=lambda cell: cell.setup.batch)
            ]
            axes = "Rows in a request", "Rows per second"
            yield lines("Batch sizes", axes, points, self.series, (True, True))

    def row(self, cell: Cell, rest: Callable[[Cell], Row]) -> Row:
        return {"Deployment": self.names[cell.setup], f">{self.axis}": _level(cell), **rest(cell)}

    def tables(self, title: str, rest: Callable[[Cell], Row], brief: bool = False) -> list[Table]:
        return [
            Table.of(f"{title}, {payload}", (self.row(cell, rest) for cell in group), brief)
            for payload, group in self.groups.items()
        ]

    def throughput(self) -> Section:
        return Section(
            "Throughput",
            "Correct replies per second, and the server's CPU time for each, which a busy machine "
            "disturbs less. Whiskers and intervals are 95%, across repetitions. A whisker that "
            "would dwarf its chart is cut short; the tables are not.",
            [*self.across_loads("Throughput", "throughput_rps", RPS), *self.across_batches()],
            self.tables("Serving", _throughput, brief=True),
        )

    def latency(self) -> Section:
        figures = []
        for payload, group in self.groups.items():
            alike = at_reference_load(group)
            points = [
                Point(self.names[cell.setup], cell.estimate(name), shown)
                for cell in alike
                for name, shown in _PERCENTILES.items()
            ]
            title = f"Percentiles at {alike[0].setup.load.label}, {payload}"
            figures.append(lines(title, ("Percentile", MS), points, self.series))
        return Section(
            "Latency",
            "Time from sending a request to the end of its successful reply. At a set rate it "
            "runs from the moment the request was due.",
            [*figures, *self.across_loads("p99", "p99", MS)],
            self.tables("Latency in milliseconds", _latency),
        )

    def resources(self) -> Section:
        payload, group = next(iter(self.groups.items()))
        alike = at_reference_load(group)
        where = f"at {alike[0].setup.load.label}, {payload}"
        cost, memory = (
            self.points(alike, "cpu_ms_per_request"),
            self.points(alike, "peak_rss_bytes"),
        )
        figures = [
            bars(f"CPU per request {where}", "CPU milliseconds", cost, self.series),
            bars(f"Peak memory {where}", "Resident MB", memory, self.series, MB),
        ]
        note = "Of the server's whole process tree, during the measured window."
        return Section("CPU and memory", note, figures, self.tables("CPU and memory", _resources))

    def gpu(self) -> Section:
        rows = (self.row(cell, _gpu) for group in self.groups.values() for cell in group)
        note = "From NVML, for the whole device: idle power and other users' work are included."
        return Section("GPU", note, tables=[Table.of("GPU", rows, brief=True)])

"""The training benchmark."""

from collections.abc import Iterable, Iterator, Sequence

from servemark.core.units import duration, plural, size
from servemark.kmeans.bench import findings
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.kmeans.bench.findings import Task, TrainingCell
from servemark.records.training import AXES, TrainingSetup
from servemark.report import charts
from servemark.report.charts import Point, bars
from servemark.report.document import Row, Section, Table, as_estimate, with_interval

MS = 1000
READ = "one read"
_INERTIA = "One routine computes every inertia; lower is better."
_FLOOR = (
    "One read is a plain pass over the data: the floor for any iteration that visits every row."
)


def sections(cells: Sequence[TrainingCell]) -> Iterator[Section]:
    tasks = findings.tasks_of(cells)
    names = list(dict.fromkeys(cell.name for cell in cells))
    if len(tasks) == 1:
        yield _only_task(tasks[0], names)
    elif tasks:
        for stop, group in findings.by_stop(tasks).items():
            yield _comparison(stop, group, names)
        if lines := findings.by_axis(tasks):
            yield _growth(lines, names)
        yield _contenders(cells, names)


def _rule(setup: TrainingSetup) -> str:
    if setup.equal_iterations:
        return f"makes {setup.stop}"
    most = plural(setup.max_iterations, "iteration")
    return f"stops when they move less than {setup.tolerance:g} or after {most}"


def _measured(cell: TrainingCell, unit: str, scale: float) -> Row:
    return {
        "Implementation": cell.name,
        **with_interval(unit, as_estimate(cell.time, scale)),
        ">Iterations": cell.first.iterations,
        ">Inertia": None if cell.first.inertia is None else f"{cell.first.inertia:.7g}",
    }


def _only_task(task: Task, names: Sequence[str]) -> Section:
    setup, points = task.setup, [Point(name, task.time(name)) for name in names]
    rows = (_measured(cell, ">Seconds", 1) for cell in task.cells.values())
    return Section(
        "Training",
        f"Each starts from the same centroids, on {plural(setup.threads, 'thread')} in "
        f"{setup.dtype}, and {_rule(setup)}. {_INERTIA}",
        [bars(f"Training time, {setup.shape}", "Seconds", points)],
        [Table.of(f"Training, {setup.shape}", rows, brief=True)],
    )


def _points(task: Task, names: Iterable[str], x: float | str | None = None) -> list[Point]:
    return [*(Point(name, task.time(name), x) for name in names), Point(READ, task.read_s, x)]


def _times(title: str, by: str, tasks: Sequence[tuple[str, Task]], names: Sequence[str]) -> Table:
    shown = [name for name in names if any(name in task.cells for _, task in tasks)]
    rows: list[Row] = [
        {by: label, **{f">{p.series}": as_estimate(p.y, MS) for p in _points(task, shown)}}
        for label, task in tasks
    ]
    return Table.of(title, rows, brief=True)


def _details(task: Task) -> Table:
    setup, cells = task.setup, task.cells.values()
    rows: list[Row] = [
        {
            **_measured(cell, ">ms", MS),
            ">Reads per iteration": task.reads_per_iteration(cell),
            ">Peak extra memory": None if cell.peak_bytes is None else size(cell.peak_bytes),
            **({"Not compared": cell.objection} if len(task.ranking) < len(cells) else {}),
        }
        for cell in cells
    ]
    data = size(setup.samples * setup.features * (4 if setup.dtype == "float32" else 8))
    return Table.of(f"{task.label} ({data})", rows)


def _comparison(stop: str, tasks: Sequence[Task], names: Sequence[str]) -> Section:
    rules = " or ".join(dict.fromkeys(_rule(task.setup) for task in tasks))
    labelled, series = [(task.label, task) for task in tasks], [*names, READ]
    return Section(
        f"Training {stop}",
        f"Each starts from the same centroids, on {plural(tasks[0].setup.threads, 'thread')}, and "
        f"{rules}. A time is of the whole fit. {_FLOOR} {_INERTIA}",
        [
            bars(t.label, "Milliseconds", _points(t, t.cells), series, MS)
            for t in tasks
            if t.ranking
        ],
        [_times(f"Milliseconds {stop}", "Task", labelled, names), *map(_details, tasks)],
    )


def _count(task: Task, axis: str) -> str:
    return plural(getattr(task.setup, axis), axis.removesuffix("s"))


def _growth(lines: dict[str, list[Task]], names: Sequence[str]) -> Section:
    drawn = []
    for axis, line in lines.items():
        place = str if axis == "threads" else int
        points = [p for t in line for p in _points(t, t.cells, place(getattr(t.setup, axis)))]
        fixed = ", ".join(_count(line[0], other) for other in AXES if other != axis)
        title, units = f"By {axis}, with {fixed}", (axis.capitalize(), "Seconds")
        drawn.append(charts.lines(title, units, points, [*names, READ], (True, True)))
    labelled = [(_count(task, axis), task) for axis, line in lines.items() for task in line]
    setup = labelled[0][1].setup
    return Section(
        "How training time grows",
        f"One quantity changes at a time. Each makes {setup.stop} on {setup.source} data in "
        f"{setup.dtype}; a fit that stopped sooner or left a cluster empty is not shown.",
        drawn,
        [_times(f"Milliseconds for {setup.stop}, as one quantity grows", "With", labelled, names)],
    )


def _contender(name: str, cells: Sequence[TrainingCell]) -> Row:
    own = [cell for cell in cells if cell.name == name]
    warm, cold = (findings.first_call_s(own, compiled) for compiled in (False, True))
    return {
        "Implementation": name,
        "Version": next((cell.first.version for cell in own if cell.seconds), None),
        ">First call": None if warm is None else duration(warm),
        ">With compiling": None if cold is None else duration(cold),
        "Remarks": CONTENDERS[name].remarks if name in CONTENDERS else "",
    }


def _contenders(cells: Sequence[TrainingCell], names: Sequence[str]) -> Section:
    note = (
        "Each repetition is a fresh process, in shuffled order. Its first call, an import and a "
        "fit of a few rows, is timed apart."
    )
    if absent := [name for name in CONTENDERS if name not in names]:
        note += f" Not installed, or not asked for: {', '.join(absent)}."
    if features := next((cell.first.cpu_features for cell in cells if cell.seconds), None):
        note += f" The processor's vector instructions: {features}."
    table = Table.of("", (_contender(name, cells) for name in names))
    return Section("Training implementations", note, tables=[table])

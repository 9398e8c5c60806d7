"""The training benchmark."""

import statistics
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import TrainingCell
from servemark.analysis.intervals import Estimate, estimate
from servemark.analysis.training import Task, by_axis, by_stop, objection, tasks_of
from servemark.core.training import AXES, TrainingSetup
from servemark.core.units import duration, figure, plural, size
from servemark.report import charts
from servemark.report.document import NONE, Chart, Section, Table, bounds, centre

MS = 1000
READ = "one read"
_INERTIA = "One routine computes every inertia; lower is better."
_FLOOR = (
    "One read is a plain pass over the data: the floor for any iteration that visits every row."
)
_REMARKS = {
    "sklearn": "Lloyd's algorithm. After its last iteration it labels the rows once more.",
    "sklearn-elkan": "Elkan's algorithm, with a bound for each row and centroid. Also labels last.",
    "linfa": "Counts the old centroid as one more member, so its path and inertia differ.",
    "numba": "servemark.kmeans.KMeans: Lloyd's result, skipping rows by bounds. Also labels last.",
    "faiss": "On all rows, not its usual sample. It has no float64 and no comparable tolerance.",
    "intelex": "scikit-learn-intelex, checked to have used oneDAL. Also labels last.",
}


def sections(cells: Sequence[TrainingCell]) -> Iterator[Section]:
    tasks = tasks_of(cells)
    names = list(dict.fromkeys(cell.setup.implementation for cell in cells))
    if len(tasks) == 1:
        yield _only_task(tasks[0], names)
    elif tasks:
        for stop, group in by_stop(tasks).items():
            yield _comparison(stop, group, names)
        if lines := by_axis(tasks):
            yield _growth(lines, names)
        yield _contenders(cells, names)


def _rule(setup: TrainingSetup) -> str:
    if setup.equal_iterations:
        return f"makes {setup.stop}"
    return (
        f"stops when they move less than {setup.tolerance:g} or after "
        f"{plural(setup.max_iterations, 'iteration')}"
    )


def _measured(cell: TrainingCell, scale: float) -> list[str]:
    time, first = estimate(cell.seconds) if cell.seconds else None, cell.first
    inertia = f"{first.inertia:.7g}" if first.inertia is not None else NONE
    return [centre(time, scale), bounds(time, scale), str(first.iterations or NONE), inertia]


def _only_task(task: Task, names: Sequence[str]) -> Section:
    setup = task.setup
    rows = [[name, *_measured(cell, 1)] for name, cell in task.cells.items()]
    points = [charts.Point(name, task.time(name)) for name in names]
    columns = ["Implementation", ">Seconds", ">95% interval", ">Iterations", ">Inertia"]
    return Section(
        "Training",
        f"Each starts from the same centroids, on {plural(setup.threads, 'thread')} in "
        f"{setup.dtype}, and {_rule(setup)}. {_INERTIA}",
        [charts.bars(f"Training time, {setup.shape}", "Seconds", points, names)],
        [Table(f"Training, {setup.shape}", columns, rows, brief=True)],
    )


def _times(
    title: str, heading: str, tasks: Sequence[tuple[str, Task]], names: Sequence[str]
) -> Table:
    shown = [name for name in names if any(name in task.cells for _, task in tasks)]
    rows = [
        [label, *(centre(task.time(name), MS) for name in shown), centre(_read(task), MS)]
        for label, task in tasks
    ]
    return Table(title, [heading, *(f">{name}" for name in (*shown, READ))], rows, brief=True)


def _read(task: Task) -> Estimate | None:
    return Estimate(task.read_s) if task.read_s else None


def _bars(task: Task, names: Sequence[str]) -> Chart:
    points = [charts.Point(name, task.time(name)) for name in task.cells]
    points.append(charts.Point(READ, _read(task)))
    return charts.bars(task.label, "Milliseconds", points, [*names, READ], MS)


def _details(task: Task) -> Table:
    columns = ["Implementation", ">ms", ">95% interval", ">Iterations", ">Inertia"]
    columns += [">Reads per iteration", ">Peak extra memory", "Not compared"]
    rows = []
    for name, cell in task.cells.items():
        reads = NONE
        if cell.seconds and cell.first.iterations and task.read_s:
            reads = figure(estimate(cell.seconds).value / cell.first.iterations / task.read_s)
        peaks = [result.peak_bytes for result in cell.results if result.peak_bytes is not None]
        memory = size(max(peaks)) if peaks else NONE
        rows.append([name, *_measured(cell, MS), reads, memory, objection(cell) or ""])
    kept = len(columns) - (not any(row[-1] for row in rows))
    setup = task.setup
    data = size(setup.samples * setup.features * (4 if setup.dtype == "float32" else 8))
    return Table(f"{task.label} ({data})", columns[:kept], [row[:kept] for row in rows])


def _comparison(stop: str, tasks: Sequence[Task], names: Sequence[str]) -> Section:
    rules = " or ".join(dict.fromkeys(_rule(task.setup) for task in tasks))
    labelled = [(task.label, task) for task in tasks]
    return Section(
        f"Training {stop}",
        f"Each starts from the same centroids, on {plural(tasks[0].setup.threads, 'thread')}, and "
        f"{rules}. A time is of the whole fit. {_FLOOR} {_INERTIA}",
        [_bars(task, names) for task in tasks if task.ranking],
        [_times(f"Milliseconds {stop}", "Task", labelled, names), *map(_details, tasks)],
    )


def _growth(lines: dict[str, list[Task]], names: Sequence[str]) -> Section:
    drawn, labelled = [], []
    for axis, line in lines.items():
        points = []
        for task in line:
            x = getattr(task.setup, axis)
            labelled.append((plural(x, axis.removesuffix("s")), task))
            times = {name: task.time(name) for name in task.cells} | {READ: _read(task)}
            place = str(x) if axis == "threads" else x
            points += [charts.Point(name, time, place) for name, time in times.items()]
        fixed = (plural(getattr(line[0].setup, o), o.removesuffix("s")) for o in AXES if o != axis)
        title, units = f"By {axis}, with {', '.join(fixed)}", (axis.capitalize(), "Seconds")
        drawn.append(charts.lines(title, units, points, [*names, READ], (True, True)))
    setup = labelled[0][1].setup
    return Section(
        "How training time grows",
        f"One quantity changes at a time. Each makes {setup.stop} on {setup.source} data in "
        f"{setup.dtype}; a fit that stopped sooner or left a cluster empty is not shown.",
        drawn,
        [_times(f"Milliseconds for {setup.stop}, as one quantity grows", "With", labelled, names)],
    )


def _contenders(cells: Sequence[TrainingCell], names: Sequence[str]) -> Section:
    results = [result for cell in cells for result in cell.results if result.status == "ok"]
    rows = []
    for name in names:
        own = [result for result in results if result.setup.implementation == name]
        calls = ([r.first_call_s or 0 for r in own if r.compiled == cold] for cold in (False, True))
        typical = [duration(statistics.median(times)) if times else NONE for times in calls]
        rows.append([name, (own and own[0].version) or NONE, *typical, _REMARKS.get(name, "")])
    note = (
        "Each repetition is a fresh process, in shuffled order. Its first call, an import and a "
        "fit of a few rows, is timed apart."
    )
    if absent := [name for name in _REMARKS if name not in names]:
        note += f" Not installed, or not asked for: {', '.join(absent)}."
    if results and results[0].cpu_features:
        note += f" The processor's vector instructions: {results[0].cpu_features}."
    columns = ["Implementation", "Version", ">First call", ">With compiling", "Remarks"]
    return Section("Training implementations", note, tables=[Table("", columns, rows)])

"""Findings on which implementation trains faster, and on how its time grows."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from operator import attrgetter

from servemark.analysis.cells import grouped
from servemark.analysis.finding import Finding, stated, times
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.analysis.overview import Fits, Trained
from servemark.core.units import duration, figure, plural
from servemark.records.measured import Run
from servemark.records.training import AXES, Training, TrainingSetup

SAME_INERTIA = 1e-3
BASELINE = "sklearn"


@dataclass(frozen=True)
class TrainingCell:
    setup: TrainingSetup
    results: Sequence[Training]

    @property
    def name(self) -> str:
        return self.setup.implementation

    @property
    def seconds(self) -> list[float]:
        return [result.seconds for result in self.results if result.seconds is not None]

    @property
    def time(self) -> Estimate | None:
        return estimate(self.seconds) if self.seconds else None

    @property
    def peak_bytes(self) -> int | None:
        return max((r.peak_bytes for r in self.results if r.peak_bytes is not None), default=None)

    @property
    def first(self) -> Training:
        """Iterations and inertia are the same in every repetition."""
        return next((result for result in self.results if result.status == "ok"), self.results[0])

    @property
    def objection(self) -> str:
        """Why its time cannot be compared with the others'."""
        setup, result = self.setup, self.first
        if not self.seconds:
            return f"{result.status}: {result.reason}"
        if setup.equal_iterations and result.iterations != setup.max_iterations:
            return f"stopped after {result.iterations} of {setup.stop}"
        empty = result.empty_clusters
        return f"left {plural(empty, 'cluster')} empty" if empty else ""


@dataclass(frozen=True)
class Task:
    """The implementations that were given the same work."""

    setup: TrainingSetup
    cells: dict[str, TrainingCell]

    @property
    def label(self) -> str:
        return f"{self.setup.shape}, {self.setup.dtype}, {self.setup.source}"

    @property
    def ranking(self) -> list[TrainingCell]:
        """The comparable ones, fastest first."""
        timed = (cell for cell in self.cells.values() if not cell.objection)
        return sorted(timed, key=lambda cell: estimate(cell.seconds).value)

    def time(self, name: str) -> Estimate | None:
        cell = self.cells.get(name)
        return cell.time if cell and not cell.objection else None

    @property
    def read_s(self) -> float | None:
        reads = [r.read_s for cell in self.cells.values() for r in cell.results if r.read_s]
        return statistics.median(reads) if reads else None

    def reads_per_iteration(self, cell: TrainingCell) -> float | None:
        time, iterations, read_s = cell.time, cell.first.iterations, self.read_s
        return time.value / iterations / read_s if time and iterations and read_s else None


def cells_of(run: Run) -> list[TrainingCell]:
    found = grouped(sorted(run.training, key=lambda r: r.repetition), lambda r: r.setup)
    return [TrainingCell(s, found[s]) for s in run.experiment.training if s in found]


def trained(run: Run) -> Trained:
    cells = cells_of(run)
    rows = [
        asdict(result.setup)
        | {key: value for key, value in vars(result).items() if key != "setup"}
        | {"seconds_interval": cell.time and cell.time.bounds}
        for cell in cells
        for result in cell.results
    ]
    fits = {_describe(setup): Fits((), False, True) for setup in run.experiment.training}
    for cell in cells:
        failed = any(result.status == "failed" for result in cell.results)
        unfinished = len(cell.results) < run.experiment.training_repeat
        fits[_describe(cell.setup)] = Fits(cell.seconds, failed, unfinished)
    return Trained(list(findings(cells)), rows, fits)


def _describe(s: TrainingSetup) -> str:
    task = f"{s.samples:,} x {s.features}, k={s.clusters}, {s.dtype}, threads {s.threads}"
    stop = f"up to {s.max_iterations} iterations, tolerance {s.tolerance:g}"
    data = f"{s.source} {s.data_digest[:8]}".strip()
    return f"{s.implementation}, {task}, {stop}, {data}{', growth' * s.growth}"


def first_call_s(cells: Sequence[TrainingCell], compiled: bool) -> float | None:
    results = (r for cell in cells for r in cell.results if r.status == "ok")
    calls = [result.first_call_s or 0 for result in results if result.compiled == compiled]
    return statistics.median(calls) if calls else None


def tasks_of(cells: Sequence[TrainingCell]) -> list[Task]:
    alike = grouped(cells, lambda cell: replace(cell.setup, implementation=""))
    return [Task(setup, {cell.name: cell for cell in own}) for setup, own in alike.items()]


def by_stop(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """The tasks outside the study of growth, under a phrase for where they stop."""
    fixed = (task for task in tasks if not task.setup.growth)
    return grouped(fixed, lambda t: f"{'for' if t.setup.equal_iterations else 'to'} {t.setup.stop}")


def by_axis(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """For each axis of growth, the tasks that differ in nothing else, smallest first."""
    grown = [task for task in tasks if task.setup.growth]
    found = {}
    for axis in AXES if grown else ():
        lines = grouped(grown, attrgetter(*(f"setup.{other}" for other in AXES if other != axis)))
        if len(line := max(lines.values(), key=len)) > 1:
            found[axis] = sorted(line, key=attrgetter(f"setup.{axis}"))
    return found


def findings(cells: Sequence[TrainingCell]) -> Iterator[Finding]:
    tasks = tasks_of(cells)
    yield from _left_out(cells, len(tasks))
    if len(tasks) == 1:
        yield from _of_only_task(tasks[0])
        return
    for stop, group in by_stop(tasks).items():
        contested = [task for task in group if len(task.ranking) > 1]
        yield from _winners(stop, contested)
        for task in contested:
            found = _compare(*task.ranking[:2])
            yield replace(found, text=f"{task.label}, {stop}: {found.text}")
    for axis, line in by_axis(tasks).items():
        yield from _growth(axis, *line[-2:])
    if cold := first_call_s(cells, compiled=True):
        text = (
            f"numba's very first call took {duration(cold)}, most of it to compile. The code is "
            "then cached on disk, and no time here includes it."
        )
        yield Finding("compilation", text, "numba", headline=True)


def _left_out(cells: Sequence[TrainingCell], tasks: int) -> Iterator[Finding]:
    def cause(cell: TrainingCell) -> Training:
        return next((result for result in cell.results if result.status == "failed"), cell.first)

    left = (cell for cell in cells if cell.objection or cause(cell).status == "failed")
    for (name, status), own in grouped(left, lambda cell: (cell.name, cause(cell).status)).items():
        where = f" in {plural(len(own), 'task')}" if tasks > 1 else ""
        if status == "ok":
            why = f"{'in one ' * (len(own) > 1)}it {own[0].objection}"
            text = f"{name} is not compared{where}: {why}."
            yield Finding("not-compared", text, name, headline=tasks == 1)
        else:
            verb = "failed" if status == "failed" else "was skipped"
            text = f"Training with {name} {verb}{where}: {cause(own[0]).reason}."
            yield Finding(status, text, name, headline=True)


def _of_only_task(task: Task) -> Iterator[Finding]:
    ranking = task.ranking
    pairs = [(ranking[0], slower) for slower in ranking[1:]]
    # The 2019 benchmark's question is answered whichever is fastest.
    rivals = tuple(cell for cell in ranking if cell.name in (BASELINE, "linfa"))
    if len(rivals) == 2 and rivals not in pairs:
        pairs.append(rivals)
    for faster, slower in pairs:
        found = _compare(faster, slower)
        yield replace(
            found, headline=slower is ranking[1] or BASELINE in (faster.name, slower.name)
        )


def _compare(faster: TrainingCell, slower: TrainingCell) -> Finding:
    first, second, found = faster.name, slower.name, ratio(slower.seconds, faster.seconds)
    claim = f"{first} trains {times(found)} as fast as {second}"
    text = stated(found, claim, first, second, "in training time")
    ours, theirs = faster.first, slower.first
    if ours.iterations != theirs.iterations:
        counts = f"{ours.iterations} and {theirs.iterations}"
        text += f" From the same start they took {counts} iterations."
    if ours.inertia and theirs.inertia and abs(ours.inertia / theirs.inertia - 1) > SAME_INERTIA:
        text += " They ended at different solutions: compare their inertia."
    return Finding("training", text, first, second, found)


def _span(ratios: Sequence[Estimate]) -> str:
    values = sorted(found.value for found in ratios)
    return " to ".join(dict.fromkeys(f"{figure(value)}x" for value in (values[0], values[-1])))


def _winners(stop: str, tasks: Sequence[Task]) -> Iterator[Finding]:
    wins = grouped(tasks, lambda task: task.ranking[0].name)
    for name, won in sorted(wins.items(), key=lambda item: -len(item[1])):
        leads = [ratio(task.ranking[1].seconds, task.ranking[0].seconds) for task in won]
        text = (
            f"Training {stop}, {name} has the lowest time in {len(won)} of "
            f"{plural(len(tasks), 'task')}: {_span(leads)} as fast as the next"
        )
        if name != BASELINE and all(task.time(BASELINE) for task in won):
            over = [ratio(task.cells[BASELINE].seconds, task.cells[name].seconds) for task in won]
            text += f", and {_span(over)} as fast as {BASELINE}"
        if any(lead.low is None for lead in leads):
            text += ". One repetition gives no intervals"
        elif ties := sum(lead.is_tie for lead in leads):
            text += f". In {plural(ties, 'task')} there is no clear difference from the next"
        yield Finding("training-summary", f"{text}.", name, headline=True)


def _growth(axis: str, smaller: Task, larger: Task) -> Iterator[Finding]:
    changes = [
        f"{times(ratio(cell.seconds, smaller.cells[name].seconds))} for {name}"
        for name, cell in larger.cells.items()
        if larger.time(name) and smaller.time(name)
    ]
    if changes:
        before, after = (getattr(task.setup, axis) for task in (smaller, larger))
        text = f"From {before:,} to {after:,} {axis}, the time becomes {', '.join(changes)}."
        yield Finding("training-growth", text)

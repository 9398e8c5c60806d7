"""Findings on which implementation trains faster, and on how its time grows."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.analysis import finding
from servemark.analysis.cells import TrainingCell
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.core.training import AXES, TrainingSetup
from servemark.core.units import duration, figure, plural

SAME_INERTIA = 1e-3
BASELINE = "sklearn"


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
        timed = (cell for cell in self.cells.values() if not objection(cell))
        return sorted(timed, key=lambda cell: estimate(cell.seconds).value)

    def time(self, name: str) -> Estimate | None:
        cell = self.cells.get(name)
        return estimate(cell.seconds) if cell and not objection(cell) else None

    @property
    def read_s(self) -> float | None:
        reads = [r.read_s for cell in self.cells.values() for r in cell.results if r.read_s]
        return statistics.median(reads) if reads else None


def objection(cell: TrainingCell) -> str | None:
    """Why its time cannot be compared with the others'."""
    setup, result = cell.setup, cell.first
    if not cell.seconds:
        return f"{result.status}: {result.reason}"
    if setup.equal_iterations and result.iterations != setup.max_iterations:
        return f"stopped after {result.iterations} of {setup.stop}"
    if result.empty_clusters:
        return f"left {plural(result.empty_clusters, 'cluster')} empty"
    return None


def tasks_of(cells: Sequence[TrainingCell]) -> list[Task]:
    grouped: dict[TrainingSetup, dict[str, TrainingCell]] = defaultdict(dict)
    for cell in cells:
        grouped[replace(cell.setup, implementation="")][cell.setup.implementation] = cell
    return [Task(setup, members) for setup, members in grouped.items()]


def by_stop(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """The tasks outside the study of growth, under a phrase for where they stop."""
    grouped = defaultdict(list)
    for task in tasks:
        if not task.setup.growth:
            grouped[f"{'for' if task.setup.equal_iterations else 'to'} {task.setup.stop}"].append(
                task
            )
    return grouped


def by_axis(tasks: Sequence[Task]) -> dict[str, list[Task]]:
    """For each axis of growth, the tasks that differ in nothing else, smallest first."""
    grown = [task for task in tasks if task.setup.growth]
    found = {}
    for axis in AXES if grown else ():
        lines = defaultdict(list)
        for task in grown:
            lines[tuple(getattr(task.setup, other) for other in AXES if other != axis)].append(task)
        if len(line := max(lines.values(), key=len)) > 1:
            found[axis] = sorted(line, key=lambda task: getattr(task.setup, axis))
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
    if cold := [r.first_call_s or 0 for cell in cells for r in cell.results if r.compiled]:
        text = (
            f"numba's very first call took {duration(statistics.median(cold))}, most of it to "
            "compile. The code is then cached on disk, and no time here includes it."
        )
        yield Finding("compilation", text, "numba", headline=True)


def _left_out(cells: Sequence[TrainingCell], tasks: int) -> Iterator[Finding]:
    grouped: dict[tuple[str, str], list[TrainingCell]] = defaultdict(list)
    for cell in cells:
        failed = any(result.status == "failed" for result in cell.results)
        if failed or objection(cell):
            grouped[cell.setup.implementation, "failed" if failed else cell.first.status].append(
                cell
            )
    for (name, status), members in grouped.items():
        where = f" in {plural(len(members), 'task')}" if tasks > 1 else ""
        if status == "ok":
            text = f"{name} is not compared{where}: {'in one ' * (len(members) > 1)}it "
            yield Finding(
                "not-compared", f"{text}{objection(members[0])}.", name, headline=tasks == 1
            )
        else:
            reason = next(r.reason for r in members[0].results if r.status == status)
            verb = "failed" if status == "failed" else "was skipped"
            yield Finding(
                status, f"Training with {name} {verb}{where}: {reason}.", name, headline=True
            )


def _of_only_task(task: Task) -> Iterator[Finding]:
    ranking = task.ranking
    pairs = [(ranking[0], slower) for slower in ranking[1:]]
    # The 2019 benchmark's question is answered whichever is fastest.
    rivals = tuple(cell for cell in ranking if cell.setup.implementation in (BASELINE, "linfa"))
    if len(rivals) == 2 and rivals not in pairs:
        pairs.append(rivals)
    for faster, slower in pairs:
        found = _compare(faster, slower)
        yield replace(
            found, headline=slower is ranking[1] or BASELINE in (found.subject, found.baseline)
        )


def _compare(faster: TrainingCell, slower: TrainingCell) -> Finding:
    first, second = faster.setup.implementation, slower.setup.implementation
    found = ratio(slower.seconds, faster.seconds)
    text = f"{first} trains {finding.times(found)} as fast as {second}, {finding.interval(found)}."
    if finding.is_tie(found):
        text = finding.tie(first, second, "in training time", found)
    ours, theirs = faster.first, slower.first
    if ours.iterations != theirs.iterations:
        text += (
            f" From the same start they took {ours.iterations} and {theirs.iterations} iterations."
        )
    if ours.inertia and theirs.inertia and abs(ours.inertia / theirs.inertia - 1) > SAME_INERTIA:
        text += " They ended at different solutions: compare their inertia."
    return Finding("training", text, first, second, found)


def _span(ratios: Sequence[Estimate]) -> str:
    values = sorted(found.value for found in ratios)
    return " to ".join(dict.fromkeys(f"{figure(value)}x" for value in (values[0], values[-1])))


def _winners(stop: str, tasks: Sequence[Task]) -> Iterator[Finding]:
    wins = Counter(task.ranking[0].setup.implementation for task in tasks)
    for name, count in wins.most_common():
        won = [task for task in tasks if task.ranking[0].setup.implementation == name]
        leads = [ratio(task.ranking[1].seconds, task.ranking[0].seconds) for task in won]
        text = (
            f"Training {stop}, {name} has the lowest time in {count} of "
            f"{plural(len(tasks), 'task')}: {_span(leads)} as fast as the next"
        )
        if name != BASELINE and all(task.time(BASELINE) for task in won):
            over = [ratio(task.cells[BASELINE].seconds, task.cells[name].seconds) for task in won]
            text += f", and {_span(over)} as fast as {BASELINE}"
        if any(lead.low is None for lead in leads):
            text += ". One repetition gives no intervals"
        elif ties := sum(map(finding.is_tie, leads)):
            text += f". In {plural(ties, 'task')} there is no clear difference from the next"
        yield Finding("training-summary", f"{text}.", name, headline=True)


def _growth(axis: str, smaller: Task, larger: Task) -> Iterator[Finding]:
    changes = [
        f"{finding.times(ratio(cell.seconds, smaller.cells[name].seconds))} for {name}"
        for name, cell in larger.cells.items()
        if larger.time(name) and smaller.time(name)
    ]
    if changes:
        before, after = (getattr(task.setup, axis) for task in (smaller, larger))
        text = f"From {before:,} to {after:,} {axis}, the time becomes {', '.join(changes)}."
        yield Finding("training-growth", text)

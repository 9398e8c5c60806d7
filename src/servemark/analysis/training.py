"""Findings on which implementation trains faster."""

from collections.abc import Iterator, Sequence

from servemark.analysis import finding
from servemark.analysis.cells import TrainingCell
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import estimate, ratio

SAME_INERTIA = 1e-3


def findings(cells: Sequence[TrainingCell]) -> Iterator[Finding]:
    for cell in cells:
        if not cell.seconds:
            name = cell.setup.implementation
            text = f"Training with {name} failed: {cell.first.reason}."
            yield Finding("failed", text, name, headline=True)
    timed = sorted((c for c in cells if c.seconds), key=lambda c: estimate(c.seconds).value)
    for slower in timed[1:]:
        yield _compare(timed[0], slower)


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
    return Finding("training", text, first, second, found, headline=True)

"""Compares a run with a baseline, and decides whether anything has regressed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from servemark.analysis.cells import Cell, serving_cells, training_cells
from servemark.analysis.intervals import CONFIDENCE, Estimate, estimate, ratio
from servemark.core.errors import InputError
from servemark.core.records import Run

METRICS = {
    "throughput_rps": ("req/s", True),
    "capacity_rps": ("capacity, req/s", True),
    "ok_share": ("share answered rightly", True),
    "p50": ("p50 ms", False),
    "p99": ("p99 ms", False),
    "ready_s": ("seconds to ready", False),
    "seconds": ("training seconds", False),
}
"""The name of each, and whether more is better."""


@dataclass(frozen=True)
class Pair:
    name: str
    metric: str
    before: Sequence[float]
    after: Sequence[float]


@dataclass(frozen=True)
class Change:
    name: str
    metric: str
    before: float
    after: float
    ratio: Estimate | None
    """With its own 95% interval. The verdict uses a wider one, for the number of comparisons."""
    verdict: str


@dataclass(frozen=True)
class Comparison:
    threshold: float
    changes: Sequence[Change]
    warnings: Sequence[str]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict in ("regression", "now fails")]


def judge(pairs: Sequence[Pair], threshold: float) -> list[Change]:
    # Bonferroni: across all comparisons, noise alone is called a change at most 5% of the time.
    confidence = 1 - (1 - CONFIDENCE) / max(1, len(pairs))
    return [_change(pair, threshold, confidence) for pair in pairs]


def _change(pair: Pair, threshold: float, confidence: float) -> Change:
    before, after = (estimate(side or [0]).value for side in (pair.before, pair.after))
    if min(pair.after, default=0) <= 0:
        return Change(pair.name, pair.metric, before, after, None, "now fails")
    strict = ratio(pair.after, pair.before, confidence)
    worse_by = 1 - strict.value if METRICS[pair.metric][1] else strict.value - 1
    if abs(worse_by) <= threshold:
        verdict = "within threshold"
    elif not strict.clear_of(1):
        verdict = "not clear"
    else:
        verdict = "regression" if worse_by > 0 else "improvement"
    return Change(pair.name, pair.metric, before, after, ratio(pair.after, pair.before), verdict)


def _metrics(before: Cell, after: Cell) -> list[str]:
    setup = after.setup
    special = {"capacity": ["capacity_rps"], "cold-start": ["ready_s"]}
    usual = ["throughput_rps", "p50", "p99"] if setup.load.rate else ["throughput_rps", "p99"]
    # Quick failures can leave throughput and latency as they were.
    errors = any(cell.centre("ok_share") < 1 for cell in (before, after) if cell.counted)
    return special.get(setup.study, usual + ["ok_share"] * errors)


def _by_name(run: Run) -> dict[str, Cell]:
    """Settings are left out of the name, since changing them is what one compares. So is the
    address of a lone endpoint."""
    cells = serving_cells(run)
    lone = len({cell.name for cell in cells}) == 1 and cells[0].setup.deployment.url
    return {c.setup.describe("endpoint" if lone else c.name): c for c in cells}


def _sound(cell: Cell, metric: str) -> list[float]:
    broken = cell.wrong_anywhere or any(r.trial.status == "failed" for r in cell.readings)
    whole = [reading.figures for reading in cell.counted if "incomplete" not in reading.flags]
    return [] if broken else [figures[metric] for figures in whole if metric in figures]


def _training_pairs(baseline: Run, run: Run) -> Iterator[Pair]:
    before = {cell.setup: cell for cell in training_cells(baseline)}
    for cell in training_cells(run):
        if (old := before.get(setup := cell.setup)) and old.seconds:
            task = f"{setup.samples:,} x {setup.features}, k={setup.clusters}, {setup.dtype}"
            name = (
                f"{setup.implementation}, {task}, threads {setup.threads}, up to "
                f"{setup.max_iterations} iterations"
            )
            yield Pair(name, "seconds", old.seconds, cell.seconds)


def compare(baseline: Run, run: Run, threshold: float) -> Comparison:
    before, after = _by_name(baseline), _by_name(run)
    pairs = [
        Pair(name, metric, old, _sound(cell, metric))
        for name, cell in after.items()
        if name in before
        for metric in _metrics(before[name], cell)
        if min(old := _sound(before[name], metric), default=0) > 0
    ]
    pairs += _training_pairs(baseline, run)
    if not pairs:
        raise InputError(
            "the two runs have no successful trial in common. Trials match by deployment name, "
            "protocol, payload, batch and load: run the same experiment for both."
        )
    warnings = list(_differences(baseline, run))
    if unmatched := before.keys() ^ after.keys():
        warnings.append(
            f"{len(unmatched)} setups are in only one of the runs, such as: {min(unmatched)}."
        )
    if any(1 in (len(pair.before), len(pair.after)) for pair in pairs):
        warnings.append(
            "With one repetition no change can be clear. Repeat each run at least 3 times."
        )
    if any("generator-bound" in cell.flags for cell in (*before.values(), *after.values())):
        warnings.append("The generator limited some trials, which can hide a change in the server.")
    return Comparison(threshold, judge(pairs, threshold), warnings)


def _differences(baseline: Run, run: Run) -> Iterator[str]:
    old, new = baseline.machine, run.machine
    keys = ("cpu", "cores", "cpu_quota", "system")
    facts = [(key, getattr(old, key), getattr(new, key)) for key in keys]
    if differing := [f"{key} was {a} and is {b}" for key, a, b in facts if a != b]:
        yield f"The machines differ, so a change may be theirs: {'; '.join(differing)}."
    for what in ("model", "data"):
        if getattr(baseline.experiment, f"{what}_digest") != getattr(
            run.experiment, f"{what}_digest"
        ):
            yield f"The {what} is not the same in the two runs."

"""Groups the repetitions of each setup, and reduces each trial to its figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from servemark.analysis import flags, resources, summary
from servemark.analysis.intervals import Estimate, estimate
from servemark.core.measurement import Measurement, merge
from servemark.core.records import Run, Setup, Study, Trial
from servemark.core.training import Training, TrainingSetup
from servemark.core.units import plural

FEWEST_FOR_MEDIAN = 7
BUSY_CONCURRENCY = 16


@dataclass(frozen=True)
class Reading:
    """One trial, with what is computed from it."""

    trial: Trial
    seen: Measurement
    flags: tuple[str, ...]
    figures: dict[str, float]
    """By name: `throughput_rps`, each of the summary's latencies, and the server's usage."""


@dataclass(frozen=True)
class Cell:
    setup: Setup
    readings: tuple[Reading, ...]
    wrong_anywhere: bool
    """Whether this deployment gave a wrong answer in any trial of the run."""

    @property
    def name(self) -> str:
        return self.setup.deployment.name

    @cached_property
    def counted(self) -> tuple[Reading, ...]:
        """A trial cut short by a crash is left out. One with wrong answers is shown, unranked."""
        return tuple(
            reading
            for reading in self.readings
            if reading.trial.status == "ok" or "wrong-answers" in reading.flags
        )

    @property
    def ranked(self) -> bool:
        rates = self.values("throughput_rps")
        return not self.wrong_anywhere and bool(rates) and min(rates) > 0

    def values(self, figure: str) -> list[float]:
        return [reading.figures[figure] for reading in self.counted if figure in reading.figures]

    def centre(self, figure: str) -> float:
        """Zero if no trial has the figure."""
        return estimate(self.values(figure) or [0]).value

    def estimate(self, figure: str) -> Estimate | None:
        values = self.values(figure)
        return estimate(values) if values else None

    @cached_property
    def flags(self) -> tuple[str, ...]:
        raised = {flag for reading in self.readings for flag in reading.flags}
        if flags.varies(self.values("throughput_rps")):
            raised.add("unstable")
        return tuple(flag for flag in flags.ADVICE if flag in raised)


@dataclass(frozen=True)
class TrainingCell:
    setup: TrainingSetup
    results: tuple[Training, ...]

    @property
    def seconds(self) -> list[float]:
        return [result.seconds for result in self.results if result.seconds is not None]

    @property
    def first(self) -> Training:
        """Iterations and inertia are the same in every repetition."""
        return next((result for result in self.results if result.status == "ok"), self.results[0])


def _figures(trial: Trial, seen: Measurement) -> dict[str, float]:
    known: dict[str, float | None] = {
        name: getattr(trial, name) for name in ("ready_s", "first_ms", "model_ms", "cache_hit_rate")
    }
    if trial.capacity:
        known["capacity_rps"] = trial.capacity.rps or 0
    if trial.measurements:
        known |= summary.latency_ms(seen.latency) | resources.figures(trial.usage, seen)
        known |= {"throughput_rps": seen.throughput_rps, "ok_share": seen.ok_share}
    if trial.setup.study == "repeats" and len(seen.latency_by_group) == 2:
        for name, group in zip(("fresh_ms", "repeated_ms"), seen.latency_by_group, strict=True):
            known[name] = group.percentile_ms(50) if group.count >= FEWEST_FOR_MEDIAN else None
    return {name: value for name, value in known.items() if value is not None}


def _repeat_speedup(trial: Trial, figures: dict[str, float]) -> float:
    if "fresh_ms" in figures and "repeated_ms" in figures:
        return figures["fresh_ms"] / figures["repeated_ms"]
    return trial.repeat_speedup or 1


def serving_cells(run: Run) -> list[Cell]:
    """In the experiment's order, not the shuffled one in which they ran."""
    trials = sorted(run.trials, key=lambda trial: trial.repetition)
    measured = [(t, seen, _figures(t, seen)) for t in trials for seen in [merge(t.measurements)]]
    caching = {
        trial.setup.deployment
        for trial, _, figures in measured
        if _repeat_speedup(trial, figures) >= flags.CACHE_SPEEDUP
    }
    grouped: dict[Setup, list[Reading]] = {setup: [] for setup in run.experiment.setups}
    for trial, seen, figures in measured:
        raised = flags.of_trial(trial, seen, trial.setup.deployment in caching)
        grouped.setdefault(trial.setup, []).append(Reading(trial, seen, tuple(raised), figures))
    wrong = {
        setup.deployment
        for setup, readings in grouped.items()
        if any("wrong-answers" in reading.flags for reading in readings)
    }
    return [
        Cell(setup, tuple(readings), setup.deployment in wrong)
        for setup, readings in grouped.items()
        if readings
    ]


def of_study(cells: Sequence[Cell], study: Study) -> list[Cell]:
    return [cell for cell in cells if cell.setup.study == study]


def training_cells(run: Run) -> list[TrainingCell]:
    grouped: dict[TrainingSetup, list[Training]] = {setup: [] for setup in run.experiment.training}
    for result in sorted(run.training, key=lambda result: result.repetition):
        grouped[result.setup].append(result)
    return [TrainingCell(setup, tuple(results)) for setup, results in grouped.items() if results]


def by_payload(cells: Sequence[Cell]) -> dict[str, list[Cell]]:
    """Cells that carry the same requests, and so may be compared, under a name for those."""
    groups = defaultdict(list)
    for cell in cells:
        setup = cell.setup
        noun = "image file" if setup.payload == "image" else "row"
        groups[f"{plural(setup.batch, noun)} per request"].append(cell)
    return groups


def labels(cells: Sequence[Cell]) -> dict[Setup, str]:
    """What to call each contestant: the protocol is named only where there are several."""
    several = len({cell.setup.protocol for cell in cells}) > 1
    return {c.setup: f"{c.name}, {c.setup.protocol}" if several else c.name for c in cells}


def at_reference_load(cells: Sequence[Cell]) -> list[Cell]:
    """The cells at the first load that keeps a server busy, or else at the last."""
    loads = [cell.setup.load for cell in cells]
    busy = (load for load in loads if load.rate or (load.concurrency or 0) >= BUSY_CONCURRENCY)
    chosen = next(busy, loads[-1]).label
    return [cell for cell in cells if cell.setup.load.label == chosen]

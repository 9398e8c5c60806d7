"""Groups the repetitions of each setup, and reduces each trial to its figures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from servemark.analysis import flags, summary
from servemark.analysis.intervals import Estimate, estimate
from servemark.core.measurement import Measurement, merge
from servemark.core.records import Run, Setup, Trial
from servemark.core.training import Training, TrainingSetup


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


def _usage(trial: Trial, seen: Measurement) -> dict[str, float]:
    inside = [sample for sample in trial.usage if 0 <= sample.at_s <= seen.window_s]
    if len(inside) < 2:
        return {}
    at_s, cpu_s, _ = np.array(trial.usage).T
    begin, end = max(0, at_s[0]), min(seen.window_s, at_s[-1])
    cores = float(max(0, np.diff(np.interp([begin, end], at_s, cpu_s))[0]) / (end - begin))
    figures = {"cpu_cores": cores, "peak_rss_bytes": max(sample.rss_bytes for sample in inside)}
    if seen.throughput_rps:
        figures["cpu_ms_per_request"] = 1000 * cores / seen.throughput_rps
    return figures


def read(trial: Trial) -> Reading:
    seen, figures = merge(trial.measurements), {}
    if trial.measurements:
        latencies = summary.latency_ms(seen.latency).items()
        figures = {name: ms for name, ms in latencies if ms is not None}
        figures |= {"throughput_rps": seen.throughput_rps, **_usage(trial, seen)}
    return Reading(trial, seen, tuple(flags.of_trial(trial, seen)), figures)


def serving_cells(run: Run) -> list[Cell]:
    """In the experiment's order, not the shuffled one in which they ran."""
    grouped: dict[Setup, list[Reading]] = {setup: [] for setup in run.experiment.setups}
    for trial in sorted(run.trials, key=lambda trial: trial.repetition):
        grouped.setdefault(trial.setup, []).append(read(trial))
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
        noun = "image" if setup.payload == "image" else "row"
        groups[f"{setup.batch:,} {noun}{'s' * (setup.batch != 1)} per request"].append(cell)
    return groups


def labels(cells: Sequence[Cell]) -> dict[Setup, str]:
    """What to call each contestant: the protocol is named only where there are several."""
    several = len({cell.setup.protocol for cell in cells}) > 1
    return {c.setup: f"{c.name}, {c.setup.protocol}" if several else c.name for c in cells}

"""Compares a run with a baseline, and decides whether anything has regressed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from servemark.analysis import compared
from servemark.analysis.cells import BUSY, Cell, Reading
from servemark.analysis.compared import Figure
from servemark.analysis.intervals import estimate
from servemark.analysis.judging import FAILING, UNDECIDED, Change, Limits, Pair, judge
from servemark.analysis.overview import Fits, Overview
from servemark.core.errors import InputError
from servemark.records.measured import Run
from servemark.records.measurement import Measurement, chain
from servemark.records.objective import Objective
from servemark.records.planned import Setup, Study
from servemark.records.streams import Agreement

MOST_EXCUSED = 5
"""The factor of throughput. Others may fill all the time that a waiting server leaves idle, so
their share alone would excuse any slowdown of it."""

WINNER = "the race's winner"


class AnswerChange(NamedTuple):
    """Of the rows that both runs put to their models."""

    compared: int = 0
    changed: int = 0
    rescored: int = 0
    """Rows whose scores moved, but not their top class."""
    obstacle: str | None = None
    """Why the answers could not be compared."""
    # The rest is known only of running servers, where a row is a request.
    left_out: int = 0
    """Distinct requests that were not asked, or that the baseline did not answer."""
    examples: Sequence[tuple[str, str]] = ()
    """A request, and how its answer differs."""
    unsteady: int = 0
    """Of those changed: the ones that differ only where the baseline differs from itself."""
    unsteady_fields: Sequence[str] = ()
    agreement: Agreement | None = None
    """Of an LLM's answers."""
    variant: str | None = None
    """Of stored runs with several: the one that changed the most."""

    @property
    def share(self) -> float | None:
        return None if self.obstacle else self.changed / self.compared


NO_ANSWERS = AnswerChange(obstacle="neither run stored any")


@dataclass(frozen=True)
class Comparison:
    limits: Limits
    changes: Sequence[Change]
    answers: AnswerChange = NO_ANSWERS
    warnings: Sequence[str] = ()
    rounds: int = 0
    sides: Sequence[Measurement] = ()
    """Of two servers that took turns: how many each had, and what it did in them all."""

    def having(self, *verdicts: str) -> list[Change]:
        return [change for change in self.changes if change.verdict in verdicts]

    @property
    def answers_fail(self) -> bool:
        most, share = self.limits.max_loss, self.answers.share
        return most is not None and (share is None or share > most)

    @property
    def verdict(self) -> Literal["failed", "inconclusive", "passed"]:
        if self.having(*FAILING) or self.answers_fail:
            return "failed"
        return "inconclusive" if self.having(*UNDECIDED) else "passed"

    @property
    def stops_a_build(self) -> bool:
        return self.verdict == "failed" or (self.limits.strict and self.verdict != "passed")

    @property
    def detectable(self) -> float | None:
        """The smallest loss that it could have seen wherever it was. A clear gain hides none."""
        known = (c.detectable for c in self.changes if c.detectable and c.verdict != "improvement")
        return max(known, default=None)

    @property
    def repetitions_needed(self) -> int | None:
        needs = [c.repetitions_needed for c in self.having(*UNDECIDED) if c.detectable]
        return None if None in needs else max(filter(None, needs), default=None)


def _state(failed: bool, measured: bool, unfinished: bool) -> str:
    return "failed" if failed else "missing" if unfinished else "ok" if measured else "skipped"


def settled(before: str, after: str, baseline_measured: bool) -> str | None:
    """The verdict, where what became of the trials decides it and their figures do not."""
    if after == "failed":
        return "still fails" if before == "failed" else "now fails"
    if after == "missing":
        return "missing"
    if after == "skipped":
        return "skipped in both" if before == "skipped" else "now fails"
    return None if baseline_measured else "no baseline"


def where_lacking(figure: Figure, before: float, after: float) -> str | None:
    """The verdict, if one side has no such figure. A rare route may have had no request."""
    if not after:
        return "inconclusive" if figure.part else "now fails"
    return None if before else "no baseline"


def _at_zero(metric: str, before: Sequence[float], after: Sequence[float]) -> str:
    """The run has a repetition that served nothing, or that met the objective at no rate."""
    if any(before):
        return "now fails" if all(before) or not any(after) else "not clear"
    return "within threshold" if before and metric.startswith("capacity") else "still fails"


def _whole(cell: Cell | None) -> list[Reading]:
    usable = cell.counted if cell and not cell.wrong_anywhere else ()
    return [reading for reading in usable if "incomplete" not in reading.flags]


def _cell_state(cell: Cell | None, planned: int) -> str:
    if cell is None:
        return "missing"
    ended = sum("incomplete" not in reading.flags for reading in cell.readings)
    return _state(cell.failed or cell.wrong_anywhere, bool(_whole(cell)), ended < planned)


def _excuse(metric: str, run: Sequence[Reading]) -> float:
    """The most that a busy machine could have cost the run. In the baseline it only hides a loss.

    Throughput falls with the share of the CPU that was lost, and as much again is allowed for
    shared caches. A queue or a pause stretches a latency, and what rests on one, by any factor.
    Of the errors, only those of overload can follow.
    """
    busy = [reading for reading in run if BUSY in reading.flags]
    if not busy:
        return 0
    if metric == "ok_share":
        kinds = (reading.seen.failed_by_kind for reading in busy)
        shed = sum(it.get(kind, 0) for it in kinds for kind in ("timeout", "rejected", "abandoned"))
        shed += sum(reading.seen.unsent for reading in busy)
        return shed / max(1, sum(reading.seen.sent + reading.seen.unsent for reading in run))
    rates = [reading.figures.get(metric, 0) for reading in run]
    if not metric.startswith(("throughput", "tokens")) or min(rates) <= 0:
        return math.inf
    left = (max(0, 1 - r.trial.contention.share) if r.trial.contention else 0 for r in run)
    # Each repetition bounds what a quiet machine would have served.
    most = min(r / max(share**2, 1 / MOST_EXCUSED) for r, share in zip(rates, left, strict=True))
    return max(0, math.log(most / estimate(rates).value))


def _serving_pairs(
    name: str, setup: Setup, cells: Sequence[Cell | None], planned: Sequence[int]
) -> Iterator[Pair]:
    """`cells` and `planned` hold the baseline's, then the run's."""
    states, sides = list(map(_cell_state, cells, planned)), list(map(_whole, cells))
    requests = tuple(
        (
            sum(r.seen.sent + r.seen.unsent - r.seen.accepted for r in side),
            sum(r.seen.accepted for r in side),
        )
        for side in sides
    )
    usual = ["throughput_rps", "p50", "p99"] if setup.load.schedule else ["throughput_rps", "p99"]
    metrics = {"capacity": ["capacity_rps"], "cold-start": ["ready_s"]}.get(setup.study, usual)
    if name.startswith(WINNER):
        # Two winners may differ in their cores, and in the load that saturates them.
        metrics = [metrics[0].replace("_rps", "_per_core")]
    # Quick failures can leave throughput and latency as they were. A search has its own budget.
    metrics += ["ok_share"] * (setup.study != "capacity" and any(bad for bad, _ in requests))
    busy = any(cell and cell.busy for cell in cells)
    for metric in metrics:
        before, after = ([r.figures[metric] for r in side if metric in r.figures] for side in sides)
        served = [value for value in before if value > 0]
        verdict = settled(states[0], states[1], bool(served))
        excuse = _excuse(metric, sides[1]) if busy else None
        if verdict in (None, "no baseline") and min(after, default=0) <= 0:
            verdict = "busy machine" if excuse else _at_zero(metric, before, after)
        yield Pair(name, metric, served, after, verdict, requests, excuse)
        if verdict not in (None, "busy machine"):
            return
    if setup.study == "load" and not name.startswith(WINNER):
        yield from _finer_pairs(name, sides, busy)


def _finer_pairs(name: str, sides: Sequence[Sequence[Reading]], busy: bool) -> Iterator[Pair]:
    """Those of streams, routes and stages."""

    def figures(reading: Reading) -> dict[Figure, float]:
        times = compared.percentiles(reading.seen, reading.trial.setup.load)
        found = {figure: it.times.percentile_ms(it.percent) for figure, it in times.items()}
        return compared.rates(reading.seen) | found

    each = [list(map(figures, side)) for side in sides]
    for figure in {figure: None for it in each[0] for figure in it}:
        before, after = ([it[figure] for it in side if it.get(figure)] for side in each)
        finer = figure.part or figure.metric not in ("throughput_rps", "p50", "p99")
        if finer and (before or after):
            measured = any(figure in it for it in each[1])
            verdict = where_lacking(figure, len(before), len(after)) if measured else "missing"
            excuse = _excuse(figure.metric, sides[1]) if busy else None
            yield Pair(name + figure.part, figure.metric, before, after, verdict, excuse=excuse)


def _objectives(
    before: dict[str, tuple[Setup, Cell | None]],
    run: Overview,
    nameless: bool,
    goal: Objective | None,
) -> Iterator[Change]:
    """An experiment's own objective is for its capacity search, not for its saturating loads."""
    for name, (setup, cell) in _by_name(run, nameless).items():
        stored = setup.load.objective
        held = goal or (None if run.run.experiment.objective else stored)
        if not (held and setup.study == "load" and _whole(cell)) or name.startswith(WINNER):
            continue
        of_goodput = any(floor.quantity == "goodput" for floor in held.floors)
        if of_goodput and held.limits != (stored.limits if stored else ()):
            raise InputError("goodput is counted during a load. Give the load this --slo.")
        old, new = ([r.seen for r in _whole(it)] for it in (before.get(name, (0, None))[1], cell))
        yield from compared.held_to(held, name, chain(old) if old else None, chain(new))


def _training_pair(name: str, before: Fits, after: Fits | None) -> Pair:
    old, new = (
        _state(fits.failed, bool(fits.seconds), fits.unfinished) if fits else "missing"
        for fits in (before, after)
    )
    verdict = settled(old, new, bool(before.seconds))
    return Pair(name, "seconds", before.seconds, after.seconds if after else (), verdict)


def _unsound_additions(added: dict[str, tuple[Setup, Cell | None]], planned: int) -> Iterator[Pair]:
    """What the baseline lacks has no figure to meet, but it must work."""
    for name, (setup, cell) in added.items():
        if _cell_state(cell, planned) in ("failed", "missing"):
            yield from _serving_pairs(name, setup, (None, cell), (0, planned))


def _winner(overview: Overview) -> dict[str, tuple[Setup, Cell | None]]:
    """Who else reaches a race's final is chance."""
    experiment, won = overview.run.experiment, overview.decision and overview.decision.after.entrant
    first = experiment.setups[0]
    studies: list[Study] = ["load", "capacity"] if experiment.objective else ["load"]
    return {
        f"{WINNER}, batch {first.batch}, {study}": (
            replace(first, study=study),
            won.final(study) if won else None,
        )
        for study in studies
    }


def _by_name(overview: Overview, nameless: bool) -> dict[str, tuple[Setup, Cell | None]]:
    """Settings are left out of the name, since changing them is what one compares."""
    if overview.run.experiment.race:
        return _winner(overview)
    cells = dict.fromkeys(overview.run.experiment.setups) | {c.setup: c for c in overview.cells}
    return {s.describe("endpoint" if nameless else s.deployment.name): (s, cells[s]) for s in cells}


def _lone_endpoint(run: Run) -> bool:
    deployments = {setup.deployment for setup in run.experiment.setups}
    return len(deployments) == 1 and bool(deployments.pop().url)


def compare(
    baseline: Overview,
    run: Overview,
    limits: Limits,
    answers: AnswerChange = NO_ANSWERS,
    goal: Objective | None = None,
) -> Comparison:
    """The run's loads must meet the `goal`, or else the objective that they were sent with."""
    nameless = _lone_endpoint(baseline.run) and _lone_endpoint(run.run)
    before, after = _by_name(baseline, nameless), _by_name(run, nameless)
    planned = baseline.run.experiment.repeat, run.run.experiment.repeat
    pairs: list[Pair] = []
    for name, (setup, cell) in before.items():
        if name not in after and _cell_state(cell, planned[0]) == "skipped":
            # It never ran, and a later release may plan another runtime in its place.
            pairs.append(Pair(name, "throughput_rps", (), (), "skipped in both"))
        else:
            pairs += _serving_pairs(name, setup, (cell, after.get(name, (0, None))[1]), planned)
    old_fits, new_fits = baseline.trained.fits, run.trained.fits
    pairs += [_training_pair(name, fits, new_fits.get(name)) for name, fits in old_fits.items()]
    old, new = {*before, *old_fits}, {*after, *new_fits}
    if not old & new or all(pair.verdict == "skipped in both" for pair in pairs):
        raise InputError(
            "the two runs have no successful trial in common. Trials match by deployment name, "
            "protocol, payload, batch and load: run the same experiment for both."
        )
    pairs += _unsound_additions({n: it for n, it in after.items() if n not in old}, planned[1])
    pairs += [
        _training_pair(name, Fits((), False, True), fits)
        for name, fits in new_fits.items()
        if name not in old and (fits.failed or fits.unfinished)
    ]
    warnings = list(_differences(baseline.run, run.run))
    if added := new - old:
        warnings.append(f"{len(added)} setups are not in the baseline, such as: {min(added)}.")
    if any(cell.bound for cell in (*baseline.cells, *run.cells)):
        warnings.append("The generator limited some trials, which can hide a change in the server.")
    changes = judge(pairs, limits)
    goals = [side.run.experiment.objective for side in (baseline, run)]
    if goals[0] and goals[1] and goals[0] != goals[1]:
        warnings.append(f"Capacity was for {goals[0].label}, and is now for {goals[1].label}.")
        changes = [_unlike(it) if it.metric.startswith("capacity") else it for it in changes]
    if any(p.excuse and c.verdict == "regression" for p, c in zip(pairs, changes, strict=True)):
        warnings.append("The machine was busy during the run, so the loss may be overstated.")
    for name in (name for name in before if name in after):
        if (
            len(
                {(side[name][0].load.stages, side[name][0].load.replay) for side in (before, after)}
            )
            > 1
        ):
            warnings.append(f"The stages or the trace are not the same in the two runs of {name}.")
    held = list(_objectives(before, run, nameless, goal))
    if goal and not held and all(change.verdict not in FAILING for change in changes):
        raise InputError(
            "the run has no load to hold to --slo. Its capacities compare without one."
        )
    return Comparison(limits, [*changes, *held], answers, warnings)


def _unlike(change: Change) -> Change:
    """A looser objective could hide any loss."""
    decided = change.verdict in (*FAILING, "skipped in both")
    return change if decided else replace(change, verdict="no baseline", detectable=None)


def _differences(baseline: Run, run: Run) -> Iterator[str]:
    old, new = baseline.machine, run.machine
    keys = ("cpu", "cores", "cpu_quota", "system")
    facts = [(key, getattr(old, key), getattr(new, key)) for key in keys]
    if differing := [f"{key} was {a} and is {b}" for key, a, b in facts if a != b]:
        yield f"The machines differ, so a change may be theirs: {'; '.join(differing)}."
    if len({any(trial.rounds > 1 for trial in side.trials) for side in (baseline, run)}) > 1:
        yield "Only one of the runs was measured in rounds, which can move its latencies."
    steady = [
        {it.deployment.name: it.deployment.steady for it in side.experiment.setups}
        for side in (baseline, run)
    ]
    for name in (name for name, was in steady[0].items() if steady[1].get(name, was) != was):
        yield f"Only one of the runs warmed {name} up until steady, under production settings."
    for what in ("model", "data"):
        if len({getattr(side.experiment, f"{what}_digest") for side in (baseline, run)}) > 1:
            yield f"The {what} is not the same in the two runs."

"""From capacities to a decision: what to deploy, how much of it, and at what cost."""

import math
import shlex
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from servemark.analysis import finding
from servemark.analysis.cells import Cell, by_payload, of_study
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.core.objective import RESOLUTION
from servemark.core.records import Deployment, Experiment, Setup, Sizing, Trial
from servemark.core.units import figure, plural

UNREPEATED_TIE = 1.25
CLEAR_LOSER = 0.5


def _cores(deployment: Deployment) -> int:
    return deployment.cores * deployment.replicas


def clear_losers(searched: Sequence[Trial]) -> dict[Setup, str]:
    """Candidates that are not worth another repetition, with the reason."""
    found: dict[Setup, list[float]] = defaultdict(list)
    for trial in searched:
        if trial.capacity and trial.status == "ok":
            found[trial.setup].append((trial.capacity.rps or 0) / _cores(trial.setup.deployment))
    best: dict[tuple[str, int], float] = defaultdict(float)
    for setup, values in found.items():
        kind = setup.payload, setup.batch
        best[kind] = max(best[kind], statistics.fmean(values))
    return {
        setup: "dropped from the search: it has under half the leader's capacity per core"
        for setup, values in found.items()
        if max(values) < CLEAR_LOSER * best[setup.payload, setup.batch]
    }


@dataclass(frozen=True)
class Candidate:
    cell: Cell
    capacity: Estimate
    """Zero if it never met the objective."""
    verdict: str
    replicas: int | None
    cost_per_million: float | None
    """At full capacity."""
    cost_per_hour: float | None
    """Of the replicas for the target rate."""

    @property
    def name(self) -> str:
        return f"{self.cell.name} over {self.cell.setup.protocol}"


def _per_core(cell: Cell) -> list[float]:
    return [rps / _cores(cell.setup.deployment) for rps in cell.values("capacity_rps")]


def _meets(cell: Cell) -> bool:
    """In every repetition that ran: a server that fails now and then is no recommendation."""
    reliable = all(reading.trial.status != "failed" for reading in cell.readings)
    return reliable and not cell.wrong_anywhere and min(_per_core(cell), default=0) > 0


def _ties(best: Cell, other: Cell) -> bool:
    found = ratio(_per_core(best), _per_core(other))
    if found.low is None:
        return found.value < UNREPEATED_TIE
    return finding.is_tie(found) or found.value < RESOLUTION


def candidates(cells: Sequence[Cell], sizing: Sizing) -> list[Candidate]:
    """Of one payload, the best first: by capacity per core, since cores are what is paid for."""
    able = sorted(filter(_meets, cells), key=lambda c: -estimate(_per_core(c)).value)
    tied = [cell for cell in able if _ties(able[0], cell)]
    ranked = []
    for cell in able:
        capacity, deployment = estimate(cell.values("capacity_rps")), cell.setup.deployment
        verdict = ("best" if len(tied) == 1 else "tie") if cell in tied else ""
        each_rps, price = capacity.value / deployment.replicas, sizing.core_hour_price
        replicas = (
            math.ceil(sizing.target_rate / (each_rps * (1 - sizing.headroom)))
            if sizing.target_rate
            else None
        )
        per_million = price * deployment.cores / (each_rps * 3600) * 1e6 if price else None
        per_hour = price * deployment.cores * replicas if price and replicas else None
        ranked.append(Candidate(cell, capacity, verdict, replicas, per_million, per_hour))
    for cell in cells:
        if cell not in able and any(reading.trial.status != "skipped" for reading in cell.readings):
            failed = any(reading.trial.status == "failed" for reading in cell.readings)
            verdict = (
                "wrong answers"
                if cell.wrong_anywhere
                else "failed"
                if failed
                else "misses the objective"
            )
            ranked.append(Candidate(cell, Estimate(0), verdict, None, None, None))
    return ranked


def serve_command(setup: Setup, experiment: Experiment) -> str | None:
    deployment = setup.deployment
    if deployment.command or deployment.url:
        return None
    words = ["servemark", "serve", "--stack", deployment.stack, "--runtime", deployment.runtime]
    words += [*experiment.model_options, "--protocol", setup.protocol]
    words += [f"--{key}={getattr(deployment, key)}" for key in ("cores", "workers", "threads")]
    if deployment.max_batch:
        words += [
            f"--max-batch={deployment.max_batch}",
            f"--batch-wait={1000 * deployment.batch_wait_s:g}ms",
        ]
    if deployment.device != "cpu":
        words.append(f"--device={deployment.device}")
    if deployment.cache:
        words.append("--cache")
    return shlex.join(words)


def findings(cells: Sequence[Cell], experiment: Experiment) -> Iterator[Finding]:
    groups = by_payload(of_study(cells, "capacity"))
    for position, (payload, group) in enumerate(groups.items()):
        ranked = candidates(group, experiment.sizing)
        if ranked and experiment.objective:
            goal = experiment.objective.label + f" with {payload}" * (len(groups) > 1)
            for kind, text, subject in _advice(ranked, goal, experiment):
                yield Finding(kind, text, subject, headline=position == 0)


def _advice(
    ranked: Sequence[Candidate], goal: str, experiment: Experiment
) -> Iterator[tuple[str, str, str | None]]:
    best, sizing = ranked[0], experiment.sizing
    if not best.capacity.value:
        searches = (reading.trial.capacity for c in ranked for reading in c.cell.readings)
        notes = (search.note for search in searches if search and search.rps is None)
        yield "no-capacity", f"No candidate meets {goal}. {next(notes, '')}".strip(), None
        return
    deployment = best.cell.setup.deployment
    hedge = "at least" if "generator-bound" in best.cell.flags else "up to"
    holds = f"holds {goal} at {hedge} {figure(best.capacity.value)} requests a second"
    if not deployment.url:
        holds += f" on {plural(_cores(deployment), 'core')}"
    holds += f" ({finding.interval(best.capacity)})"
    text = f"Deploy {best.name}. It {holds}." if len(ranked) > 1 else f"{best.name} {holds}."
    if best.verdict == "tie":
        names = "; ".join(candidate.name for candidate in ranked if candidate.verdict == "tie")
        text = f"It is a tie between these, so choose on other grounds: {names}. The first {holds}."
    yield "recommendation", text, best.name
    if best.replicas and sizing.target_rate:
        text = (
            f"For {sizing.target_rate:,.10g} requests a second with {sizing.headroom:.0%} "
            "headroom, run "
            f"{plural(best.replicas, 'replica')}. This is a projection: it assumes that they "
            "share the load evenly."
        )
        yield "replicas", text, best.name
    if best.cost_per_million:
        text = (
            f"At {sizing.core_hour_price:g} a core-hour, a million requests cost "
            f"{figure(best.cost_per_million)} at full capacity"
        )
        if best.cost_per_hour and sizing.target_rate:
            at_target = best.cost_per_hour / (sizing.target_rate * 3600) * 1e6
            text += f", and {figure(at_target)} on those replicas at the target rate"
        if deployment.url:
            text += (
                f", taking the endpoint to have {plural(deployment.cores, 'core')} (its `cores`)"
            )
        yield "cost", f"{text}.", best.name
    if command := serve_command(best.cell.setup, experiment):
        yield "command", f"Start it with: {command}", best.name

"""From capacities to a decision: what to deploy, how much of it, and at what cost."""

import math
import shlex
import statistics
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.analysis import flags
from servemark.analysis.cells import (
    BUSY,
    BUSY_CONCURRENCY,
    Cell,
    at_reference_load,
    by_payload,
    caveat,
    cores_of,
    grouped,
    of_study,
    ratio_of,
)
from servemark.analysis.finding import Finding, interval, times
from servemark.analysis.intervals import Estimate, estimate
from servemark.analysis.standings import key, plain_of
from servemark.core.units import figure, plural
from servemark.records.measured import Trial
from servemark.records.measurement import merge
from servemark.records.objective import CLEAR_LOSER, RESOLUTION
from servemark.records.planned import Deployment, Experiment, Setup, Sizing

UNREPEATED_TIE = 1.25
BUSY_LOSER = 0.2
"""Measured on a busy machine, a candidate could be the leader unless it is under this share."""
UNSURE, LOSSY = "measure again", "lossy"
RESULTS = "DIR"
"""Stands in a command for the results folder, which a run does not store."""


def league(setup: Setup, lossy: Collection[str]) -> object:
    """Equal for candidates that can put each other out of a search."""
    return setup.payload, setup.batch, setup.deployment.variant in lossy


def clear_losers(searched: Sequence[Trial], lossy: Collection[str] = ()) -> dict[Setup, str]:
    """Candidates that are not worth another repetition, with the reason."""
    per_core: dict[Setup, list[float]] = {}
    for trial in searched:
        busy = BUSY in flags.of_trial(trial, merge(trial.measurements), caches=False)
        if trial.capacity and trial.status == "ok" and not busy:
            found = (trial.capacity.rps or 0) / cores_of(trial.setup)
            per_core.setdefault(trial.setup, []).append(found)
    return {
        setup: "dropped from the search: it has under half the leader's capacity per core"
        for rivals in grouped(per_core, lambda setup: league(setup, lossy)).values()
        for setup in rivals
        if max(per_core[setup]) < CLEAR_LOSER * max(statistics.fmean(per_core[s]) for s in rivals)
    }


@dataclass(frozen=True)
class Candidate:
    cell: Cell
    capacity: Estimate
    """Zero if it never met the objective."""
    verdict: str
    replicas: int | None = None
    cost_per_million: float | None = None
    """At full capacity."""
    cost_at_target: float | None = None
    """Of a million requests at the target rate, on the replicas for it."""
    token_cost: float | None = None
    """Of a million output tokens, at full capacity."""

    @property
    def name(self) -> str:
        return f"{self.cell.name} over {self.cell.setup.protocol}"


def _objection(cell: Cell) -> str | None:
    """It must meet the objective in every repetition that ran, not merely now and then."""
    if cell.wrong_anywhere or cell.failed:
        return "wrong answers" if cell.wrong_anywhere else "failed"
    return None if min(cell.values("capacity_rps"), default=0) > 0 else "misses the objective"


def _ties(best: Cell, other: Cell) -> bool:
    found = ratio_of(best, other, "capacity_per_core")
    return found.is_tie or found.value < (RESOLUTION if found.bounds else UNREPEATED_TIE)


def replicas_for(each_rps: float, sizing: Sizing) -> int | None:
    target = sizing.target_rate
    return math.ceil(target / (each_rps * (1 - sizing.headroom))) if target else None


def token_cost(tokens_per_s: float | None, setup: Setup, sizing: Sizing) -> float | None:
    """Of a million output tokens. Reading the prompts is paid for in that, and not apart."""
    if sizing.core_hour_price and tokens_per_s:
        return sizing.core_hour_price * cores_of(setup) / (tokens_per_s * 3600) * 1e6
    return None


def tokens_of(cell: Cell) -> str:
    """To end a sentence on a rate of requests."""
    tokens = cell.centre("tokens_per_s")
    return f", which is {figure(tokens)} output tokens a second" if tokens else ""


def _sized(cell: Cell, verdict: str, sizing: Sizing) -> Candidate:
    capacity, deployment = estimate(cell.values("capacity_rps")), cell.setup.deployment
    each_rps, target = capacity.value / deployment.replicas, sizing.target_rate
    replicas = replicas_for(each_rps, sizing)

    def cost(replicas: int | None, rps: float | None) -> float | None:
        if (price := sizing.core_hour_price) and replicas and rps:
            return price * deployment.cores * replicas / (rps * 3600) * 1e6
        return None

    per_token = token_cost(cell.centre("tokens_per_s"), cell.setup, sizing)
    return Candidate(
        cell, capacity, verdict, replicas, cost(1, each_rps), cost(replicas, target), per_token
    )


def _could_lead(cell: Cell, best: Cell) -> bool:
    """A busy machine can take most of a capacity, or all of it."""
    most = max(cell.values("capacity_per_core"), default=0)
    far_behind = 0 < most < BUSY_LOSER * best.centre("capacity_per_core")
    return cell.busy and not (far_behind or cell.failed or cell.wrong_anywhere)


def _ranked(everyone: Sequence[Cell], experiment: Experiment) -> list[Candidate]:
    lossy = [cell for cell in everyone if cell.setup.deployment.variant in experiment.too_lossy]
    cells, sizing = [cell for cell in everyone if cell not in lossy], experiment.sizing
    aside = [
        Candidate(cell, Estimate(0), why)
        if (why := _objection(cell))
        else _sized(cell, LOSSY, sizing)
        for cell in lossy
    ]
    able = [cell for cell in cells if not _objection(cell)]
    able.sort(key=lambda cell: -cell.centre("capacity_per_core"))
    tied = [cell for cell in able if _ties(able[0], cell)]
    unsure = [cell for cell in cells if _could_lead(cell, (able or cells)[0])]
    lead = UNSURE if unsure else "best" if len(tied) == 1 else "tie"
    ranked = [
        _sized(cell, lead * (cell in tied + unsure), Sizing() if unsure or cell.busy else sizing)
        for cell in able
    ]
    unable = [
        Candidate(cell, Estimate(0), UNSURE if cell in unsure else why)
        for cell in cells
        if (why := _objection(cell))
    ]
    return [*ranked, *unable, *aside]


def candidates(cells: Sequence[Cell], experiment: Experiment) -> dict[str, list[Candidate]]:
    """For each payload, the best first: by capacity per core, since cores are what is paid for."""
    tried = (c for c in of_study(cells, "capacity") if any(t.status != "skipped" for t in c.trials))
    return {payload: _ranked(group, experiment) for payload, group in by_payload(tried).items()}


def speedup(best: Cell, cells: Sequence[Cell]) -> Estimate | None:
    """Over the plain deployment, if the run had both under the same saturating load."""
    payload = best.setup.payload, best.setup.batch
    alike = [c for c in of_study(cells, "load") if (c.setup.payload, c.setup.batch) == payload]
    saturated = [
        c for c in alike if c.ranked and (c.setup.load.concurrency or 0) >= BUSY_CONCURRENCY
    ]
    by_key = {key(c.setup): c for c in at_reference_load(saturated)} if saturated else {}
    plain, own = plain_of(c.setup for c in by_key.values()), by_key.get(key(best.setup))
    return ratio_of(own, by_key[key(plain)], "throughput_per_core") if own and plain else None


def serve_command(setup: Setup, experiment: Experiment) -> str | None:
    deployment = setup.deployment
    if deployment.command or deployment.url:
        return None
    words = ["servemark", "serve", "--stack", deployment.stack, "--runtime", deployment.runtime]
    variant = (it.options for it in experiment.variants if it.name == deployment.variant)
    words += [*experiment.model_options, *next(variant, ()), "--protocol", setup.protocol]
    words += [f"--{it}={getattr(deployment, it)}" for it in ("cores", "workers", "threads")]
    words += [f"--context={deployment.context}"] * bool(deployment.context)
    if deployment.max_batch:
        wait = f"{1000 * deployment.batch_wait_s:g}ms"
        words += [f"--max-batch={deployment.max_batch}"]
        words += [f"--batch-wait={wait}"] * (deployment.batch_wait_s != Deployment.batch_wait_s)
    words += [f"--device={deployment.device}"] * (deployment.device != "cpu")
    words += ["--python", deployment.python] if deployment.python else []
    words += ["--cache"] * deployment.cache
    return shlex.join(words)


def how_to_export(cell: Cell) -> str | None:
    if not any(trial.bundle for trial in cell.trials):
        return None
    return f"Ship exactly what was measured with: servemark export {RESULTS} --to deploy"


def findings(cells: Sequence[Cell], experiment: Experiment) -> Iterator[Finding]:
    groups = candidates(cells, experiment)
    for position, (payload, ranked) in enumerate(groups.items()):
        if experiment.objective:
            goal = experiment.objective.label + f" with {payload}" * (len(groups) > 1)
            yield from (
                replace(f, headline=not position) for f in _advice(ranked, goal, experiment)
            )


def _advice(ranked: Sequence[Candidate], goal: str, experiment: Experiment) -> Iterator[Finding]:
    best, sizing = ranked[0], experiment.sizing
    if not best.capacity.value or best.verdict == LOSSY:
        searches = (trial.capacity for c in ranked for trial in c.cell.trials)
        notes = (search.note for search in searches if search and search.rps is None)
        but = " with the original's answers" * any(it.verdict == LOSSY for it in ranked)
        text = f"No candidate meets {goal}{but}. {next(notes, '')}".strip()
        yield Finding("no-capacity", text + caveat(*(candidate.cell for candidate in ranked)))
        return
    deployment, hedge = best.cell.setup.deployment, "at least" if best.cell.at_least else "up to"
    if unsure := [c.name for c in ranked if c.verdict == UNSURE and c.cell.busy]:
        text = (
            "Nothing is recommended, because the machine was busy while it measured "
            f"{'; '.join(unsure)}. Measure again on a quieter one. So far {best.name} leads under "
            f"{goal}, with {figure(best.capacity.value)} requests a second."
        )
        yield Finding("recommendation", text)
        return
    holds = f"holds {goal} at {hedge} {figure(best.capacity.value)} requests a second"
    holds += "" if deployment.url else f" on {plural(cores_of(best.cell.setup), 'core')}"
    holds += f" ({interval(best.capacity)}){tokens_of(best.cell)}"
    text = f"Deploy {best.name}. It {holds}." if len(ranked) > 1 else f"{best.name} {holds}."
    if best.verdict == "tie":
        names = "; ".join(candidate.name for candidate in ranked if candidate.verdict == "tie")
        text = f"It is a tie between these, so choose on other grounds: {names}. The first {holds}."
    yield Finding("recommendation", f"{text} {best.cell.thin or ''}".strip(), best.name)
    if best.replicas:
        text = (
            f"For {sizing.target_rate:,.10g} requests a second with {sizing.headroom:.0%} "
            f"headroom, run {plural(best.replicas, 'replica')}. This is a projection: it assumes "
            "that they share the load evenly."
        )
        yield Finding("replicas", text, best.name)
    if best.cost_per_million:
        text = f"a million requests cost {figure(best.cost_per_million)} at full capacity"
        if best.cost_at_target:
            text += f", and {figure(best.cost_at_target)} on those replicas at the target rate"
        if best.token_cost:
            text += f"; a million output tokens cost {figure(best.token_cost)} at full capacity"
        if deployment.url:
            cores = plural(deployment.cores, "core")
            text += f", taking the endpoint to have {cores} (its `cores`)"
        yield Finding("cost", f"At {sizing.core_hour_price:g} a core-hour, {text}.", best.name)
    for other in (it for it in ranked if it.verdict == LOSSY):
        gain = ratio_of(other.cell, best.cell, "capacity_per_core")
        if gain.value > RESOLUTION:
            text = f"{other.name} would hold {times(gain)} as many, but its variant is lossy."
            yield Finding("lossy", text, other.name, best.name, gain)
    if command := serve_command(best.cell.setup, experiment):
        yield Finding("command", f"Start it with: {command}", best.name)
    if step := how_to_export(best.cell):
        yield Finding("export", step, best.name)

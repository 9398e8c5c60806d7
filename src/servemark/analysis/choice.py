"""Which deployment of a run to export, and what may truly be said of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from servemark.analysis import attainment, recommendation, standings
from servemark.analysis.cells import BUSY_CONCURRENCY, Cell, by_payload, grouped, ratio_of
from servemark.analysis.intervals import Estimate
from servemark.analysis.overview import Overview
from servemark.core.errors import InputError, unknown
from servemark.records.planned import Experiment

_BUSY = "the machine was busy while it was measured. Measure again on a quieter one"


@dataclass(frozen=True)
class Choice:
    name: str
    basis: Cell
    """Its bundle is the one that ships."""
    loaded: Cell | None
    """Under a set load: one that saturates it, if there was any."""
    capacity: Estimate | None
    """Of one replica, under the objective."""
    peak_rss_bytes: float | None
    """Of one replica."""
    doubt: str | None
    """Why its figures can size nothing."""
    replicas: int | None
    why: str = "You named it."
    peak_replicas: int | None = None
    """For the peak of the run's trace."""


def _saturating(cell: Cell) -> bool:
    """A race finds the load that saturates each candidate, however few requests that is."""
    return bool(cell.setup.stage) or (cell.setup.load.concurrency or 0) >= BUSY_CONCURRENCY


def _doubt(basis: Cell, experiment: Experiment) -> str | None:
    if basis.busy:
        return _BUSY
    if basis.setup.stage:
        return "it did not reach the race's final, so it has only the figure of its screening"
    if basis.setup.study == "capacity":
        return None if all(basis.values("capacity_rps")) else "it missed the objective"
    if goal := basis.setup.load.objective:
        if not all(attainment.met(reading.seen, goal) for reading in basis.counted):
            return "it missed the objective"
    elif experiment.objective:
        return "the objective was not tested on it"
    if basis.over_budget(experiment.objective):
        return "too many of its requests failed"
    full = basis.setup.study == "load" and (experiment.race or _saturating(basis))
    return None if full and basis.ranked else "it was not measured under full load"


def _choice(name: str, cells: Sequence[Cell], experiment: Experiment) -> Choice | None:
    usable = [it for it in cells if it.counted and it.setup.stage in (None, "screen")]
    if not usable or any(it.wrong_anywhere for it in cells):
        return None
    loads = [it for it in usable if it.setup.study == "load"]
    loaded = min(loads, key=lambda it: (bool(it.setup.stage), not _saturating(it)), default=None)
    search = next((it for it in usable if it.setup.study == "capacity"), None)
    basis = search or loaded or usable[0]
    broke = any(it.failed for it in cells)
    doubt = "it failed in some of its trials" if broke else _doubt(basis, experiment)
    count = basis.setup.deployment.replicas
    met = search.estimate("capacity_rps") if search and all(search.values("capacity_rps")) else None
    each_rps = (met.value if met else basis.centre()) / count
    peak = max((it for cell in cells for it in cell.values("peak_rss_bytes")), default=None)
    replicas = None if doubt else recommendation.replicas_for(each_rps, experiment.sizing)
    return Choice(name, basis, loaded, met, peak and peak / count, doubt, replicas)


def choices(overview: Overview) -> dict[str, Choice]:
    """By name, those that servemark launched and that answered rightly."""
    ours = [c for c in overview.cells if not (c.setup.deployment.command or c.setup.deployment.url)]
    payloads, found = by_payload(ours), {}
    for position, (payload, alike) in enumerate(payloads.items()):
        for (deployment, protocol), own in grouped(alike, lambda c: standings.key(c.setup)).items():
            name = f"{deployment.name} over {protocol}" + f", {payload}" * bool(position)
            if choice := _choice(name, own, overview.run.experiment):
                found[name] = choice
    return found


def _fastest_first(options: Sequence[Choice]) -> list[Choice]:
    """Of those with the first one's payload."""

    def speed(choice: Choice) -> tuple[bool, float, float]:
        figures = map(choice.basis.centre, ("capacity_per_core", "throughput_per_core"))
        return not choice.basis.setup.stage, next(figures), next(figures)

    alike = grouped(options, lambda it: (it.basis.setup.payload, it.basis.setup.batch))
    return sorted(next(iter(alike.values()), []), key=speed, reverse=True)


def _leader(overview: Overview, options: Sequence[Choice]) -> Choice | None:
    experiment = overview.run.experiment
    if experiment.race:
        decision = overview.decision
        basis, doubt = (decision.after.basis, decision.doubt) if decision else (None, None)
    elif experiment.objective:
        groups = recommendation.candidates(overview.cells, experiment).values()
        best = next((group[0] for group in groups), None)
        basis = best.cell if best and best.capacity.value else None
        doubt = _BUSY if best and best.verdict == recommendation.UNSURE else None
    else:
        return _fastest(options, experiment)
    if not (found := next((it for it in options if it.basis is basis), None)):
        return None
    if doubt:
        why = "It leads so far, but the report recommends nothing."
        return replace(found, why=why, doubt=doubt, replicas=None)
    peak = overview.fleets[0].fixed.most_replicas if overview.fleets else None
    return replace(found, why="The report recommends it.", peak_replicas=peak)


def _fastest(options: Sequence[Choice], experiment: Experiment) -> Choice | None:
    """The only deployment, or one that gives the original's answers and is clearly the fastest."""
    if len({it.basis.setup.deployment for it in options}) == 1:
        return replace(_fastest_first(options)[0], why="It is the run's only deployment.")
    lossy = {it.name for it in experiment.variants if it.status == "lossy"}
    ranked = _fastest_first(
        [it for it in options if it.basis.setup.deployment.variant not in lossy]
    )
    if not ranked or any(it.doubt for it in ranked):
        return None
    best = ranked[0].basis
    rivals = (it.basis for it in ranked if it.basis.setup.deployment != best.setup.deployment)
    if any(ratio_of(best, it, "throughput_per_core").is_tie for it in rivals):
        return None
    return replace(
        ranked[0], why="It served the most requests per core with the original's answers."
    )


def choose(overview: Overview, name: str | None) -> Choice:
    """`name` may leave out the protocol, and then the deployment's fastest is meant."""
    options = choices(overview)
    if not options:
        raise InputError(
            "these results hold no server that servemark launched and that answered rightly, so "
            "there is nothing to export. Measure a model with tune or run."
        )
    leader = _leader(overview, list(options.values()))
    if name is None:
        if leader:
            return leader
        listed = "".join(f"\n  {it}" for it in options)
        raise InputError(f"these results recommend nothing. Name one with --deployment:{listed}")
    named = [it for it in options.values() if name in (it.name, it.basis.name)]
    if not named:
        if any(name in (c.name, f"{c.name} over {c.setup.protocol}") for c in overview.cells):
            raise InputError(
                f"{name} cannot be exported: it is a server of your own, or it failed or answered "
                "wrongly. The report says which."
            )
        raise InputError(unknown("deployment", name, options))
    return (
        leader if leader and leader.name in {it.name for it in named} else _fastest_first(named)[0]
    )

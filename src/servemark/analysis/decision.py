"""What a race decided, from the final alone: the figures that picked the winner flatter it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from servemark.analysis import standings
from servemark.analysis.cells import Cell, ratio_of
from servemark.analysis.intervals import Estimate
from servemark.analysis.recommendation import replicas_for, token_cost
from servemark.analysis.standings import Entrant
from servemark.records.planned import ORIGINAL, Experiment, Study
from servemark.records.variants import Fidelity

HOURS_IN_A_MONTH = 730


@dataclass(frozen=True)
class Fleet:
    """What one candidate needs in order to carry the target rate."""

    entrant: Entrant
    basis: Cell
    capacity: Estimate
    """Under the objective, if that was tested. Else saturated throughput, which is no less."""
    replicas: int | None
    monthly_cost: float | None
    hedge: str
    """What goes before its replicas and cost, where its capacity is only a bound."""
    token_cost: float | None
    """Of a million output tokens, at that capacity."""

    @property
    def searched(self) -> bool:
        return self.basis.setup.study == "capacity"

    @property
    def held(self) -> bool:
        """Whether the objective was only checked under a closed loop, for want of time."""
        return not self.searched and self.basis.setup.load.objective is not None


class Gain(NamedTuple):
    name: str
    cell: Cell
    ratio: Estimate | None
    """In saturated throughput per core."""
    over_original: Estimate | None = None
    """Of a variant's best deployment, over the original's best."""


@dataclass(frozen=True)
class Decision:
    after: Fleet
    before: Fleet | None
    speedup: Estimate | None
    fidelity: Fidelity | None
    steps: Sequence[Gain]
    """Each over the one before."""
    variants: Sequence[Gain]
    """The best deployment found for each, over the plain one."""
    lead: Gain | None
    """Over the runner-up, in what the race ranks by."""
    doubt: str | None
    """Why the winner is not recommended."""


def _final(entrant: Entrant, study: Study = "load") -> Cell | None:
    cell = entrant.final(study)
    return cell if cell and cell.counted else None


def _fleet(entrant: Entrant, experiment: Experiment) -> Fleet | None:
    if not (basis := _final(entrant, "capacity") or _final(entrant)):
        return None
    figure = "capacity_rps" if basis.setup.study == "capacity" else "throughput_rps"
    capacity = basis.estimate(figure) if all(basis.values(figure)) else None
    sizing, deployment = experiment.sizing, entrant.setup.deployment
    replicas = replicas_for(capacity.value, sizing) if capacity and not basis.busy else None
    hourly = replicas and sizing.core_hour_price and replicas * sizing.core_hour_price
    cost = hourly * deployment.cores * HOURS_IN_A_MONTH if hourly else None
    untested = experiment.objective and basis.setup.study != "capacity"
    hedge = "at least " if untested else "at most " * basis.at_least
    tokens = basis.centre("tokens_per_s") if capacity and not basis.busy else None
    per_token = token_cost(tokens, entrant.setup, sizing)
    return Fleet(entrant, basis, capacity or Estimate(0), replicas, cost, hedge, per_token)


def _over(top: Cell | None, bottom: Cell | None, figure: str) -> Estimate | None:
    if not (top and bottom and all(min(c.values(figure), default=0) for c in (top, bottom))):
        return None
    return Estimate(1.0) if top is bottom else ratio_of(top, bottom, figure)


def _doubt(after: Fleet, experiment: Experiment) -> str | None:
    if after.basis.busy:
        return "the machine was busy during the final. Measure again on a quieter one"
    if experiment.objective and not (after.searched or after.held):
        search = after.entrant.final("capacity")
        why = search.trials[-1].reason if search else "the race was interrupted"
        return f"the objective was not tested: {why}"
    return None if after.capacity.value else "the final was too short to count its replies"


def decide(cells: Sequence[Cell], experiment: Experiment) -> Decision | None:
    """None until a leader has been measured afresh."""
    field = standings.entrants(cells, experiment)
    ranked = standings.ranking(field, experiment)
    if not ranked or not (after := _fleet(ranked[0], experiment)):
        return None
    winner, *others = ranked
    ladder = standings.ladder(field, winner, standings.plain_of(experiment.setups))
    plain = ladder.get("plain")
    base, speed = _final(plain) if plain else None, "throughput_per_core"
    rungs = [(name, cell) for name, it in ladder.items() if (cell := _final(it))]
    best = {k: _final(it) for k, it in standings.best_of_each_variant(field, experiment).items()}
    study, lead = after.basis.setup.study, None
    if others and (second := _final(others[0], study)):
        figure = standings.merit(experiment) if after.searched else speed
        lead = Gain(others[0].name, second, _over(after.basis, second, figure))
    return Decision(
        after,
        _fleet(plain, experiment) if plain else None,
        _over(_final(winner), base, speed),
        next((v for v in experiment.variants if v.name == winner.setup.deployment.variant), None),
        [
            Gain(name, cell, _over(cell, before, speed))
            for (_, before), (name, cell) in pairwise([("", None), *rungs])
            if cell
        ],
        [
            Gain(name, cell, _over(cell, base, speed), _over(cell, best.get(ORIGINAL), speed))
            for name, cell in best.items()
            if cell
        ],
        lead,
        _doubt(after, experiment),
    )

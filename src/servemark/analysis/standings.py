"""Who leads a race. Only the trials that screen and contest count here, and never the final's."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from servemark.analysis import attainment
from servemark.analysis.cells import Cell, grouped
from servemark.records.planned import ORIGINAL, Deployment, Experiment, Setup, Study

PLAIN = "fastapi", "oip-json"
MARGIN = 0.25
"""After n heats, a rival stays in while the leader is ahead by at most this, over n."""
LEAST_LEFT = 0.1

Key = tuple[Deployment, str]


def key(setup: Setup) -> Key:
    """A candidate, whatever load it is under."""
    return setup.deployment, setup.protocol


def form(setup: Setup) -> tuple[str, str]:
    return setup.deployment.variant, setup.deployment.runtime


def untuned(setup: Setup) -> bool:
    deployment = setup.deployment
    return (deployment.cores, deployment.workers, deployment.max_batch) == (1, 1, 0)


def has_slots(setup: Setup) -> bool:
    """Whether it is a language model that we serve, whose workers are slots."""
    return bool(setup.deployment.context)


def served_plainly(setup: Setup) -> bool:
    return untuned(setup) and (
        has_slots(setup) or (setup.deployment.stack, setup.protocol) == PLAIN
    )


def plain_of(setups: Iterable[Setup]) -> Setup | None:
    """What a user would have written: the original model on FastAPI, JSON, no batching.
    For a language model, one slot on one core."""
    return next((s for s in setups if served_plainly(s) and s.deployment.variant == ORIGINAL), None)


@dataclass(frozen=True, eq=False)
class Entrant:
    screen: Cell
    later: Sequence[Cell]
    fault: str | None
    """Why it cannot be deployed."""
    too_lossy: bool

    @property
    def setup(self) -> Setup:
        return self.screen.setup

    @property
    def name(self) -> str:
        return f"{self.screen.name} over {self.setup.protocol}"

    @property
    def per_core(self) -> float:
        return self.screen.centre("throughput_per_core")

    @property
    def at_best(self) -> float:
        """What a quiet machine might have shown. As much again is allowed for shared caches."""
        busy = (it.contention for it in self.screen.trials if self.screen.busy and it.contention)
        left = 1 - max((it.share for it in busy), default=0)
        return self.per_core / max(left, LEAST_LEFT) ** 2

    @property
    def contest(self) -> Cell | None:
        return next((cell for cell in self.later if cell.setup.stage == "contest"), None)

    @property
    def curve(self) -> list[Cell]:
        return [cell for cell in self.later if cell.setup.stage == "curve"]

    def final(self, study: Study) -> Cell | None:
        return next((c for c in self.later if not c.setup.stage and c.setup.study == study), None)


def _fault(cells: Sequence[Cell], experiment: Experiment) -> str | None:
    for cell in cells:
        if cell.wrong_anywhere or cell.failed:
            return "wrong answers" if cell.wrong_anywhere else "failed"
        if cell.setup.stage == "curve":
            continue
        if cell.setup.stage and not cell.counted:
            return "skipped" if cell.setup.stage == "screen" else "dropped"
        if 0 in cell.values("capacity_rps") and not cell.busy:
            return "misses the objective"
        if cell.setup.study == "load" and cell.over_budget(experiment.objective):
            return "errors under load"
        goal = None if cell.busy else cell.setup.load.objective
        if goal and not all(attainment.met(reading.seen, goal) for reading in cell.counted):
            return "misses the objective"
    return None


def entrants(cells: Sequence[Cell], experiment: Experiment) -> list[Entrant]:
    """The fastest at its screening first."""
    lossy = experiment.too_lossy
    found = []
    for (deployment, _), own in grouped(cells, lambda cell: key(cell.setup)).items():
        screen, *later = sorted(own, key=lambda cell: cell.setup.stage != "screen")
        found.append(Entrant(screen, later, _fault(own, experiment), deployment.variant in lossy))
    return sorted(found, key=lambda entrant: -entrant.per_core)


def merit(experiment: Experiment) -> str:
    return "capacity_per_core" if experiment.objective else "throughput_per_core"


def _scores(entrant: Entrant, figure: str) -> dict[int, float]:
    readings = entrant.contest.readings if entrant.contest else ()
    return {r.trial.repetition: r.figures[figure] or 1e-9 for r in readings if figure in r.figures}


def _by_last_heat(field: Sequence[Entrant], figure: str) -> list[tuple[int, dict[Entrant, float]]]:
    """The latest first. Those that went out together are scored on the heats that they shared."""
    scores = {it: _scores(it, figure) for it in field if not (it.fault or it.too_lossy)}
    found = []
    by_last = grouped(scores, lambda it: max(scores[it], default=-1))
    for _, alike in sorted(by_last.items(), reverse=True):
        shared = set.intersection(*(set(scores[it]) for it in alike))
        means = {
            it: statistics.geometric_mean(scores[it][n] for n in shared) if shared else it.per_core
            for it in alike
        }
        found.append((len(shared), dict(sorted(means.items(), key=lambda item: -item[1]))))
    return found


def ranking(field: Sequence[Entrant], experiment: Experiment) -> list[Entrant]:
    """Those that may be recommended, the best first."""
    return [it for _, means in _by_last_heat(field, merit(experiment)) for it in means]


def close(field: Sequence[Entrant], experiment: Experiment) -> dict[Entrant, float]:
    """The leader of the contest and those that it has yet to shake off, with their scores."""
    heats, means = next(iter(_by_last_heat(field, merit(experiment))), (0, {}))
    best = max(means.values(), default=0)
    return {it: mean for it, mean in means.items() if heats and mean * (1 + MARGIN / heats) >= best}


def verdicts(field: Sequence[Entrant], experiment: Experiment) -> dict[Entrant, str]:
    """Every entrant, the best first."""
    ranked, near = ranking(field, experiment), close(field, experiment)
    found = {it: "close" if it in near else "" for it in ranked} | dict.fromkeys(ranked[:1], "best")
    return found | {it: it.fault or "lossy" for it in field if it not in found}


def best_of_each_variant(field: Sequence[Entrant], experiment: Experiment) -> dict[str, Entrant]:
    best: dict[str, Entrant] = {}
    for entrant in (*ranking(field, experiment)[:1], *(it for it in field if not it.fault)):
        best.setdefault(entrant.setup.deployment.variant, entrant)
    return best


def ladder(field: Sequence[Entrant], winner: Entrant, plain: Setup | None) -> dict[str, Entrant]:
    """From the plain deployment to the winner, one change at a time, by what changes."""
    own, won = [it for it in field if form(it.setup) == form(winner.setup)], winner.setup
    server = won.deployment.stack, won.protocol
    last = "slots" if has_slots(won) else "batching" if won.deployment.max_batch else "workers"
    rungs = {
        "plain": (it for it in field if plain and key(it.setup) == key(plain)),
        "conversion": (it for it in own if served_plainly(it.setup)),
        "server": (
            it
            for it in own
            if untuned(it.setup) and (it.setup.deployment.stack, it.setup.protocol) == server
        ),
        last: iter([winner]),
    }
    names: dict[Entrant, str] = {}
    for name, matching in rungs.items():
        if (entrant := next(matching, None)) and entrant.screen.ranked:
            names.setdefault(entrant, name)
    return {name: entrant for entrant, name in names.items()}

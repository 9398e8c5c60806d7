"""The race of a language model, whose answers take seconds.

Each candidate has as many users as slots, for a counted number of answers that are held to the
objective. The winner is then measured afresh, and its capacity searched only if that fits.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from servemark.analysis import standings
from servemark.analysis.cells import Cell
from servemark.analysis.standings import Entrant, key
from servemark.experiment import language
from servemark.experiment.race import FINALS, MOST_FINALS, Heat
from servemark.experiment.screening import REACH
from servemark.records.planned import ORIGINAL, Deployment, Experiment, Setup

SCREEN_SHARE, FINAL_SHARE = 1 / 60, 1 / 20
"""Of the budget, for one trial."""
KEPT_SHARE = 0.35
"""Of the time for racing, what is kept for the final."""
FEWEST_ANSWERS, AROUND_TRIAL_S = 2, 1.0
SEARCH_ANSWERS = 250
"""The shortest search takes about as long as so many answers under full load."""


def _counted(setup: Setup, rps: float, seconds: float) -> Setup:
    """In whole waves, so that no slot idles at the end."""
    slots = setup.deployment.workers
    waves = max(math.ceil(FEWEST_ANSWERS / slots), math.floor(rps * seconds / slots))
    load = replace(setup.load, concurrency=slots, requests=waves * slots, duration_s=None)
    return replace(setup, load=load)


def _cost_s(setup: Setup, like: Entrant) -> float:
    """If more slots and more cores gain nothing, and fewer cores lose in proportion."""
    rps = like.screen.centre() * min(1, setup.deployment.cores / like.setup.deployment.cores)
    # Finding how a fresh server counts tokens takes about one more answer.
    return like.screen.centre("ready_s") + AROUND_TRIAL_S + (1 + (setup.load.requests or 0)) / rps


class _Referee:
    def __init__(self, experiment: Experiment, cells: Sequence[Cell], left_s: float) -> None:
        assert experiment.race
        self.experiment, self.budget_s, self.left_s = experiment, experiment.race.budget_s, left_s
        self.cells, self.field = cells, standings.entrants(cells, experiment)
        self.ranked = [it for it in standings.ranking(self.field, experiment) if it.per_core]

    def steps(self, planned: Sequence[Setup]) -> Iterator[tuple[Setup, Entrant]]:
        """Candidates that differ in one way from a screened one, the most telling first."""
        timed = [it for it in self.field if it.per_core]
        if not timed:
            return
        best, seen = (self.ranked or timed)[0], {it.setup.deployment.variant for it in self.field}
        size = _size(best.setup.deployment)
        for setup in planned:
            if setup.deployment.variant not in seen and _size(setup.deployment) == size:
                yield setup, best
        counts = sorted({setup.deployment.cores for setup in planned})
        near = [it for it in self.ranked if it.per_core * REACH >= best.per_core]
        # One that misses the objective can be helped only by more cores.
        slow = [it for it in timed if it.fault == "misses the objective" and not it.too_lossy]
        for own in (*near, *slow):
            cores, slots = _size(old := own.setup.deployment)
            more = [(it, slots) for it in counts if it > cores][:1]
            fewer = [(it, slots) for it in counts if it < cores][-1:]
            for wanted in more if own in slow else [(cores, 2 * slots), *fewer, *more]:
                for setup in planned:
                    if (setup.deployment.variant, _size(setup.deployment)) == (old.variant, wanted):
                        yield setup, own

    def screen(self, planned: Sequence[Setup]) -> Heat | None:
        tried = {key(it.setup) for it in self.field}
        # The first trial's time holds all the preparation, such as comparing the variants.
        racing_s = self.budget_s - max(it.screen.trials[0].spent_s for it in self.field)
        kept_s = KEPT_SHARE * racing_s if self.ranked else 0
        for setup, like in self.steps(planned):
            counted = _counted(setup, like.screen.centre(), SCREEN_SHARE * self.budget_s)
            cost_s = _cost_s(counted, like)
            # If it wins, it must be measured once more.
            if key(setup) not in tried and cost_s + max(kept_s, cost_s) <= self.left_s:
                return Heat([counted])
        return None

    def load(self, entrant: Entrant) -> Setup:
        seconds = FINAL_SHARE * self.budget_s
        return replace(_counted(entrant.setup, entrant.screen.centre(), seconds), stage=None)

    def search(self, winner: Entrant) -> Heat | None:
        """It fits itself to the time, and says so if its evidence is then thin."""
        if winner.final("capacity") or SEARCH_ANSWERS / winner.screen.centre() > self.left_s:
            return None
        load = replace(winner.setup.load, concurrency=None, requests=None, objective=None)
        load = replace(load, arrivals="poisson", duration_s=1.0)
        return Heat(
            [replace(winner.setup, load=load, study="capacity", stage=None)], 0, self.left_s
        )

    def final(self) -> Heat | None:
        """How many heats there are depends on time alone, which keeps their intervals valid."""
        winner, *others = self.ranked
        counts = {cell.setup: len(cell.trials) for cell in self.cells if not cell.setup.stage}
        done, spent_s = counts.get(own := self.load(winner), 0), _cost_s(own, winner)
        if done >= FINALS and (search := self.search(winner)):
            return search
        if done >= MOST_FINALS or (counts and spent_s > self.left_s):
            return None
        setups = [own]
        rivals = standings.best_of_each_variant(self.field, self.experiment).values()
        for rival in dict.fromkeys([*others[:1], *rivals]):
            if rival is winner or not rival.per_core or counts.get(self.load(rival), 0) < done:
                continue
            cost_s = _cost_s(self.load(rival), rival)
            if spent_s + cost_s <= self.left_s / max(1, FINALS - done):
                setups, spent_s = [*setups, self.load(rival)], spent_s + cost_s
        finals = (it for cell in self.cells if not cell.setup.stage for it in cell.trials)
        return Heat(setups, 1 + max((it.repetition for it in finals), default=-1))


def _size(deployment: Deployment) -> tuple[int, int]:
    return deployment.cores, deployment.workers


def next_heat(
    experiment: Experiment, planned: Sequence[Setup], cells: Sequence[Cell], left_s: float
) -> Heat | None:
    """`planned` are the candidates that can run. None once the race is over."""
    referee = _Referee(experiment, cells, left_s)
    if not any(it.screen.trials[0].status != "skipped" for it in referee.field):
        # One slot with many threads is the quickest to say how slow the model is.
        singles = [it for it in planned if _size(it.deployment) == (language.usual_cores(), 1)]
        opening = sorted(singles, key=lambda it: it.deployment.variant != ORIGINAL)[:1]
        return Heat([_counted(it, 0, 0) for it in opening]) if opening else None
    if not any(not cell.setup.stage for cell in cells) and (heat := referee.screen(planned)):
        return heat
    return referee.final() if referee.ranked else None

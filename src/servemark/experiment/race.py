"""Which trials a race runs next: screening, a contest among the close ones, then a final.

That follows from the stored trials and the time left alone, so a race resumes where it stopped.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from servemark.analysis import evidence, standings
from servemark.analysis.cells import Cell
from servemark.analysis.standings import Entrant, key
from servemark.catalog.stacks import STACKS
from servemark.experiment import screening
from servemark.records.planned import Experiment, Setup

SCREENING_SHARE, FINAL_SHARE = 0.5, 0.45
"""Of the budget: when screening ends at the latest, and the most that is kept for the final."""
LEAP_SHARE = 0.2
"""Of the time left, what a step of the leader's may take after that."""
MOST_RIVALS, MOST_HEATS = 4, 5
FINALS, MOST_FINALS = 3, 5
FEWEST_REPLIES = 100
CURVE, CURVE_REQUESTS, FEWEST_ON_CURVE = (0.15, 0.4, 0.65, 0.85), 500, 20
PROVING_SHARE = 0.1
"""Of the budget, the most that may go to asking the winner every input before its load."""
ALWAYS_SEARCHED_S = 120
"""The winner's search may pass the budget, but may not be longer than both that and this."""
_ROUNDS_OVERHEAD, _AROUND_TRIAL_S, _AROUND_SEARCH_S, _PROBES = 1.25, 0.4, 3.5, 8


class Heat(NamedTuple):
    setups: Sequence[Setup]
    repetition: int = 0
    allowance_s: float = math.inf
    """For each capacity search."""
    proving: Sequence[Setup] = ()


def _within(budget_s: float, share: float, least_s: float, most_s: float) -> float:
    return min(max(least_s, round(4 * budget_s * share) / 4), most_s)


def screening_s(budget_s: float) -> float:
    return _within(budget_s, 1 / 300, 0.5, 1)


class _Referee:
    def __init__(self, experiment: Experiment, cells: Sequence[Cell], left_s: float) -> None:
        assert experiment.race
        self.experiment, self.budget_s, self.left_s = experiment, experiment.race.budget_s, left_s
        self.cells, self.field = cells, standings.entrants(cells, experiment)
        self.ranked = standings.ranking(self.field, experiment)
        self.probe_s = _within(self.budget_s, 1 / 300, 0.5, 5)

    def load(self, entrant: Entrant, share: float = 1 / 150) -> Setup:
        seconds, rps = _within(self.budget_s, share, 1, 10), entrant.screen.centre() or 1
        seconds = max(seconds, math.floor(min(2 * seconds, FEWEST_REPLIES / rps)))
        setup = screening.saturating(entrant.setup, rps, seconds)
        return replace(setup, stage=None)

    def search(self, entrant: Entrant) -> Setup:
        load = replace(self.load(entrant).load, concurrency=None, duration_s=self.probe_s)
        load = replace(load, arrivals="poisson")
        return replace(entrant.setup, load=load, study="capacity", stage=None)

    def search_s(self, setup: Setup, probes: int = _PROBES) -> float:
        assert self.experiment.objective
        rps = next(it.screen.centre() for it in self.field if key(it.setup) == key(setup)) or 1
        evident_s = evidence.probe_size(self.experiment.objective) / (0.6 * rps)
        least_s = max(self.probe_s, self.experiment.objective.wait_ms / 100)
        return _AROUND_SEARCH_S + probes * (max(least_s, evident_s) + _AROUND_TRIAL_S)

    def cost_s(self, setups: Sequence[Setup]) -> float:
        ready = {c.setup.deployment.stack: c.centre("ready_s") for c in self.cells if c.counted}
        stacks = [deployment.stack for deployment in {setup.deployment for setup in setups}]
        seconds = sum((ready.get(it) or STACKS[it].start_s) + _AROUND_TRIAL_S for it in stacks)
        for setup in setups:
            load = setup.load
            closed_s = load.warmup_s + _ROUNDS_OVERHEAD * (load.duration_s or 0) + _AROUND_TRIAL_S
            seconds += self.search_s(setup) if setup.study == "capacity" else closed_s
        return seconds

    def fitting(
        self, needed: Sequence[Setup], extras: Sequence[Sequence[Setup]], seconds: float
    ) -> list[Setup]:
        chosen = list(needed)
        for extra in extras:
            if self.cost_s(more := list(dict.fromkeys([*chosen, *extra]))) <= seconds:
                chosen = more
        return chosen

    def number(self, stage: str | None) -> int:
        done = (t.repetition for c in self.cells if c.setup.stage == stage for t in c.trials)
        return 1 + max(done, default=-1)

    def finalists(self) -> tuple[list[Setup], list[Setup], list[list[Setup]]]:
        """Those of every heat; those of at least the first; and those that run if there is time."""
        experiment, (winner, *others) = self.experiment, self.ranked
        ladder = standings.ladder(self.field, winner, standings.plain_of(experiment.setups))
        plain = [ladder["plain"]] if "plain" in ladder else []
        explaining = (
            *ladder.values(),
            *standings.best_of_each_variant(self.field, experiment).values(),
        )
        always = [self.load(it) for it in (winner, *plain)]
        if not experiment.objective:
            extras = [[self.load(it)] for it in others[:1]]
        else:
            always.append(self.search(winner))
            extras = [[self.search(it)] for it in (*others[:1], *plain)]
        return list(dict.fromkeys(always)), [self.load(it) for it in explaining], extras

    def curve(self) -> list[Setup]:
        """The winner's latency at rates below those that a capacity search tries."""
        winner, setups = self.ranked[0], []
        for share in CURVE[: 2 if self.experiment.objective else None]:
            rate = float(f"{share * (winner.screen.centre() or 1):.2g}")
            seconds = min(max(1, CURVE_REQUESTS / rate), max(1, self.budget_s / 100))
            load = replace(self.search(winner).load, rate=rate, duration_s=seconds)
            if rate * seconds >= FEWEST_ON_CURVE:
                setups.append(replace(winner.setup, load=load, stage="curve"))
        return setups

    def spare_s(self) -> float:
        """What may still go to picking the winner."""
        if not self.ranked:
            return self.left_s
        always, first, extras = self.finalists()
        whole_s = FINALS * self.cost_s(self.fitting(always, [first, *extras], math.inf))
        least_s = self.cost_s(list(dict.fromkeys([*always, *first, *self.curve()])))
        return self.left_s - max(least_s, min(whole_s, FINAL_SHARE * self.budget_s))

    def screen(self, planned: Sequence[Setup]) -> Heat | None:
        seconds = min(self.spare_s(), self.left_s - (1 - SCREENING_SHARE) * self.budget_s)
        wave = screening.next_wave(planned, self.field, self.experiment)
        singly = [[setup] for server in wave for setup in server]
        setups = self.fitting([], singly, seconds if self.ranked else self.left_s)
        if self.ranked and not (setups or self.number("contest") or self.number(None)):
            # A much better winner is worth more than another heat of the final.
            step = screening.leap(planned, self.field, self.ranked[0])
            setups = self.fitting([], [step], LEAP_SHARE * self.left_s)
        return Heat(setups) if setups else None

    def contest(self) -> Heat | None:
        close, goal = standings.close(self.field, self.experiment), self.experiment.objective
        waiting = [it for it in self.ranked if not it.contest]
        if close:
            # Capacity is never above throughput, so only these could still win.
            bar = max(close.values()) * (1 + standings.MARGIN)
        else:
            bar = waiting[0].per_core / screening.REACH if waiting else 0
        # The leader comes first. One that was screened on a busy machine gets another chance.
        hopeful = sorted(waiting, key=lambda it: (it is not self.ranked[0], -it.at_best))
        rivals = [*close, *(it for it in hopeful if it.at_best >= bar)][:MOST_RIVALS]
        staged = (self.search(it) if goal else self.load(it, 1 / 300) for it in rivals)
        setups = self.fitting([], [[replace(it, stage="contest")] for it in staged], self.spare_s())
        number = self.number("contest")
        # A heat without the leader would crown another, and one alone decides nothing.
        alone = len(setups) == 1 and not (goal and not close and len(waiting) > 1)
        if not setups or alone or key(setups[0]) != key(rivals[0].setup):
            return None
        if close and number >= MOST_HEATS:
            return None
        return Heat(setups, number, self.spare_s() / len(setups))

    def final(self) -> Heat | None:
        """How many heats there are depends on time alone, which keeps their intervals valid."""
        always, first, extras = self.finalists()
        counts = {c.setup: len(c.trials) for c in self.cells if not c.setup.stage}
        untestable = {c.setup for c in self.cells if not (c.setup.stage or c.counted)}
        always = [it for it in always if it not in untestable]
        # A heat that was interrupted is not done.
        done = min((counts.get(it, 0) for it in always), default=0)
        if done >= MOST_FINALS or not always or (done and self.cost_s(always) > self.left_s):
            return None
        seconds = self.left_s / max(1, FINALS - done)
        if done:
            # One that missed a heat, or cannot meet the objective, has no pair to add.
            usable = {c.setup for c in self.cells if c.counted and all(c.values("capacity_rps"))}
            offered = [*extras, *([it] for it in first)]
            extras = [it for it in offered if counts.get(it[0], 0) >= done and it[0] in usable]
        needed = always if done else list(dict.fromkeys([*always, *first, *self.curve()]))
        setups = self.fitting(needed, extras, seconds)
        searches = [it for it in setups if it.study == "capacity"]
        closed_s = self.cost_s([it for it in setups if it not in searches])
        least_s = self.search_s(searches[0], _PROBES // 2) if searches else 0
        least_s = min(least_s, max(self.budget_s, ALWAYS_SEARCHED_S))
        allowance_s = (seconds - closed_s) / max(1, len(searches)) - _AROUND_SEARCH_S
        proving_s = self.experiment.inputs / (self.ranked[0].screen.centre() or 1)
        proving = [] if done or proving_s > PROVING_SHARE * self.budget_s else always[:1]
        return Heat(setups, self.number(None), max(least_s, allowance_s), proving)


def next_heat(
    experiment: Experiment,
    planned: Sequence[Setup],
    cells: Sequence[Cell],
    left_s: float,
    rate_of: screening.RateOf,
) -> Heat | None:
    """`planned` are the candidates that can run. None once the race is over."""
    referee = _Referee(experiment, cells, left_s)
    if not (referee.ranked and referee.ranked[0].final("load")):
        tried = {key(it.setup) for it in referee.field}
        if opening := [it for it in screening.first_wave(planned, rate_of) if key(it) not in tried]:
            return Heat(opening)
        if heat := referee.screen(planned) or referee.contest():
            return heat
        # A leader that fell in the final has no successor once the time is up.
        if referee.number(None) and left_s <= 0:
            return None
    return referee.final() if referee.ranked else None

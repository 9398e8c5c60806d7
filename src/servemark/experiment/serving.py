"""Runs the serving trials: each repetition on fresh servers, which take turns."""

import contextlib
import math
import random
import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from servemark.analysis.cells import cores_of
from servemark.analysis.recommendation import league
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.stacks import STACKS
from servemark.core.errors import ServemarkError
from servemark.experiment.plan import Plan, trial_s
from servemark.experiment.starting import Started, Starter, failed
from servemark.measure import steadiness, verify
from servemark.measure.capacity import Stakes
from servemark.measure.server import Server
from servemark.measure.trial import Turns, in_turns, turns
from servemark.records.measured import Trial
from servemark.records.measurement import merge
from servemark.records.planned import Setup

SPARE_SHARE = 0.25
"""Of a run's expected time, what may go to repeating trials that met a busy machine."""


def schedule(plan: Plan) -> Iterator[tuple[int, list[Setup]]]:
    """Each server's repetition and trials. The shuffle is seeded, so a resumed run keeps it."""
    rng = random.Random(plan.experiment.seed)
    for repetition in range(plan.experiment.repeat):
        for setups in rng.sample(plan.servers, len(plan.servers)):
            shuffled = rng.sample(setups, len(setups))
            yield repetition, sorted(shuffled, key=lambda setup: setup.study != "cold-start")


def _leaves_unfit(trial: Trial) -> bool:
    """After a timeout, the server may still be working through calls that we gave up on."""
    seen = merge(trial.measurements)
    broken = trial.status == "failed" and not (trial.wrong_before_load or seen.wrong_example)
    return broken or "timeout" in seen.failed_by_kind


Heat = Sequence[tuple[Started, Setup]]
"""Trials that are compared with each other: the same payload under the same load."""


class Serving:
    def __init__(self, starter: Starter, spare_share: float = SPARE_SHARE) -> None:
        self._starter, self._plan, self._progress = starter, starter.plan, starter.progress
        self._spare_s = spare_share * starter.plan.expected_s
        self._passed: dict[object, list[float]] = defaultdict(list)
        self._allowance_s, self._proving = math.inf, set[Setup]()

    def run(
        self,
        groups: Sequence[list[Setup]],
        repetition: int,
        allowance_s: float = math.inf,
        proving: Collection[Setup] = (),
    ) -> None:
        """Empties the groups, each of one server. One left unfit is started again for the rest.

        A capacity search gives a rough answer rather than take longer than the allowance. In a
        race, only the setups in `proving` are asked every request beforehand.
        """
        self._allowance_s, self._proving = allowance_s, set(proving)
        while waiting := [setups for setups in groups if setups]:
            with contextlib.ExitStack() as stack:
                field = self._starter.start(stack, waiting, repetition)
                while heat := _next_heat(field, bool(self._plan.experiment.race)):
                    for started, setup in heat:
                        self._warm_up(started, setup)
                    for (started, setup), trial in zip(
                        heat, self._quietest(heat, repetition), strict=True
                    ):
                        started.setups.remove(setup)
                        if warm_up := started.warm_ups.get(setup.protocol):
                            trial = replace(trial, settings={**trial.settings, "warm-up": warm_up})
                        self._starter.save(trial)
                        if _leaves_unfit(trial) and started in field:
                            field.remove(started)
                            started.stop()

    def _warm_up(self, started: Started, setup: Setup) -> None:
        """Once for each protocol in a server's life, and before any rival's clock starts."""
        compiler = STACKS[setup.deployment.stack].compiler
        due = setup.study != "cold-start" and setup.protocol not in started.warm_ups
        if not (compiler and setup.deployment.steady and due):
            return
        what = f"{setup.deployment.name} over {setup.protocol}"
        workload, watch = self._starter.supplies.pooled(setup), self._progress.watch
        # If the server has died, its trial says so, with the log.
        with (
            self._progress.step(f"warming up {what}", "warm-up", compiler.usual_s),
            contextlib.suppress(ServemarkError),
        ):
            done = steadiness.warm_up(
                started.server, workload, compiler, setup.load.timeout_s, watch
            )
            started.warm_ups[setup.protocol] = str(done)
            if not done.steady:
                self._progress.say(f"warning: {what} is {done}, so it may yet get faster")

    def _quietest(self, heat: Heat, repetition: int) -> list[Trial]:
        """While there is time, a heat that met a busy machine runs again, whole, to keep pairs."""
        first = heat[0][1]
        names = " against ".join(dict.fromkeys(setup.deployment.name for _, setup in heat))
        protocols = " and ".join(dict.fromkeys(setup.protocol for _, setup in heat))
        what = f"{replace(first, protocol=protocols).describe(names)}, repetition {repetition + 1}"
        began = time.monotonic()
        if self._plan.experiment.race:
            what = f"{first.stage or 'final'}, {first.study}: {names}"
        with self._progress.step(what, first.study, sum(trial_s(it) for _, it in heat)):
            trials = self._measure(heat, repetition)
            took_s = time.monotonic() - began
            fit = first.study != "cold-start" and not any(
                it.reason or _leaves_unfit(it) for it in trials
            )
            # What reaches the user's service is what the file says, and no more.
            counted = first.deployment.url and (first.load.requests or first.load.shaped)
            if fit and not counted and _lost(trials) and took_s < self._spare_s:
                self._spare_s -= took_s
                self._progress.say(f"the machine was busy, so once more: {what}")
                again = self._measure(heat, repetition)
                return (
                    again
                    if _lost(again) < _lost(trials) or any(it.reason for it in again)
                    else trials
                )
        return trials

    def _measure(self, heat: Heat, repetition: int) -> list[Trial]:
        name = uuid.uuid4().hex if len(heat) > 1 else None
        outcomes = in_turns([self._turns(it.server, setup, repetition, name) for it, setup in heat])
        return [
            replace(outcome, setup=setup, **started.facts[setup])
            if isinstance(outcome, Trial)
            else failed(setup, repetition, outcome, started.server)
            for (started, setup), outcome in zip(heat, outcomes, strict=True)
        ]

    def _turns(self, server: Server, setup: Setup, repetition: int, heat: str | None) -> Turns:
        workload, timeout_s = self._starter.supplies.pooled(setup), setup.load.timeout_s
        if own := self._plan.asking(setup):
            server, workload = own.aimed(setup, server)
        elif self._plan.experiment.race:
            # Every reply under load is judged all the same.
            workload = replace(workload, exhaustive=setup in self._proving)
        if setup.study == "repeats":
            verify.verify(server, workload, timeout_s)
        if setup.study in ("cold-start", "repeats"):
            if not (drawn := self._starter.supplies.never_seen(setup, repetition)):
                reason = "the model has too few distinct inputs to keep sending new ones"
                return Trial(setup, repetition, "skipped", reason)
            workload, beforehand = drawn
            if beforehand:
                verify.ask(server, beforehand, range(len(beforehand.requests)), timeout_s)
        goal = self._plan.experiment.objective if setup.study == "capacity" else None
        # A race's final is for the record, so no one drops out of it.
        final = self._plan.experiment.race and not setup.stage
        passed = [] if final else self._passed[league(setup, self._plan.experiment.too_lossy)]
        stakes = Stakes(cores_of(setup), passed, self._allowance_s)
        watch = self._progress.watch

        def tell(news: object) -> None:
            if isinstance(news, str):
                self._progress.say(f"{setup.deployment.name}: {news}")

        steps = turns(server, workload, setup.load, goal, repetition, watch, tell, heat, stakes)
        return (yield from steps)


def _next_heat(field: Sequence[Started], race: bool) -> Heat:
    """A race gives each candidate the load that saturates it, and compares them all the same."""

    def contest(setup: Setup) -> object:
        # These take no turns, so each trial is saved as it ends. Rounds keep no figure of a GPU's.
        # The pauses of a search would refill the rate limit of someone's endpoint.
        remote = setup.deployment.url and (setup.study != "load" or setup.protocol in PROTOCOLS)
        apart = remote or setup.deployment.device != "cpu"
        single = apart or setup.study in ("cold-start", "repeats", "prefix")
        load = (setup.study, setup.stage) if race else setup.label
        return setup if single else (setup.payload, setup.batch, load)

    waiting = [(started, setup) for started in field for setup in started.setups]
    return [entry for entry in waiting if contest(entry[1]) == contest(waiting[0][1])]


def _lost(trials: Sequence[Trial]) -> float:
    return max(
        (it.contention.share for it in trials if it.contention and it.contention.busy), default=0
    )

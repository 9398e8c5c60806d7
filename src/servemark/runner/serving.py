"""Runs the serving trials: each repetition of each deployment on a fresh server."""

import contextlib
import random
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import psutil

from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.records import Setup, Trial
from servemark.deploy import cores
from servemark.experiment.plan import Plan
from servemark.generator.cluster import ClusterError
from servemark.generator.engine import Generate
from servemark.runner import hosting, usage, verify
from servemark.runner.progress import Progress
from servemark.runner.supplies import Supplies
from servemark.runner.trial import Bench, run_trial


def schedule(plan: Plan) -> Iterator[tuple[int, list[Setup]]]:
    """Each server's repetition and trials. The shuffle is seeded, so a resumed run keeps it."""
    rng = random.Random(plan.experiment.seed)
    for repetition in range(plan.experiment.repeat):
        for setups in rng.sample(plan.servers, len(plan.servers)):
            shuffled = rng.sample(setups, len(setups))
            yield repetition, sorted(shuffled, key=lambda setup: setup.study != "cold-start")


@dataclass(frozen=True)
class Serving:
    plan: Plan
    supplies: Supplies
    logs: Path
    progress: Progress
    generate: Generate

    def run(self, setups: list[Setup], repetition: int, save: Callable[[Trial], None]) -> None:
        """A server that dies is started again for the trials that remain."""
        waiting = list(setups)
        while waiting:
            with contextlib.closing(self._surviving(list(waiting), repetition)) as trials:
                for trial in trials:
                    waiting.remove(trial.setup)
                    save(trial)

    def _surviving(self, setups: list[Setup], repetition: int) -> Generator[Trial, None, None]:
        """Trouble with one deployment fails its next trial, not the run."""
        done = 0
        try:
            with contextlib.closing(self._on_one_server(setups, repetition)) as trials:
                for trial in trials:
                    done += 1
                    yield trial
        except ClusterError:
            raise  # Left unsaved, the trial is run when the run is resumed.
        except (ServemarkError, psutil.Error) as error:
            yield from (Trial(s, repetition, "failed", str(error)) for s in setups[done : done + 1])

    def _host(
        self, setups: list[Setup], repetition: int, placement: cores.Placement
    ) -> contextlib.AbstractContextManager[hosting.Hosted]:
        deployment = setups[0].deployment
        if running := self.plan.endpoints.get(deployment.name):
            return contextlib.nullcontext(hosting.attach(deployment, running))
        name = re.sub(r"[^A-Za-z0-9]+", "-", deployment.name).strip("-")[:100]
        log = self.logs / f"{name}-{repetition + 1}.log"
        artifacts = self.supplies.artifacts[setups[0].payload]
        protocols = sorted({setup.protocol for setup in setups})
        return hosting.host(deployment, artifacts, protocols, log, placement.server)

    def _on_one_server(self, setups: list[Setup], repetition: int) -> Generator[Trial, None, None]:
        deployment, supplies = setups[0].deployment, self.supplies
        placement = (
            cores.place(deployment.cores * deployment.replicas)
            if not deployment.url
            else cores.Placement()
        )
        self.progress.begin(f"starting {deployment.name}")
        alone = placement.server[: deployment.cores], self.logs / "in-process.log"
        model_ms = {setup: supplies.time_model(setup, *alone) for setup in setups}
        # Encoded before the launch, which starts the clock of a cold start.
        probe = supplies.pooled(setups[0])
        with self._host(setups, repetition, placement) as hosted:

            def failed(setup: Setup, error: verify.DeploymentError) -> Trial:
                return Trial(setup, repetition, "failed", str(error), hosted.log_tail())

            try:
                with cores.pinned(placement.generator):
                    ready_s, first_ms = verify.await_ready(hosted, probe)
            except verify.DeploymentError as error:
                yield from (failed(setup, error) for setup in setups)
                return
            if exposed := tuple(hosted.exposed()):
                self.progress.say(
                    f"warning: {deployment.name} listens beyond loopback, on {', '.join(exposed)}"
                )
            guardians = [process.guardian.pid for process in hosted.processes]
            sampler = usage.of_deployment(deployment, guardians, self.plan.tls(deployment))
            bench = Bench(hosted, placement, self.generate, sampler, self.progress.tick)
            verified: dict[tuple[str, int], Measurement] = {}
            for setup in setups:
                self.progress.begin(self.progress.describe(setup, repetition))
                trial = Trial(setup, repetition, "ok", model_ms=model_ms[setup], exposed=exposed)
                if hosted.processes:
                    trial = replace(trial, ready_s=ready_s, first_ms=first_ms)
                try:
                    trial, fit = self._verified_trial(bench, trial, verified)
                except verify.DeploymentError as error:
                    trial, fit = failed(setup, error), False
                yield trial
                if not fit:
                    return

    def _verified_trial(
        self, bench: Bench, trial: Trial, verified: dict[tuple[str, int], Measurement]
    ) -> tuple[Trial, bool]:
        setup, hosted, goal = trial.setup, bench.hosted, self.plan.experiment.objective
        sent, key, wrong = self.supplies.pooled(setup), (setup.protocol, setup.batch), None
        # Verifying first would warm the server up. A cold start's replies are judged all the same.
        if setup.study != "cold-start":
            if key not in verified:
                with cores.pinned(bench.placement.generator):
                    verified[key] = verify.verify(hosted, sent, setup.load.timeout_s)
            speedup, wrong = verify.repeat_speedup(verified[key]), verified[key].wrong_example
            trial = replace(trial, wrong_before_load=verified[key].wrong, repeat_speedup=speedup)
        if setup.study in ("cold-start", "repeats"):
            if not (drawn := self.supplies.never_seen(setup, trial.repetition)):
                reason = "the model has too few distinct inputs to keep sending new ones"
                return Trial(setup, trial.repetition, "skipped", reason), True
            sent, beforehand = drawn
            if beforehand:
                verify.ask(
                    hosted, beforehand, range(len(beforehand.requests)), setup.load.timeout_s
                )
        return run_trial(bench, sent, trial, wrong, goal)

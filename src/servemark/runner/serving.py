"""Runs the serving trials: each repetition of each deployment on a fresh server."""

import contextlib
import random
import re
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from pathlib import Path

from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.records import Deployment, Experiment, Setup, Trial
from servemark.core.tensors import Tensors
from servemark.deploy import cores
from servemark.experiment.plan import Plan
from servemark.protocols import PROTOCOLS
from servemark.runner import hosting, verify, workload
from servemark.runner.progress import Progress
from servemark.runner.trial import Bench, run_trial
from servemark.runner.workload import Workload


def schedule(experiment: Experiment) -> Iterator[tuple[int, list[Setup]]]:
    """Each server's repetition and trials. The shuffle is seeded, so a resumed run keeps it."""
    rng = random.Random(experiment.seed)
    deployments = list(dict.fromkeys(setup.deployment for setup in experiment.setups))
    for repetition in range(experiment.repeat):
        for deployment in rng.sample(deployments, len(deployments)):
            setups = [setup for setup in experiment.setups if setup.deployment == deployment]
            yield repetition, rng.sample(setups, len(setups))


class Serving:
    """Holds what the trials of a run share: exported artifacts and encoded requests."""

    def __init__(self, plan: Plan, work: Path, logs: Path, progress: Progress) -> None:
        self._plan, self._logs, self._progress = plan, logs, progress
        self._artifacts = hosting.Artifacts(plan.model, work)
        self._answered: dict[int, tuple[list[Tensors], list[Tensors]]] = {}
        self._workloads: dict[tuple[str, int], Workload] = {}

    def _workload(self, setup: Setup) -> Workload:
        plan, key = self._plan, (setup.protocol, setup.batch)
        if setup.batch not in self._answered:
            count, seed = plan.experiment.inputs, plan.experiment.seed
            inputs = workload.draw(plan.model, plan.data, setup.batch, count, seed)
            self._answered[setup.batch] = inputs, plan.model.reference(inputs)
        if key not in self._workloads:
            protocol, answered = PROTOCOLS[setup.protocol], self._answered[setup.batch]
            self._workloads[key] = workload.encode(
                plan.model, protocol, hosting.MODEL_NAME, *answered
            )
        return self._workloads[key]

    def _log(self, deployment: Deployment, repetition: int) -> Path:
        name = re.sub(r"[^A-Za-z0-9]+", "-", deployment.name).strip("-")[:100]
        return self._logs / f"{name}-{repetition + 1}.log"

    def run(self, setups: list[Setup], repetition: int, save: Callable[[Trial], None]) -> None:
        """A server that dies is started again for the trials that remain."""
        waiting = list(setups)
        while waiting:
            with contextlib.closing(self._on_one_server(list(waiting), repetition)) as trials:
                for trial in trials:
                    waiting.remove(trial.setup)
                    save(trial)

    def _on_one_server(self, setups: list[Setup], repetition: int) -> Generator[Trial, None, None]:
        deployment, progress = setups[0].deployment, self._progress
        workloads = {setup: self._workload(setup) for setup in setups}
        placement = cores.place(deployment.cores)
        protocols = sorted({setup.protocol for setup in setups})
        progress.begin(f"starting {deployment.name}")
        log = self._log(deployment, repetition)
        with hosting.host(deployment, self._artifacts, protocols, log, placement.server) as hosted:

            def failed(setup: Setup, error: ServemarkError) -> Trial:
                return Trial(setup, repetition, "failed", str(error), hosted.log_tail())

            try:
                ready_s = verify.await_ready(hosted, workloads[setups[0]])
            except verify.DeploymentError as error:
                yield from (failed(setup, error) for setup in setups)
                return
            bench = Bench(hosted, placement, progress.tick)
            verified: dict[int, Measurement] = {}
            for setup, sent in workloads.items():
                progress.begin(progress.describe(setup, repetition))
                try:
                    if id(sent) not in verified:
                        verified[id(sent)] = verify.verify(hosted, sent, setup.load.timeout_s)
                except verify.DeploymentError as error:
                    yield from (failed(s, error) for s in setups if workloads[s] is sent)
                    return
                trial, fit = run_trial(bench, sent, setup, repetition, verified[id(sent)])
                yield replace(trial, ready_s=ready_s if hosted.processes else None)
                if not fit:
                    return

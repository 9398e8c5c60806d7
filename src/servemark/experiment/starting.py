"""Starts the servers of an experiment, as many at once as can take turns."""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import psutil

from servemark.catalog.protocols import OF_LANGUAGE
from servemark.catalog.stacks import STACKS
from servemark.core.errors import ServemarkError
from servemark.experiment import deploying
from servemark.experiment.plan import Plan
from servemark.experiment.progress import Progress
from servemark.experiment.supplies import Supplies
from servemark.hosting import cores
from servemark.measure import ClusterError, Generate, usage, verify
from servemark.measure.monitor import TreeMonitor
from servemark.measure.server import Server, out_of_sight, running_at
from servemark.records.measured import Trial
from servemark.records.planned import Deployment, Setup


def server_of(hosted: deploying.Hosted) -> Server:
    guardians = [process.guardian.pid for process in hosted.processes]
    return Server(
        hosted.deployment,
        hosted.endpoints,
        usage.of_deployment(hosted.deployment, guardians, None),
        pids=guardians,
        launched_at=hosted.launched_at,
        settings=hosted.settings,
        bundle=hosted.kept,
        ended=hosted.ended,
        log_tail=hosted.log_tail,
        cache_counts=hosted.cache_counts,
        exposed=hosted.exposed,
    )


@dataclass(frozen=True, eq=False)
class Started:
    server: Server
    stop: Callable[[], object]
    setups: list[Setup]
    """Those that it has yet to run. The list is the run's own."""
    facts: dict[Setup, dict[str, Any]]
    """The fields of each trial that its start decides."""
    warm_ups: dict[str, str] = field(default_factory=dict)
    """By protocol, how its warm-up ended."""


@dataclass(frozen=True)
class Starter:
    plan: Plan
    supplies: Supplies
    logs: Path
    progress: Progress
    generate: Generate
    save: Callable[[Trial], None]
    loners: set[Deployment] = field(default_factory=set)
    """Those that would not start beside a rival."""

    def _goes_alone(self, setups: Sequence[Setup]) -> bool:
        """A cold start needs an empty machine, and a GPU's figures cover all its users."""
        deployment = setups[0].deployment
        cold = any(setup.study == "cold-start" for setup in setups)
        shared = deployment.url and not self.plan.asking(setups[0])
        return cold or deployment.device != "cpu" or bool(shared) or deployment in self.loners

    def start(
        self, stack: contextlib.ExitStack, waiting: Sequence[list[Setup]], repetition: int
    ) -> list[Started]:
        """As many as may be up at once, while the largest would fit in memory twice more."""
        company = [it for it in waiting if not self._goes_alone(it)][: self.plan.together]
        up: list[Started] = []
        free_bytes = [psutil.virtual_memory().available]
        for setups in waiting[:1] if self._goes_alone(waiting[0]) else company:
            if free_bytes[-1] < 2 * max((a - b for a, b in pairwise(free_bytes)), default=0):
                break
            deployment, own = setups[0].deployment, stack.enter_context(contextlib.ExitStack())
            starting = f"starting {deployment.name}", deployment.stack
            with self.progress.step(*starting, STACKS[deployment.stack].start_s):
                started = self._start(own, setups, repetition)
            if isinstance(started, Started):
                up.append(started)
                free_bytes.append(psutil.virtual_memory().available)
                continue
            own.close()
            if up and deployment.command:
                # A user's own server may want a port or a file that its rival holds.
                self.loners.add(deployment)
                continue
            while setups:
                self.save(replace(started, setup=setups.pop(0)))
        return up

    def _start(
        self, stack: contextlib.ExitStack, setups: list[Setup], repetition: int
    ) -> Started | Trial:
        """Or else the failure that each of its trials gets."""
        deployment, server = setups[0].deployment, None
        try:
            placement = cores.place(deployment.cores * deployment.replicas)
            alone = placement.server[: deployment.cores], self.logs / "in-process.log"
            model_ms = {setup: self.supplies.time_model(setup, *alone) for setup in setups}
            # Encoded before the launch, which starts the clock of a cold start.
            own = self.plan.asking(setups[0])
            probe = self.supplies.pooled(setups[0])
            samples = {it: self.supplies.keep_sample(it, self.logs.parent) for it in setups}
            server = self._launch(stack, setups, repetition, placement)
            if own and deployment.url:
                # As in `load`, it gets the load's requests and no other.
                return Started(server, stack.close, setups, {it: {} for it in setups})
            asked, probe = own.probe(setups[0], server) if own else (server, probe)
            ready_s, first_ms = verify.await_ready(asked, probe)
            if not deployment.url:
                tree = TreeMonitor(server.pids or ())
                if tree.relays() or (deployment.command and not tree.listens()):
                    server = out_of_sight(server)
        except (ServemarkError, psutil.Error) as error:
            return failed(setups[0], repetition, error, server)
        if exposed := tuple(server.exposed()):
            where = ", ".join(exposed)
            self.progress.say(f"warning: {deployment.name} listens beyond loopback, on {where}")
        start = {
            "ready_s": ready_s,
            "first_ms": None if setups[0].protocol in OF_LANGUAGE else first_ms,
            "exposed": exposed,
            "bundle": server.bundle,
        }
        facts = {
            it: {"model_ms": ms, "sample": samples[it], **(start if server.launched_at else {})}
            for it, ms in model_ms.items()
        }
        return Started(server, stack.close, setups, facts)

    def _launch(
        self,
        stack: contextlib.ExitStack,
        setups: list[Setup],
        repetition: int,
        placement: cores.Placement,
    ) -> Server:
        deployment = setups[0].deployment
        if running := self.plan.endpoints.get(deployment.name):
            sampler = usage.of_deployment(deployment, (), running.tls)
            return running_at([running], deployment, sampler, self.generate)
        name = re.sub(r"[^A-Za-z0-9]+", "-", deployment.name).strip("-")[:100]
        log = self.logs / f"{name}-{repetition + 1}.log"
        # Those of its other trials too, so that each of its starts has the same bundle.
        own = (deployment, setups[0].payload)
        alike = [it for it in self.plan.trial_s if (it.deployment, it.payload) == own]
        protocols = sorted({it.protocol for it in (*setups, *alike)})
        artifacts, results = self.supplies.artifacts(setups[0]), self.logs.parent
        hosting = deploying.host(
            deployment, artifacts, protocols, log, placement.server, results=results
        )
        return replace(server_of(stack.enter_context(hosting)), placement=placement)


def failed(setup: Setup, repetition: int, error: Exception, server: Server | None) -> Trial:
    if isinstance(error, ClusterError):
        raise error  # Left unsaved, the trial is run when the run is resumed.
    return Trial(setup, repetition, "failed", str(error), server.log_tail() if server else None)

"""Runs one deployment in the foreground: `servemark serve`."""

import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from servemark.catalog.models.model import Model
from servemark.catalog.protocols import PROTOCOLS, TRANSPORTS
from servemark.catalog.stacks import STACKS, obstacle
from servemark.core.errors import InputError
from servemark.experiment import deploying, language, provisioning
from servemark.experiment.starting import server_of
from servemark.hosting import cores, ports
from servemark.hosting.machine import usable_cpus
from servemark.measure import pool, verify
from servemark.measure.encoding import encode
from servemark.measure.workload import Workload
from servemark.records.planned import Deployment


def _cpus(count: int) -> Sequence[int]:
    usable = usable_cpus()
    if count > len(usable):
        raise InputError(f"--cores is {count}, but this machine gives {len(usable)}.")
    return cores.place(count).server


def _probe(deployment: Deployment, model: Model, protocol: str) -> Workload:
    stack = STACKS[deployment.stack]
    if model.language:
        return language.health(stack.health)
    one = pool.answered(model, None, model.fixed_batch or 1, count=1, seed=0)
    accent = stack.accent(model.signature)
    return encode(model, PROTOCOLS[protocol], deployment.model_name, one, accent)


def serve(
    deployment: Deployment, model: Model, protocols: list[str], at: tuple[str, int], pinned: bool
) -> None:
    """Returns when it is told to stop."""
    if reason := obstacle(deployment, model.signature):
        raise InputError(f"{deployment.name} cannot run: {reason}.")
    address, cpus = ports.claim(*at), _cpus(deployment.cores) if pinned else ()
    if model.notice:
        print(model.notice, file=sys.stderr)
    probe = _probe(deployment, model, protocols[0])
    # Not an Event: setting one from a signal handler deadlocks if the signal lands inside `wait`.
    stopped: list[int] = []
    with (
        tempfile.TemporaryDirectory(prefix="servemark-") as work,
        deploying.host(
            deployment, provisioning.Artifacts(model, Path(work)), protocols, None, cpus, address
        ) as hosted,
    ):
        verify.await_ready(server := server_of(hosted), probe)
        signal.signal(signal.SIGTERM, lambda number, _: stopped.append(number))
        if wrong := verify.verify(server, probe, deployment.startup_timeout_s).wrong_example:
            raise verify.DeploymentError(f"the server gave a wrong answer; {wrong}")
        # A container's ports belong to no process of ours.
        asked = [] if address[0] == "::1" or address[0].startswith("127.") else [at[0]]
        if exposed := ", ".join(hosted.exposed() or asked):
            print(
                f"warning: open to other machines, with no TLS or login: {exposed}", file=sys.stderr
            )
        for protocol in protocols:
            [endpoint] = hosted.endpoints[TRANSPORTS[protocol]]
            print(f"{deployment.name} serves {protocol} at {endpoint.url.rstrip('/')}", flush=True)
        while not stopped:
            if ended := hosted.ended():
                raise verify.DeploymentError(ended)
            time.sleep(0.1)

"""Runs one deployment in the foreground: `servemark serve`."""

import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from servemark.core.errors import InputError
from servemark.core.machine import usable_cpus
from servemark.core.records import Deployment
from servemark.deploy import cores, ports
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.runner import hosting, provisioning, verify, workload
from servemark.stacks import obstacle


def _cpus(count: int) -> Sequence[int]:
    usable = usable_cpus()
    if count > len(usable):
        raise InputError(f"--cores is {count}, but this machine gives {len(usable)}.")
    return cores.place(count).server


def serve(
    deployment: Deployment, model: Model, protocols: list[str], at: tuple[str, int], pinned: bool
) -> None:
    """Returns when it is told to stop."""
    if reason := obstacle(deployment, model.signature):
        raise InputError(f"{deployment.name} cannot run: {reason}.")
    address, cpus = ports.claim(*at), _cpus(deployment.cores) if pinned else ()
    if model.notice:
        print(model.notice, file=sys.stderr)
    inputs = [model.sample(model.fixed_batch or 1, 0)]
    first = PROTOCOLS[protocols[0]]
    probe = workload.encode(model, first, deployment.model_name, inputs, model.reference(inputs))
    # Not an Event: setting one from a signal handler deadlocks if the signal lands inside `wait`.
    stopped: list[int] = []
    with (
        tempfile.TemporaryDirectory(prefix="servemark-") as work,
        hosting.host(
            deployment, provisioning.Artifacts(model, Path(work)), protocols, None, cpus, address
        ) as hosted,
    ):
        verify.await_ready(hosted, probe)
        signal.signal(signal.SIGTERM, lambda number, _: stopped.append(number))
        if wrong := verify.verify(hosted, probe, deployment.startup_timeout_s).wrong_example:
            raise verify.DeploymentError(f"the server gave a wrong answer; {wrong}")
        # A container's ports belong to no process of ours.
        asked = [] if address[0] == "::1" or address[0].startswith("127.") else [at[0]]
        if exposed := ", ".join(hosted.exposed() or asked):
            print(
                f"warning: open to other machines, with no TLS or login: {exposed}", file=sys.stderr
            )
        for protocol in protocols:
            [endpoint] = hosted.endpoints[PROTOCOLS[protocol].transport]
            print(f"{deployment.name} serves {protocol} at {endpoint.url.rstrip('/')}", flush=True)
        while not stopped:
            if ended := hosted.ended():
                raise verify.DeploymentError(ended)
            time.sleep(0.1)

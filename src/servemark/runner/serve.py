"""Runs one deployment in the foreground, until it is told to stop."""

import ipaddress
import signal
import sys
import tempfile
import threading
from pathlib import Path

from servemark.core.records import Deployment
from servemark.deploy import supervisor
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.runner import hosting, verify, workload


def serve(deployment: Deployment, model: Model, protocols: list[str], host: str, port: int) -> None:
    address = supervisor.claim(host, port)
    if not ipaddress.ip_address(address[0]).is_loopback:
        print(f"warning: {host} is open to other machines, with no TLS or login.", file=sys.stderr)
    inputs = [model.sample(1, 0)]
    first = PROTOCOLS[protocols[0]]
    probe = workload.encode(model, first, hosting.MODEL_NAME, inputs, model.reference(inputs))
    stop = threading.Event()
    with (
        tempfile.TemporaryDirectory(prefix="servemark-") as work,
        hosting.host(
            deployment, hosting.Artifacts(model, Path(work)), protocols, None, address=address
        ) as hosted,
    ):
        verify.await_ready(hosted, probe)
        if wrong := verify.verify(hosted, probe, deployment.startup_timeout_s).wrong_example:
            raise verify.DeploymentError(f"the server gave a wrong answer; {wrong}")
        signal.signal(signal.SIGTERM, lambda *_: stop.set())
        for protocol in protocols:
            [endpoint] = hosted.endpoints[PROTOCOLS[protocol].transport]
            print(f"{deployment.name} serves {protocol} at {endpoint.url.rstrip('/')}", flush=True)
        while not stop.wait(0.2):
            if ended := hosted.ended():
                raise verify.DeploymentError(ended)

"""Turns a deployment into running servers."""

import contextlib
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.core.records import Deployment
from servemark.core.wire import Endpoint, Transport, parse_url
from servemark.deploy import supervisor
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS
from servemark.stacks.recipe import ARTIFACT_FORMATS, Site

MODEL_NAME = "model"
"""What the model is called on the servers that we start."""


class Artifacts:
    """Exports a model once per format."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder = model, folder
        self._written: dict[str, Path] = {}

    def for_runtime(self, runtime: str) -> Path:
        kind = ARTIFACT_FORMATS.get(runtime, next(iter(self.model.exports)))
        if kind not in self._written:
            (self._folder / kind).mkdir(parents=True, exist_ok=True)
            self._written[kind] = self.model.exports[kind](self._folder / kind)
        return self._written[kind]


@dataclass(frozen=True)
class Hosted:
    deployment: Deployment
    endpoints: Mapping[Transport, Sequence[Endpoint]]
    processes: Sequence[supervisor.Process]
    settings: Mapping[str, str]
    launched_at: float

    def ended(self) -> str | None:
        endings = (process.ended() for process in self.processes)
        return next((f"the server {ending}" for ending in endings if ending), None)

    def log_tail(self) -> str | None:
        return self.processes[0].log_tail() if self.processes else None


@contextlib.contextmanager
def host(
    deployment: Deployment,
    artifacts: Artifacts,
    protocols: Sequence[str],
    log: Path | None,
    cpus: Sequence[int] = (),
    address: tuple[str, int] | None = None,
) -> Iterator[Hosted]:
    """With an `address`, the first protocol is served on that port; other ports are free ones."""
    stack, model = STACKS[deployment.stack], artifacts.model
    transports = [PROTOCOLS[protocol].transport for protocol in protocols]
    if stack.launch is None:
        running = parse_url(deployment.url or "")
        yield Hosted(deployment, {running.transport: [running]}, (), {}, time.monotonic())
        return
    ports = dict(zip(stack.ports, supervisor.free_ports(len(stack.ports)), strict=True))
    if address:
        ports[transports[0]] = address[1]
    listen = address[0] if address else "127.0.0.1"
    reach = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen, listen)
    with tempfile.TemporaryDirectory(prefix="servemark-") as folder:
        site = Site(
            deployment,
            artifacts.for_runtime(deployment.runtime),
            model.signature,
            model.finite_only,
            model.options,
            tuple(protocols),
            Path(folder),
            Path(sys.executable),
            listen,
            ports,
        )
        launch = stack.launch(site)
        endpoints = {t: [Endpoint(t, reach, ports.get(t) or ports["any"])] for t in transports}
        launched_at = time.monotonic()
        with supervisor.supervise(launch, site.folder, log, cpus) as process:
            yield Hosted(deployment, endpoints, [process], launch.settings, launched_at)

"""Turns a deployment into running servers."""

import contextlib
import ipaddress
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from servemark.core.errors import ServemarkError
from servemark.core.launch import Launch
from servemark.core.records import Deployment
from servemark.core.wire import Endpoint, Transport
from servemark.deploy import supervisor
from servemark.deploy.monitor import TreeMonitor
from servemark.deploy.ports import free_ports
from servemark.models import local
from servemark.protocols import PROTOCOLS
from servemark.runner import asking
from servemark.runner.provisioning import Artifacts, install
from servemark.stacks import STACKS
from servemark.stacks.recipe import Site, with_handlers

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Hosted:
    deployment: Deployment
    endpoints: Mapping[Transport, Sequence[Endpoint]]
    """One for each replica."""
    processes: Sequence[supervisor.Process]
    settings: Mapping[str, str]
    launched_at: float

    def ended(self) -> str | None:
        endings = (process.ended() for process in self.processes)
        return next((f"the server {ending}" for ending in endings if ending), None)

    def log_tail(self) -> str | None:
        return self.processes[0].log_tail() if self.processes else None

    def exposed(self) -> list[str]:
        """The addresses beyond loopback on which the servers' processes listen."""
        found = set()
        running = [process.guardian.pid for process in self.processes if not process.ended()]
        for member in TreeMonitor(running).members():
            with contextlib.suppress(psutil.Error):
                sockets = member.net_connections("tcp")
                found |= {s.laddr for s in sockets if s.status == psutil.CONN_LISTEN}
        return sorted(
            Endpoint("http", ip, port).address
            for ip, port in filter(None, found)
            # Java and gRPC open an IPv4 address on an IPv6 socket.
            if not ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback
        )

    def cache_counts(self) -> tuple[int, int] | None:
        """The response cache's hits and misses since launch, where the server reports them."""
        count, name = STACKS[self.deployment.stack].cache_counts, self.deployment.model_name
        if not (count and self.deployment.cache):
            return None
        try:
            counts = [count(partial(asking.ask, server), name) for server in self.endpoints["http"]]
        except (ServemarkError, LookupError, ValueError):
            return None
        return sum(hits for hits, _ in counts), sum(misses for _, misses in counts)


def _site(deployment: Deployment, artifacts: Artifacts, folder: Path) -> Site:
    model, python = artifacts.model, install(deployment, artifacts.model)
    artifact = artifacts.for_runtime(deployment.runtime)
    about = model.signature, model.finite_only, model.options
    return Site(deployment, artifact, *about, (), folder, python, LOOPBACK, {})


def runtime_launch(
    deployment: Deployment, artifacts: Artifacts, folder: Path, module: str
) -> Launch:
    """Runs a module of `servers/` in `folder`, with the server's environment and configuration."""
    site = _site(deployment, artifacts, folder)
    if not STACKS[deployment.stack].pins:
        # This server runs no Python of ours, so the runtime needs an environment to itself.
        python = local.python_for(deployment.runtime, artifacts.model.requirements)
        site = replace(site, python=python)
    return with_handlers(site, Launch((str(site.python), "-m", f"servemark_servers.{module}")))


def attach(deployment: Deployment, running: Endpoint) -> Hosted:
    names = ", ".join(name for name, _ in running.headers)
    settings = {"header names": names} if names else {}
    return Hosted(deployment, {running.transport: [running]}, (), settings, time.monotonic())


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
    stack, cores = STACKS[deployment.stack], deployment.cores
    transports = [PROTOCOLS[protocol].transport for protocol in protocols]
    assert stack.launch
    listen = address[0] if address else LOOPBACK
    reach = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen, listen)
    with contextlib.ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory(prefix="servemark-")))
        shared = _site(deployment, artifacts, folder)
        shared = replace(shared, protocols=tuple(protocols), host=listen)
        free = iter(free_ports(len(stack.ports) * deployment.replicas))
        sites = []
        for replica in range(deployment.replicas):
            ports = {purpose: next(free) for purpose in stack.ports}
            if address and replica == 0:
                ports[transports[0]] = address[1]
            own = cpus[replica * cores :][:cores] if deployment.replicas > 1 else cpus
            pinned = tuple(own or cpus)
            sites.append(replace(shared, folder=folder / str(replica), ports=ports, cpus=pinned))
        launches = [stack.launch(site) for site in sites]
        kinds: list[Transport] = [*transports, *(("http",) if "http" in stack.ports else ())]
        endpoints = {
            kind: [Endpoint(kind, reach, s.ports.get(kind) or s.ports["any"]) for s in sites]
            for kind in kinds
        }
        launched_at = time.monotonic()
        processes = [
            started.enter_context(supervisor.supervise(launch, site.folder, log, site.cpus))
            for launch, site in zip(launches, sites, strict=True)
        ]
        yield Hosted(deployment, endpoints, processes, launches[0].settings, launched_at)

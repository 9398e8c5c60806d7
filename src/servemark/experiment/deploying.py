"""Turns a deployment into running servers."""

import contextlib
import ipaddress
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from servemark.catalog.packing import PACKAGE
from servemark.catalog.protocols import TRANSPORTS
from servemark.catalog.recipe import Site, with_handler
from servemark.catalog.stacks import STACKS
from servemark.codec import exchange
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Tensors
from servemark.core.wire import Endpoint, Transport
from servemark.experiment import keeping
from servemark.experiment.provisioning import Artifacts, bundle, install
from servemark.hosting import supervisor
from servemark.hosting.bundle import FOLDER, PYTHON, Bundle, start
from servemark.hosting.ports import free_ports
from servemark.measure import asking
from servemark.measure.monitor import TreeMonitor
from servemark.records.measured import RELAYS
from servemark.records.planned import Deployment

LOOPBACK = "127.0.0.1"
TIMING_LIMIT_S = 300


@dataclass(frozen=True)
class Hosted:
    deployment: Deployment
    endpoints: Mapping[Transport, Sequence[Endpoint]]
    """One for each replica."""
    processes: Sequence[supervisor.Process]
    settings: Mapping[str, str]
    launched_at: float
    kept: str | None = None
    """The digest under which the results folder holds the bundle."""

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


def time_alone(
    deployment: Deployment,
    artifacts: Artifacts,
    inputs: Sequence[Tensors],
    cpus: Sequence[int],
    log: Path | None,
) -> float | None:
    """The median milliseconds of a call to the model with no server, where Python calls it."""
    stack = STACKS[deployment.stack]
    if stack.native or not stack.runtimes:
        return None
    python = install(deployment, artifacts.model)
    site = Site(deployment, artifacts.model, artifacts.for_runtime(deployment.runtime))
    timer = (PYTHON, "-m", f"{PACKAGE}.guest.inprocess", f"{FOLDER}/inputs", f"{FOLDER}/result")
    made = with_handler(site, Bundle(timer))
    with tempfile.TemporaryDirectory(prefix="servemark-") as name:
        made.write(folder := Path(name))
        exchange.write(folder / "inputs", inputs)
        # If the model cannot run, its server will say so, with the log.
        with (
            contextlib.suppress(subprocess.TimeoutExpired),
            start(folder, python, made.outside, log, cpus) as process,
        ):
            if process.guardian.wait(TIMING_LIMIT_S) == 0:
                return float((folder / "result").read_text())
    return None


@contextlib.contextmanager
def host(
    deployment: Deployment,
    artifacts: Artifacts,
    protocols: Sequence[str],
    log: Path | None,
    cpus: Sequence[int] = (),
    address: tuple[str, int] | None = None,
    results: Path | None = None,
) -> Iterator[Hosted]:
    """With an `address`, the first protocol is served on that port; other ports are free ones.

    The bundle is kept in `results`, if that is given.
    """
    stack, cores = STACKS[deployment.stack], deployment.cores
    transports = [TRANSPORTS[protocol] for protocol in protocols]
    listen = address[0] if address else LOOPBACK
    reach = {"0.0.0.0": LOOPBACK, "::": "::1"}.get(listen, listen)
    python, kept = install(deployment, artifacts.model), None
    made = bundle(deployment, artifacts, protocols, python)
    with contextlib.ExitStack() as started:
        folder = Path(started.enter_context(tempfile.TemporaryDirectory(prefix="servemark-")))
        made.write(folder)
        # A disk too small for the model must not cost the measurement.
        with contextlib.suppress(OSError):
            if results and stack.runtimes:
                model = artifacts.model
                kept = keeping.server(results, deployment, model, folder, made.outside, python)
        free = iter(free_ports(len(stack.ports) * deployment.replicas))
        replicas = [{it: next(free) for it in stack.ports} for _ in range(deployment.replicas)]
        if address:
            replicas[0]["any" if "any" in stack.ports else transports[0]] = address[1]
        kinds: list[Transport] = [*transports, *(("http",) if "http" in stack.ports else ())]
        launched_at, processes = time.monotonic(), []
        for index, ports in enumerate(replicas):
            own = cpus[index * cores :][:cores] if len(replicas) > 1 else cpus
            server = start(folder, python, made.outside, log, own or cpus, listen, ports)
            processes.append(started.enter_context(server))
        hosts, settings = [reach] * len(replicas), dict(made.settings)
        if stack.direct_host and made.command[0] in RELAYS and not address:
            deadline = launched_at + deployment.startup_timeout_s
            found = [
                _direct_host(stack.direct_host, *it, deadline)
                for it in zip(replicas, processes, strict=True)
            ]
            hosts = [it or reach for it in found]
            settings["reached"] = "at its own address" if all(found) else "through a relay"
        endpoints = {
            kind: [
                Endpoint(kind, at, ports.get(kind) or ports["any"])
                for at, ports in zip(hosts, replicas, strict=True)
            ]
            for kind in kinds
        }
        yield Hosted(deployment, endpoints, processes, settings, launched_at, kept)


def _direct_host(
    ask: Callable[[Mapping[str, int]], str | None],
    ports: Mapping[str, int],
    process: supervisor.Process,
    deadline: float,
) -> str | None:
    while not process.ended() and time.monotonic() < deadline:
        with contextlib.suppress(LookupError):
            return ask(ports)
        time.sleep(0.1)
    return None

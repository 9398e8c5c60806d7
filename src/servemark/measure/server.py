"""A server that is up: where it listens, what can be seen of it, and what sends it load."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from servemark.core.wire import Endpoint, Transport
from servemark.engine import run
from servemark.engine.job import Job
from servemark.engine.run import Generate, Watcher
from servemark.engine.tally import Judge
from servemark.hosting import cores
from servemark.measure import contention
from servemark.measure.usage import Sampler, is_relay, of_unseen
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.planned import Deployment


@dataclass(frozen=True)
class Server:
    deployment: Deployment
    endpoints: Mapping[Transport, Sequence[Endpoint]]
    """One for each replica or URL."""
    usage: Sampler | None = None
    generate: Generate = run.send
    pids: Sequence[int] | None = None
    """The roots of its processes on this machine, if they are known."""
    # The rest is known only of a server that we started.
    launched_at: float | None = None
    placement: cores.Placement = field(default_factory=cores.Placement)
    settings: Mapping[str, str] = field(default_factory=dict)
    bundle: str | None = None
    ended: Callable[[], str | None] = lambda: None
    log_tail: Callable[[], str | None] = lambda: None
    exposed: Callable[[], Sequence[str]] = tuple
    cache_counts: Callable[[], tuple[int, int] | None] = lambda: None
    verified: dict[tuple[str, int], Measurement] = field(default_factory=dict)
    """By protocol and batch, so that its trials verify it once."""

    def send(
        self, workload: Workload, load: Load, judge: Judge | None, watch: Watcher | None
    ) -> tuple[Measurement, ...]:
        job = Job(
            self.endpoints[workload.transport],
            workload.requests,
            load,
            workload.order,
            kept_reply_bytes=workload.kept_reply_bytes,
            delivery=workload.delivery,
        )
        with cores.pinned(self.placement.generator):
            return self.generate(job, judge, watch)


def running_at(
    endpoints: Sequence[Endpoint],
    deployment: Deployment,
    usage: Sampler | None = None,
    generate: Generate = run.send,
) -> Server:
    """Someone else's server."""
    names = ", ".join(name for name, _ in endpoints[0].headers)
    settings = {"header names": names} if names else {}
    pids = [deployment.pid] if deployment.pid else contention.listeners(endpoints)
    server = Server(
        deployment, {endpoints[0].transport: endpoints}, usage, generate, pids, settings=settings
    )
    if not (pids and is_relay(pids)):
        return server
    return out_of_sight(server) if deployment.pid else replace(server, pids=None)


def out_of_sight(server: Server) -> Server:
    """For one whose `pids` are only a container's client. The server's own work would otherwise
    be missing from its usage, and be counted as another program's, which makes a machine busy."""
    why = {"CPU and memory": "not measured: the server runs in a container, or apart from us"}
    usage = of_unseen(server.deployment)
    return replace(server, usage=usage, pids=None, settings={**server.settings, **why})


def nameless(endpoints: Sequence[Endpoint], workload: Workload) -> Deployment:
    """One of which only the URLs are known. They include a protocol's route."""
    paths = {request.path for request in workload.requests}
    route = paths.pop() if len(paths) == 1 else ""
    urls = " ".join(it.at(route).url for it in endpoints)
    return Deployment(urls, "endpoint", "unknown", url=urls)

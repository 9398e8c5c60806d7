"""Records a server's usage during a load: from its processes, or from its Prometheus endpoint."""

import sys
from collections.abc import Callable, Sequence

import psutil

from servemark.core.errors import InputError
from servemark.core.wire import Tls
from servemark.measure import gpu
from servemark.measure.monitor import TreeMonitor
from servemark.measure.prometheus import scraper
from servemark.records.measured import Usage
from servemark.records.planned import Deployment

Sampler = Callable[[float], Usage | None]


def of_deployment(
    deployment: Deployment, guardians: Sequence[int], tls: Tls | None
) -> Sampler | None:
    """`guardians` are those of its servers, if we started them."""
    sample = (
        of_running(deployment.pid, deployment.prometheus, tls)
        if deployment.url
        else TreeMonitor(guardians).sample
    )
    # NVML reads this machine's GPU, which says nothing of a server elsewhere.
    if not sample or deployment.prometheus or deployment.device == "cpu":
        return sample
    add_gpu = gpu.reader()
    return lambda at_s: (found := sample(at_s)) and add_gpu(found)


def of_unseen(deployment: Deployment) -> Sampler | None:
    """A GPU's figures cover the whole device, so they hold for a container too."""
    if deployment.device == "cpu":
        return None
    add_gpu = gpu.reader()
    return lambda at_s: add_gpu(Usage(round(at_s, 4), None, None))


def is_relay(pids: Sequence[int]) -> bool:
    return TreeMonitor(list(filter(psutil.pid_exists, pids))).relays()


def of_running(pid: int | None, prometheus: str | None, tls: Tls | None = None) -> Sampler | None:
    """For a server that we did not start. A wrong source is refused now, before any load."""
    if pid is not None and prometheus:
        raise InputError("give a pid or a Prometheus URL, but not both.")
    if pid is None:
        return scraper(prometheus, tls) if prometheus else None
    try:
        psutil.Process(pid).memory_info()
    except (psutil.Error, ValueError, OverflowError):
        raise InputError(f"no process {pid} can be read on this machine. Check the pid.") from None
    if is_relay([pid]):
        print(
            f"warning: process {pid} only starts or relays to the server, so CPU and memory are "
            "not measured. For a container, give docker inspect -f '{{.State.Pid}}' NAME.",
            file=sys.stderr,
        )
    return TreeMonitor([pid], guardians=False).sample


class Recorder:
    """Keeps a bounded number of samples, however long the load runs."""

    MOST = 600

    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler, self._every_s = sampler, 0.0
        self.samples: list[Usage] = []

    def note(self, at_s: float) -> None:
        due = not self.samples or at_s - self.samples[-1].at_s >= self._every_s
        if self._sampler and due and (sample := self._sampler(at_s)):
            self.samples.append(sample)
        if len(self.samples) > self.MOST:
            self.samples = self.samples[::2]
            self._every_s = (at_s - self.samples[0].at_s) / len(self.samples)

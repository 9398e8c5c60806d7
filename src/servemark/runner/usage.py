"""Records a server's usage during a load: from its processes, or from its Prometheus endpoint."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import psutil

from servemark.core.errors import InputError
from servemark.core.measurement import Failure
from servemark.core.records import Usage
from servemark.core.wire import Request, Tls, parse_url
from servemark.deploy.monitor import TreeMonitor
from servemark.generator.engine import call
from servemark.generator.plan import UnreachableError

Sampler = Callable[[float], Usage | None]

SCRAPE_EVERY_S = 0.5
_METRICS = ("process_cpu_seconds_total", "process_resident_memory_bytes")


def of_guardians(pids: Sequence[int]) -> Sampler:
    return TreeMonitor(pids).sample


def of_running(pid: int | None, prometheus: str | None, tls: Tls | None = None) -> Sampler | None:
    """For a server that we did not start. A wrong source is refused now, before any load."""
    if pid is not None and prometheus:
        raise InputError("give a pid or a Prometheus URL, but not both.")
    if pid is None:
        return _scraper(prometheus, tls) if prometheus else None
    try:
        psutil.Process(pid).memory_info()
    except (psutil.Error, ValueError, OverflowError):
        raise InputError(f"no process {pid} can be read on this machine. Check the pid.") from None
    return TreeMonitor([pid], guardians=False).sample


def _scraper(url: str, tls: Tls | None) -> Sampler:
    endpoint, scraped_at = replace(parse_url(url, tls), method="GET"), -1e9

    def scrape() -> tuple[float, float] | str:
        try:
            page = call(endpoint, Request(b""), timeout_s=2)
        except UnreachableError as error:
            return error.cause
        if isinstance(page, Failure):
            return f"{page.code}: {page.message}"
        # Several worker processes each report a series of their own.
        number = r"(?:\{.*\})? +(\d+(?:\.\d*)?(?:[eE][+-]?\d+)?)(?!\S)"
        found = [
            re.findall(f"(?m)^{name}{number}", page.decode(errors="replace")) for name in _METRICS
        ]
        if not all(found):
            return f"it lacks {' or '.join(_METRICS)}"
        return sum(map(float, found[0])), sum(map(float, found[1]))

    def sample(at_s: float) -> Usage | None:
        nonlocal scraped_at
        if abs(at_s - scraped_at) < SCRAPE_EVERY_S:
            return None
        scraped_at, values = at_s, scrape()
        return None if isinstance(values, str) else Usage(round(at_s, 4), values[0], int(values[1]))

    if isinstance(cause := scrape(), str):
        raise InputError(
            f"cannot read metrics from {endpoint.url}: {cause}. Check the URL, or give a pid."
        )
    return sample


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

"""Measures how much of the CPU time that a trial wanted went elsewhere."""

import contextlib
import ipaddress
import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from servemark.core.wire import Endpoint
from servemark.hosting.cores import Placement
from servemark.hosting.machine import usable_cpus
from servemark.measure.monitor import TreeMonitor
from servemark.records.measured import Contention

PAUSE_S = 0.25
"""A load is looked at ten times a second. A gap this long means that nothing ran."""
CGROUPS = Path("/sys/fs/cgroup")


@dataclass(frozen=True)
class _Reading:
    at: float
    cpus: Sequence[dict[str, float]]
    generator_s: float
    server_s: float
    throttled_s: dict[Path, float]


class Gauge:
    """Runs from its making until `read`. Without `pids`, a local server's own CPU is unknown."""

    def __init__(self, pids: Sequence[int] | None, placement: Placement, threads: int) -> None:
        self._pids, self._placement, self._threads = pids, placement, threads
        self._tree = TreeMonitor([pid for pid in pids or () if psutil.pid_exists(pid)], False)
        self._start, self._paused_s = self._reading(), 0.0
        self._looked_at: float | None = None
        self._queued_before = {**_queued_s([os.getpid()]), **self._server_queued_s()}
        self._generator_queued: dict[Path, float] = {}

    def _server_queued_s(self) -> dict[Path, float]:
        return _queued_s([process.pid for process in self._tree.members()])

    def _since(self, queued: dict[Path, float]) -> float:
        waits = (now - self._queued_before.get(thread, 0) for thread, now in queued.items())
        return sum(waits) if any(queued.values()) else math.inf

    def _reading(self) -> _Reading:
        cpus = [times._asdict() for times in psutil.cpu_times(percpu=True)]
        own = time.process_time(), self._tree.sample(0).cpu_s or 0
        return _Reading(time.monotonic(), cpus, *own, _throttled_s())

    @contextlib.contextmanager
    def looking(self) -> Iterator[None]:
        """Around each look at the running load."""
        gap_s = time.monotonic() - (self._looked_at or time.monotonic())
        self._paused_s += gap_s if gap_s > PAUSE_S else 0
        # The engine's threads end with the load, and their counts with them.
        self._generator_queued |= _queued_s([os.getpid()])
        yield
        self._looked_at = time.monotonic()

    def read(self) -> Contention:
        start, end, placement = self._start, self._reading(), self._placement
        seconds = end.at - start.at
        generator_s, server_s = end.generator_s - start.generator_s, end.server_s - start.server_s
        of_server, of_generator = self._server_queued_s(), self._generator_queued
        # Each is some cores, how many the trial needs, its own time on them, and its waits for one.
        groups: list[tuple[Sequence[int], int, float, float]] = [
            (placement.server, len(placement.server), server_s, self._since(of_server)),
            (placement.generator, self._threads, generator_s, self._since(of_generator)),
        ]
        if not placement.generator:
            # They share the cores, and neither is the other's intruder.
            needed = max(self._threads + bool(self._pids), len(placement.server))
            queued_s = self._since(of_server | of_generator)
            groups = [(usable_cpus(), needed, generator_s + server_s, queued_s)]

        def spent(cpus: Sequence[int], *kinds: str) -> float:
            pairs = ((start.cpus[cpu], end.cpus[cpu]) for cpu in cpus if cpu < len(end.cpus))
            return sum(b.get(kind, 0) - a.get(kind, 0) for a, b in pairs for kind in kinds)

        stolen = others = 0.0
        for cpus, needed, own_s, queued_s in groups:
            wanted_s = min(needed, len(cpus)) * seconds
            # Others' work costs nothing while the trial still has idle cores enough, or
            # while its threads have no use for one.
            short_s = wanted_s - spent(cpus, "idle", "iowait")
            taken_s = min(spent(cpus, "user", "nice", "system") - own_s, short_s, queued_s)
            others = max(others, taken_s / wanted_s if self._pids is not None else 0)
            stolen = max(stolen, spent(cpus, "steal") / (len(cpus) * seconds))
        held = (
            total - start.throttled_s.get(file, total) for file, total in end.throttled_s.items()
        )
        throttled = max(held, default=0) / seconds / sum(needed for _, needed, *_ in groups)
        shares = stolen, throttled, others, self._paused_s / seconds
        return Contention(seconds, *(round(min(share, 1), 3) for share in shares))


def _queued_s(pids: Sequence[int]) -> dict[Path, float]:
    """How long each thread has been ready to run and without a core, where Linux counts that."""
    found = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            for file in Path(f"/proc/{pid}/task").glob("*/schedstat"):
                found[file] = int(file.read_text().split()[1]) / 1e9
    return found


def _throttled_s() -> dict[Path, float]:
    """For our control group and each above it, since any of them may hold the quota."""
    found, own = {}, Path("/proc/self/cgroup")
    for line in own.read_text().splitlines() if own.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            for group in (Path(path), *Path(path).parents):
                file = CGROUPS / controllers / group.relative_to("/") / "cpu.stat"
                with contextlib.suppress(OSError):
                    # Version 2 counts in microseconds, and version 1 in nanoseconds.
                    if total := re.search(r"throttled_(usec|time) (\d+)", file.read_text()):
                        found[file] = int(total[2]) / (1e6 if total[1] == "usec" else 1e9)
    return found


def listeners(endpoints: Sequence[Endpoint]) -> list[int] | None:
    """The processes behind those that are on this machine; None if they cannot be seen."""
    ports = {endpoint.port for endpoint in endpoints if _is_loopback(endpoint.host)}
    try:
        sockets = psutil.net_connections("tcp") if ports else []
    except psutil.AccessDenied:
        return None
    found = {
        it.pid
        for it in sockets
        if it.status == psutil.CONN_LISTEN and it.laddr and it.laddr.port in ports
    }
    if ports and (not found or None in found):
        return None
    # Workers share their parent's socket, and which of them is listed is chance.
    roots = set()
    for pid in found:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            sharing = (it for it in process.parents()[:1] if it.name() == process.name())
            roots.add(next(sharing, process).pid)
    return sorted(roots)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

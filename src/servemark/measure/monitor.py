"""Samples the CPU time and memory of a process tree."""

import contextlib
import time
from collections.abc import Callable, Sequence

import psutil

from servemark.records.measured import RELAYS, Usage

RESCAN_EVERY_S = 1.0
"""Finding children reads every process on the machine, so it is done less often than sampling."""


class TreeMonitor:
    """Follows the descendants of the given processes, and those too unless they are guardians."""

    def __init__(self, pids: Sequence[int], guardians: bool = True) -> None:
        self._roots = [psutil.Process(pid) for pid in pids]
        self._guardians = guardians
        self._members: list[psutil.Process] = []
        self._scanned_at = -RESCAN_EVERY_S

    def members(self) -> list[psutil.Process]:
        if time.monotonic() - self._scanned_at >= RESCAN_EVERY_S:
            self._scanned_at, self._members = time.monotonic(), []
            for root in self._roots:
                with contextlib.suppress(psutil.Error):
                    self._members += [root, *root.children(recursive=True)]
        return self._members

    def relays(self) -> bool:
        """Whether it holds a container's client or the like, and so not the server itself."""
        return self._any(lambda process: process.name() in RELAYS)

    def listens(self) -> bool:
        """As far as can be seen."""
        return self._any(
            lambda process: any(
                it.status == psutil.CONN_LISTEN for it in process.net_connections("tcp")
            )
        )

    def _any(self, holds: Callable[[psutil.Process], bool]) -> bool:
        for process in self.members():
            with contextlib.suppress(psutil.Error):
                if holds(process):
                    return True
        return False

    def sample(self, at_s: float) -> Usage:
        cpu_s, rss_bytes = 0.0, 0
        for process in self.members():
            with contextlib.suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                # A process that has ended lives on in its parent's account.
                cpu_s += times.children_user + times.children_system
                if not (self._guardians and process in self._roots):
                    cpu_s += times.user + times.system
                    rss_bytes += process.memory_info().rss
        return Usage(round(at_s, 4), round(cpu_s, 3), rss_bytes)

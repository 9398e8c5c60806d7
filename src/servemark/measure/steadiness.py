"""Loads a server that compiles itself as it runs, until it has done so.

Throughput cannot tell: it stays level for as long as the compiler takes its share of the core.
So the compiler's own threads are watched.
"""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.catalog.recipe import Compiler
from servemark.engine.run import Watcher
from servemark.measure.monitor import TreeMonitor
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measurement import merge

WINDOW_S, QUIET_WINDOWS = 4.0, 2
QUIET_SHARE = 0.03
"""Of the server's CPU time in a window."""
SLOTS_PER_WORKER = 8


@dataclass(frozen=True)
class WarmUp:
    seconds: float
    steady: bool

    def __str__(self) -> str:
        return f"{'steady' if self.steady else 'not known to be steady'} after {self.seconds:.0f} s"


def warm_up(
    server: Server, workload: Workload, compiler: Compiler, timeout_s: float, watch: Watcher | None
) -> WarmUp:
    """Where threads cannot be seen, as on macOS, it takes the whole limit. A failure ends it."""
    deployment, began, quiet = server.deployment, time.monotonic(), 0
    slots = max(SLOTS_PER_WORKER, deployment.max_batch) * deployment.workers * deployment.replicas
    load = Load(slots, duration_s=WINDOW_S, warmup_s=0.0, timeout_s=timeout_s)
    before = _threads(server.pids or ())
    while quiet < QUIET_WINDOWS and time.monotonic() - began < compiler.limit_s:
        seen = merge(server.send(workload, load, None, watch))
        if seen.failures:
            break
        now = _threads(server.pids or ())
        spent = {thread: ticks - before.get(thread, 0) for thread, ticks in now.items()}
        compiling = [it for (_, name), it in spent.items() if name.startswith(compiler.threads)]
        is_quiet = compiling and sum(compiling) < QUIET_SHARE * sum(spent.values())
        before, quiet = now, quiet + 1 if is_quiet else 0
    return WarmUp(time.monotonic() - began, quiet == QUIET_WINDOWS)


def _threads(roots: Sequence[int]) -> dict[tuple[Path, str], int]:
    """The clock ticks that each has used, by its file and name."""
    found = {}
    for process in TreeMonitor(roots).members():
        for file in Path(f"/proc/{process.pid}/task").glob("*/stat"):
            with contextlib.suppress(OSError):
                head, _, tail = file.read_text(errors="replace").rpartition(")")
                user, system = tail.split()[11:13]
                found[file, head.partition("(")[2]] = int(user) + int(system)
    return found

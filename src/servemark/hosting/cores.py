"""Keeps the server and the generator on separate cores."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from servemark.hosting.machine import cpu_allowance, usable_cpus


@dataclass(frozen=True)
class Placement:
    """Both are empty where pinning is impossible: one CPU, or a system without affinity. Where the
    server has every core, the generator has none of its own."""

    server: tuple[int, ...] = ()
    generator: tuple[int, ...] = ()
    apart: bool = False
    """Whether the two are on different physical cores, and a quota lets both be busy at once."""
    hyperthreads: bool = False
    """Whether two of the server's are threads of one physical core."""


def shortage(cores: int, shared: bool = False) -> str | None:
    """Why this machine cannot give a server so many cores, `shared` with the generator or not."""
    have = cpu_allowance()
    if cores == 1 or cores + (not shared) <= have:
        return None
    if shared:
        return f"needs {cores} cores, but this machine gives {have}"
    return f"needs {cores} cores and one more for the generator, but this machine gives {have}"


def place(cores: int) -> Placement:
    cpus = usable_cpus()
    if not hasattr(os, "sched_setaffinity") or len(cpus) < max(cores, 2):
        return Placement()
    placement = divide({cpu: _physical_core(cpu) for cpu in cpus}, cores)
    return placement if cpu_allowance() > cores else replace(placement, apart=False)


def divide(physical: dict[int, str], cores: int) -> Placement:
    """Two hardware threads of one core slow each other down. So the server gets whole cores while
    there are enough, and the generator stays off their siblings."""
    siblings: dict[str, list[int]] = {}
    for cpu, core in physical.items():
        siblings.setdefault(core, []).append(cpu)
    *offered, reserved = siblings.values()
    by_rank = sorted((rank, cpu) for group in offered for rank, cpu in enumerate(group))
    server = [*(cpu for _, cpu in by_rank), *reserved][:cores]
    rest = [cpu for cpu in physical if cpu not in server]
    apart = [cpu for cpu in rest if physical[cpu] not in {physical[used] for used in server}]
    doubled = len({physical[cpu] for cpu in server}) < len(server)
    return Placement(tuple(server), tuple(apart or rest), bool(apart), doubled)


def _physical_core(cpu: int) -> str:
    siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
    return siblings.read_text() if siblings.exists() else str(cpu)


@contextlib.contextmanager
def pinned(cpus: Sequence[int]) -> Iterator[None]:
    """Pins the calling thread, and so the threads that it starts meanwhile."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)

"""Describes the machine that a run is measured on."""

import os
import platform
import re
from importlib import metadata
from pathlib import Path

import psutil

from servemark import _native
from servemark.records.measured import Machine

_PACKAGES = ("servemark", "numpy", "numba", "scikit-learn", "grpcio", "protobuf")


def usable_cpus() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def cpu_allowance() -> int:
    """How many CPUs may be busy at once. In a container, a quota can make it fewer than it sees."""
    import joblib

    return int(joblib.cpu_count())


def describe() -> Machine:
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return Machine(
        cpu=named[1] if named else platform.machine(),
        cores=len(usable_cpus()),
        memory_bytes=psutil.virtual_memory().total,
        system=f"{platform.system()} {platform.release()} {platform.machine()}",
        versions={
            "python": platform.python_version(),
            **{package: metadata.version(package) for package in _PACKAGES},
            "linfa-clustering": _native.LINFA_VERSION,
        },
        cpu_quota=allowed if (allowed := cpu_allowance()) < len(usable_cpus()) else None,
    )

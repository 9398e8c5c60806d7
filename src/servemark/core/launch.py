"""What a stack asks the supervisor to start."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | bytes | Path] = field(default_factory=dict)
    """Written first, by path under the server's own folder. A Path becomes a link to it."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Every choice that could move a number, for the report."""
    cwd: Path | None = None
    """Where it runs, if not in its own folder."""


def thread_limits(threads: int) -> dict[str, str]:
    """Numerical libraries read these once, as they load."""
    pools = ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")
    return {f"{pool}_NUM_THREADS": str(threads) for pool in pools}

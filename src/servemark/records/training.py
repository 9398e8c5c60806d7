"""The stored records of the training benchmark. A new field needs a default."""

from dataclasses import dataclass
from pathlib import PurePath
from typing import Literal

from servemark.core.units import plural

AXES = ("samples", "features", "clusters", "threads")
"""The fields of a setup that a study of growth varies, one at a time."""


@dataclass(frozen=True)
class TrainingSetup:
    implementation: str
    samples: int
    features: int
    clusters: int
    dtype: str
    threads: int
    max_iterations: int
    tolerance: float
    """On the norm of the centroids' move, as linfa defines it. Zero asks for every iteration."""
    data: str = "blobs"
    """`blobs`, `uniform`, or the absolute path of a file."""
    columns: tuple[str, ...] = ()
    data_digest: str = ""
    growth: bool = False
    """Whether it belongs to the study of growth."""
    cold_cache: bool = False
    """Whether the run starts without compiled code, and so times the compilation."""

    @property
    def equal_iterations(self) -> bool:
        return self.tolerance == 0

    @property
    def shape(self) -> str:
        return f"{self.samples:,} x {self.features:,}, {plural(self.clusters, 'cluster')}"

    @property
    def source(self) -> str:
        return PurePath(self.data).name

    @property
    def stop(self) -> str:
        return plural(self.max_iterations, "iteration") if self.equal_iterations else "convergence"


@dataclass(frozen=True)
class Training:
    setup: TrainingSetup
    repetition: int
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    seconds: float | None = None
    iterations: int | None = None
    inertia: float | None = None
    empty_clusters: int = 0
    peak_bytes: int | None = None
    """The most resident memory that one fit added to the process, which already held the data."""
    read_s: float | None = None
    """One plain read of the data, on as many threads."""
    first_call_s: float | None = None
    """Importing the library and fitting a few rows, which `seconds` leaves out."""
    compiled: bool = False
    """Whether that first call began with an empty cache of compiled code."""
    version: str | None = None
    cpu_features: str | None = None

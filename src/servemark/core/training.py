"""The stored records of the training benchmark. A new field needs a default."""

from dataclasses import dataclass
from typing import Literal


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
    """On the norm of the centroids' move, as linfa defines it."""


@dataclass(frozen=True)
class Training:
    setup: TrainingSetup
    repetition: int
    status: Literal["ok", "failed", "skipped"]
    reason: str | None = None
    seconds: float | None = None
    iterations: int | None = None
    inertia: float | None = None

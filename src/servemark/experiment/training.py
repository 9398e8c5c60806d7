"""The `[training]` table of an experiment, and the setups that it expands into."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, model_validator

from servemark.core import limits
from servemark.core.machine import usable_cpus
from servemark.core.training import TrainingSetup
from servemark.experiment.fields import Many, Repeat, Table, Threads, one_of
from servemark.kmeans.contenders import CONTENDERS


class TrainingSpec(Table):
    implementation: Many[Annotated[str, one_of("implementation", CONTENDERS)]] = list(CONTENDERS)
    samples: Annotated[int, Field(ge=2)] = 1_000_000
    features: Annotated[int, Field(ge=1)] = 2
    clusters: Annotated[int, Field(ge=1)] = 3
    max_iterations: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    tolerance: Annotated[float, Field(gt=0)] = 1e-4
    threads: Threads | None = None
    repeat: Repeat = 5

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.clusters > self.samples:
            raise ValueError("there cannot be more clusters than samples.")
        if self.samples * self.features * 8 > limits.DATA_BYTES:
            raise ValueError("the points are over the limit of 4 GiB.")
        return self


def training_setups(table: TrainingSpec, folder: Path) -> tuple[TrainingSetup, ...]:
    """`folder` is the experiment file's, which its paths are relative to."""
    shape = (table.samples, table.features, table.clusters, "float64")
    stop_rule = (table.max_iterations, float(table.tolerance))
    threads = table.threads or len(usable_cpus())
    return tuple(TrainingSetup(name, *shape, threads, *stop_rule) for name in table.implementation)


def training_s(setup: TrainingSetup) -> float:
    """A rough cost, for the estimate of a run's duration only."""
    return 1 + 1e-7 * setup.samples * setup.features * setup.clusters

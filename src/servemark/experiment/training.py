"""The `[training]` table of an experiment, and the setups that it expands into."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import AfterValidator, Field, PlainValidator, ValidationInfo, field_validator

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.core.machine import usable_cpus
from servemark.core.training import AXES, TrainingSetup
from servemark.data import read_matrix
from servemark.experiment.fields import Many, Repeat, Table, Threads, one_of
from servemark.kmeans import tasks
from servemark.kmeans.contenders import CONTENDERS

Count = Annotated[int, Field(ge=1)]
Iterations = Annotated[int, Field(ge=1, le=1_000_000)]

_STEPS = {"samples": (0.1, 1, 10), "features": (1 / 8, 1, 8), "clusters": (1 / 8, 1, 8)}
_STEPS_IN_A_FILE = _STEPS | {"samples": (0.01, 0.1, 1), "features": (1 / 4, 1 / 2, 1)}


def _tolerance(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 < value < 1e150):
        raise ValueError(f'should be a number above 0, or "auto", not {value!r:.60}.')
    return value


def _impossible(samples: int, features: int, clusters: int) -> str | None:
    if clusters > samples:
        return f"there cannot be more clusters than samples, of which there are {samples:,}."
    if samples * features * 8 > limits.DATA_BYTES:
        return "the points are over the limit of 4 GiB."
    return None


def _possible(shape: list[int]) -> list[int]:
    if reason := _impossible(*shape):
        raise ValueError(reason)
    return shape


Shape = Annotated[list[Count], Field(min_length=3, max_length=3), AfterValidator(_possible)]


class TrainingSpec(Table):
    implementation: Many[Annotated[str, one_of("implementation", CONTENDERS)]] | None = None
    data: Many[str] | None = None
    columns: list[str] = []
    samples: Annotated[int, Field(ge=2)] = 1_000_000
    features: Count = Field(2, validate_default=True)
    clusters: Count = Field(3, validate_default=True)
    shapes: Annotated[list[Shape], Field(max_length=limits.TRIALS)] = []
    dtype: Many[Literal["float32", "float64"]] = ["float64"]
    stop: Many[Literal["iterations", "convergence"]] = ["convergence"]
    iterations: Iterations = 10
    max_iterations: Iterations = 100
    tolerance: Annotated[float | Literal["auto"], PlainValidator(_tolerance)] = 1e-4
    threads: Threads | None = None
    growth: list[Annotated[str, one_of("axis", AXES)]] = []
    cold_cache: bool = False
    repeat: Repeat = 5

    @field_validator("columns")
    @classmethod
    def _of_a_file(cls, columns: list[str], info: ValidationInfo) -> list[str]:
        if columns and all(_synthetic(info)):
            raise ValueError("columns are picked from a file, so give one as the data.")
        return columns

    @field_validator("features", "clusters")
    @classmethod
    def _with_the_samples(cls, count: int, info: ValidationInfo) -> int:
        if "samples" in info.data and any(_synthetic(info)):
            others = [count, 1] if info.field_name == "features" else [1, count]
            _possible([info.data["samples"], *others])
        return count


def _synthetic(info: ValidationInfo) -> list[bool]:
    return [name in tasks.SYNTHETIC for name in info.data.get("data") or tasks.SYNTHETIC]


class _Source(NamedTuple):
    data: str
    shapes: list[list[int]]
    base: list[int]
    """The shape around which growth is studied."""
    variance: float = tasks.SYNTHETIC_VARIANCE
    columns: tuple[str, ...] = ()
    digest: str = ""


def _source(table: TrainingSpec, folder: Path, name: str) -> _Source:
    if name in tasks.SYNTHETIC:
        base = [table.samples, table.features, table.clusters]
        return _Source(name, table.shapes or [base], base)
    path = (folder / name).resolve()
    matrix, _ = read_matrix(path, table.columns)
    base = [*matrix.shape, table.clusters]
    if reason := _impossible(*base):
        raise InputError(f"{path}: {reason}")
    variance = float(matrix.var(axis=0, dtype=np.float64).mean())
    return _Source(str(path), [base], base, variance, tuple(table.columns), tasks.digest(matrix))


def _tasks(table: TrainingSpec, folder: Path) -> Iterator[TrainingSetup]:
    """Setups that name no implementation yet."""
    source_of = cache(lambda name: _source(table, folder, name))

    def task(source: _Source, shape: list[int], dtype: str, stop: str) -> TrainingSetup:
        rule = (table.iterations, 0.0)
        if stop == "convergence":
            usual = tasks.usual_tolerance(source.variance)
            tolerance = usual if table.tolerance == "auto" else float(table.tolerance)
            rule = (table.max_iterations, tolerance)
        samples, features, clusters = shape
        threads = table.threads or len(usable_cpus())
        return TrainingSetup(
            *("", samples, features, clusters, dtype, threads, *rule),
            data=source.data,
            columns=source.columns,
            data_digest=source.digest,
            cold_cache=table.cold_cache,
        )

    # Blobs converge in a few iterations, and unclustered points hardly ever.
    usual_data = {"iterations": ["uniform"], "convergence": ["blobs"]}
    for stop in table.stop:
        for source in map(source_of, table.data or usual_data[stop]):
            for shape, dtype in product(source.shapes, table.dtype):
                yield task(source, shape, dtype, stop)
    for axis in table.growth:
        source = source_of((table.data or usual_data["iterations"])[0])
        yield from _grown(task(source, source.base, table.dtype[0], "iterations"), axis)


def _grown(base: TrainingSetup, axis: str) -> list[TrainingSetup]:
    middle: int = getattr(base, axis)
    if axis == "threads":
        values = {middle, *(1 << power for power in range(middle.bit_length()))}
    else:
        steps = _STEPS if base.data in tasks.SYNTHETIC else _STEPS_IN_A_FILE
        least = min(middle, 2 if axis == "clusters" else 1)
        values = {max(least, round(middle * step)) for step in steps[axis]}
    changes: list[dict[str, Any]] = [{axis: value} for value in sorted(values)]
    grown = [replace(base, growth=True, **change) for change in changes]
    possible = [s for s in grown if not _impossible(s.samples, s.features, s.clusters)]
    return possible if len(possible) > 1 else []


def training_setups(table: TrainingSpec, folder: Path) -> tuple[TrainingSetup, ...]:
    """`folder` is the experiment file's, which its paths are relative to."""
    names = table.implementation or [name for name, c in CONTENDERS.items() if c.installed]
    setups = dict.fromkeys(
        replace(task, implementation=name)
        for task in islice(_tasks(table, folder), limits.TRIALS + 1)
        for name in names
        if CONTENDERS[name].can_do(task)
    )
    for name in table.implementation or ():
        if all(setup.implementation != name for setup in setups):
            raise InputError(
                f"{name} can do none of these tasks: it needs {CONTENDERS[name].needs}."
            )
    return tuple(setups)


def training_s(setup: TrainingSetup) -> float:
    """A rough cost, for the estimate of a run's duration only."""
    iterations = min(setup.max_iterations, 20)
    terms = setup.samples * (setup.clusters + 8) * (setup.features + 8)
    per_term_s = 6e-10 if setup.implementation == "linfa" else 1e-10
    return 2.2 + terms * (5e-10 + per_term_s * iterations / setup.threads)

"""Expands the `[training]` table of an experiment into setups."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from servemark.core import limits
from servemark.core.errors import InputError
from servemark.data import read_matrix
from servemark.hosting.machine import cpu_allowance
from servemark.kmeans.bench import tasks
from servemark.kmeans.bench.contenders import CONTENDERS
from servemark.kmeans.bench.spec import TrainingSpec, impossible
from servemark.records.training import TrainingSetup

_STEPS = {"samples": (0.1, 1, 10), "features": (1 / 8, 1, 8), "clusters": (1 / 8, 1, 8)}
_STEPS_IN_A_FILE = _STEPS | {"samples": (0.01, 0.1, 1), "features": (1 / 4, 1 / 2, 1)}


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
    if reason := impossible(*base):
        raise InputError(f"{path}: {reason}")
    variance = float(matrix.var(axis=0, dtype=np.float64).mean())
    return _Source(str(path), [base], base, variance, tuple(table.columns), tasks.digest(matrix))


def _tasks(table: TrainingSpec, folder: Path) -> Iterator[TrainingSetup]:
    """Setups that name no implementation yet."""
    threads = table.threads or cpu_allowance()
    source_of = cache(lambda name: _source(table, folder, name))

    def task(source: _Source, shape: list[int], dtype: str, stop: str) -> TrainingSetup:
        rule = (table.iterations, 0.0)
        if stop == "convergence":
            usual = tasks.usual_tolerance(source.variance)
            tolerance = usual if table.tolerance == "auto" else float(table.tolerance)
            rule = (table.max_iterations, tolerance)
        samples, features, clusters = shape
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
    possible = [s for s in grown if not impossible(s.samples, s.features, s.clusters)]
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

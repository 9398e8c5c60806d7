"""Runs the training benchmark: each repetition of each implementation in a fresh process."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.data import read_matrix
from servemark.hosting import supervisor
from servemark.hosting.bundle import thread_limits
from servemark.kmeans.bench import contenders, tasks
from servemark.records.planned import Experiment
from servemark.records.training import Training, TrainingSetup

TIME_LIMIT_S = 3600


def schedule(experiment: Experiment) -> Iterator[tuple[int, TrainingSetup]]:
    rng = random.Random(experiment.seed)
    for repetition in range(experiment.training_repeat):
        for setup in rng.sample(experiment.training, len(experiment.training)):
            yield repetition, setup


def _matrix(setup: TrainingSetup, work: Path) -> Array:
    """The user's file, parsed once in a run."""
    parsed = work / f"{setup.data_digest}.npy"
    if not parsed.exists():
        matrix, _ = read_matrix(Path(setup.data), setup.columns)
        if tasks.digest(matrix) != setup.data_digest:
            raise InputError(f"{setup.data} changed during the run. Start again with a new --out.")
        np.save(parsed, matrix)
    return np.asarray(np.load(parsed, mmap_mode="r"))


def _task(setup: TrainingSetup, seed: int, work: Path) -> tuple[Path, Path]:
    """The points and the starting centroids: the same files for every contender."""
    stem = f"{setup.samples}x{setup.features}-{setup.clusters}-{setup.dtype}"
    stem += f"-{setup.data_digest or setup.data}"
    points_file, start_file = work / f"{stem}.npy", work / f"{stem}-start.npy"
    if not start_file.exists():
        if setup.data in tasks.SYNTHETIC:
            points, start = tasks.synthetic(setup, seed)
        else:
            points, start = tasks.of_matrix(setup, seed, _matrix(setup, work))
        np.save(points_file, points)
        np.save(start_file, start)
    return points_file, start_file


def train(setup: TrainingSetup, repetition: int, seed: int, work: Path, logs: Path) -> Training:
    if reason := contenders.obstacle(setup):
        return Training(setup, repetition, "skipped", reason)
    task, env, compiled = _task(setup, seed, work), thread_limits(setup.threads), False
    if setup.cold_cache and setup.implementation == "numba":
        cache = work / f"numba-{setup.dtype}"
        env["NUMBA_CACHE_DIR"], compiled = str(cache), not cache.exists()
    with tempfile.TemporaryDirectory(dir=work) as folder:
        result = Path(folder, "result.json")
        program = (sys.executable, "-m", "servemark.kmeans.bench.stopwatch")
        command = (*program, json.dumps(asdict(setup)), *map(str, (*task, result)))
        log = logs / f"training-{setup.implementation}.log"
        with supervisor.supervise(command, Path(folder), log, env=env) as process:
            try:
                process.guardian.wait(TIME_LIMIT_S)
            except subprocess.TimeoutExpired:
                return Training(setup, repetition, "failed", "it did not finish within an hour")
        if result.exists():
            measured = json.loads(result.read_text())
            return Training(setup, repetition, "ok", compiled=compiled, **measured)
        last_words = process.log_tail().rpartition("\n")[2]
        return Training(setup, repetition, "failed", f"it {process.ended()}: {last_words}")

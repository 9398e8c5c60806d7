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

from servemark.core.launch import Launch, thread_limits
from servemark.core.records import Experiment
from servemark.core.training import Training, TrainingSetup
from servemark.deploy import supervisor
from servemark.kmeans import blobs

TIME_LIMIT_S = 3600
BLOB_SPREAD = 10.0


def schedule(experiment: Experiment) -> Iterator[tuple[int, TrainingSetup]]:
    rng = random.Random(experiment.seed)
    for repetition in range(experiment.training_repeat):
        for setup in rng.sample(experiment.training, len(experiment.training)):
            yield repetition, setup


def _task(setup: TrainingSetup, seed: int, work: Path) -> tuple[Path, Path]:
    """The points and the starting centroids: the same files for every contender."""
    stem = f"{setup.samples}x{setup.features}-{setup.clusters}-{setup.dtype}"
    points_file, start_file = work / f"{stem}.npy", work / f"{stem}-start.npy"
    if not start_file.exists():
        rng = np.random.default_rng(seed)
        centres = blobs.centres(setup.clusters, setup.features, seed)
        points = blobs.around(centres, setup.samples, seed, BLOB_SPREAD).astype(setup.dtype)
        # In dealing order the next label is always predictable, which real data never is.
        points = points[rng.permutation(setup.samples)]
        np.save(points_file, points)
        np.save(start_file, points[rng.choice(setup.samples, setup.clusters, replace=False)])
    return points_file, start_file


def train(setup: TrainingSetup, repetition: int, seed: int, work: Path, logs: Path) -> Training:
    task = _task(setup, seed, work)
    with tempfile.TemporaryDirectory(dir=work) as folder:
        result = Path(folder, "result.json")
        program = (sys.executable, "-m", "servemark.kmeans.contenders", json.dumps(asdict(setup)))
        launch = Launch((*program, *map(str, (*task, result))), thread_limits(setup.threads))
        log = logs / f"training-{setup.implementation}.log"
        with supervisor.supervise(launch, Path(folder), log) as process:
            try:
                process.guardian.wait(TIME_LIMIT_S)
            except subprocess.TimeoutExpired:
                return Training(setup, repetition, "failed", "it did not finish within an hour")
        if result.exists():
            return Training(setup, repetition, "ok", **json.loads(result.read_text()))
        last_words = process.log_tail().rpartition("\n")[2]
        return Training(setup, repetition, "failed", f"it {process.ended()}: {last_words}")

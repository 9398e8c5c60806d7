"""What the trials of a run share: exported artifacts, inputs, answers and encoded requests."""

import contextlib
import functools
import itertools
import random
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from servemark.core.records import Setup
from servemark.core.tensors import Tensors
from servemark.deploy import supervisor
from servemark.experiment.plan import Plan
from servemark.models import timing
from servemark.protocols import PROTOCOLS
from servemark.runner import caching, hosting, provisioning, workload
from servemark.runner.workload import Workload
from servemark.stacks import STACKS

TIMING_LIMIT_S = 300


class Supplies:
    def __init__(self, plan: Plan, work: Path) -> None:
        self._plan, self._work = plan, work
        self.artifacts = {
            name: provisioning.Artifacts(payload.model, work / name)
            for name, payload in plan.payloads.items()
        }
        self._pool = functools.cache(self._draw)
        # Encoded requests can be large, so only the most recent are kept.
        self._encoded = functools.lru_cache(16)(self._encode)
        self._model_ms: dict[tuple[object, ...], float | None] = {}
        self._seen: set[bytes] = set()
        # Not the experiment's seed: a running endpoint may remember an earlier run's inputs.
        self._seeds = itertools.count(random.SystemRandom().randrange(2**31, 2**32 - 10**7))

    def _draw(self, form: str, batch: int) -> tuple[list[Tensors], list[Tensors]]:
        payload, experiment = self._plan.payloads[form], self._plan.experiment
        inputs = workload.draw(
            payload.model, payload.data, batch, experiment.inputs, experiment.seed
        )
        self._seen.update(map(caching.fingerprint, inputs))
        return inputs, payload.model.reference(inputs)

    def _encode(self, form: str, batch: int, protocol: str, name: str) -> Workload:
        model = self._plan.payloads[form].model
        return workload.encode(model, PROTOCOLS[protocol], name, *self._pool(form, batch))

    def pooled(self, setup: Setup) -> Workload:
        """The inputs that ordinary trials cycle through."""
        return self._encoded(
            setup.payload, setup.batch, setup.protocol, setup.deployment.model_name
        )

    def never_seen(self, setup: Setup, repetition: int) -> tuple[Workload, Workload | None] | None:
        """A caching trial's requests, and those to send before it; None if the model's inputs
        have too few distinct values."""
        model = self._plan.payloads[setup.payload].model
        count = caching.request_count(setup, model)
        known, sends = caching.sends(setup.repeats or "0%", count, setup.load.seed + repetition)
        needed = max(known, 1 + max(index for index, _ in sends))
        inputs = caching.unseen(model, setup.batch, needed, self._seen, self._seeds)
        if len(inputs) < needed:
            return None
        protocol, name = PROTOCOLS[setup.protocol], setup.deployment.model_name
        encoded = workload.encode(model, protocol, name, inputs, model.reference(inputs))
        hot = sorted({index for index, _ in sends if index < known})
        return encoded.arranged(sends), encoded.arranged([(i, 0) for i in hot]) if hot else None

    def time_model(self, setup: Setup, cpus: Sequence[int], log: Path) -> float | None:
        """The model alone, on the server's cores. Measured once for each runtime and input."""
        deployment = setup.deployment
        key = (
            deployment.runtime,
            deployment.threads,
            deployment.device,
            setup.payload,
            setup.batch,
        )
        stack = STACKS[deployment.stack]
        if stack.native or not stack.runtimes:
            return None
        if key not in self._model_ms:
            self._model_ms[key] = None
            folder = Path(tempfile.mkdtemp(dir=self._work))
            timing.write_inputs(folder, self._pool(setup.payload, setup.batch)[0][:100])
            launch = hosting.runtime_launch(
                deployment, self.artifacts[setup.payload], folder, "inprocess"
            )
            # If the model cannot run, its server will say so, with the log.
            with (
                contextlib.suppress(subprocess.TimeoutExpired),
                supervisor.supervise(launch, folder, log, cpus) as process,
            ):
                if process.guardian.wait(TIMING_LIMIT_S) == 0:
                    self._model_ms[key] = timing.read_median_ms(folder)
        return self._model_ms[key]

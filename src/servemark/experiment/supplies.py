"""What the trials of a run share: exported artifacts, inputs, answers and encoded requests."""

import functools
import itertools
import random
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from servemark.catalog.models.batch_effect import BatchEffect
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.stacks import STACKS
from servemark.core.tensors import Accent
from servemark.experiment import caching, deploying, keeping
from servemark.experiment.plan import Plan
from servemark.experiment.provisioning import Artifacts
from servemark.experiment.setups import Variant
from servemark.measure import asking, pool
from servemark.measure.encoding import encode
from servemark.measure.pool import Pool
from servemark.measure.workload import Workload
from servemark.records.planned import Deployment, Setup


class _Wording(NamedTuple):
    """All that decides a workload. Deployments that agree on it share one."""

    variant: Variant
    batch: int
    protocol: str
    model_name: str
    accent: Accent
    joined: int
    """How many requests the server may join in a batch."""


class Supplies:
    def __init__(self, plan: Plan, work: Path) -> None:
        self._plan, self.work = plan, work
        self._artifacts = functools.cache(self._export)
        self._pool = functools.cache(self._draw)
        self._kept = functools.cache(self._keep)
        self._effect = functools.cache(self._measure_effect)
        self._accent = functools.cache(self._ask_accent)
        # Encoded requests can be large, so only the most recent are kept.
        self._encoded = functools.lru_cache(16)(self._encode_pool)
        self._model_ms: dict[tuple[object, ...], float | None] = {}
        self._seen: set[bytes] = set()
        # Not the experiment's seed: a running endpoint may remember an earlier run's inputs.
        self._seeds = itertools.count(random.SystemRandom().randrange(2**31, 2**32 - 10**7))

    def _export(self, variant: Variant) -> Artifacts:
        return Artifacts(variant.model, Path(tempfile.mkdtemp(dir=self.work)))

    def artifacts(self, setup: Setup) -> Artifacts:
        return self._artifacts(self._plan.variant(setup))

    def _draw(self, variant: Variant, batch: int) -> Pool:
        planned = self._plan.experiment
        drawn = pool.answered(variant.model, variant.data, batch, planned.inputs, planned.seed)
        self._seen.update(map(caching.fingerprint, drawn.inputs))
        return drawn

    def _keep(self, variant: Variant, batch: int, results: Path) -> str | None:
        try:
            return keeping.sample(results, variant.model, self._pool(variant, batch))
        except OSError:  # Only `export` needs it, and says so.
            return None

    def keep_sample(self, setup: Setup, results: Path) -> str | None:
        """The digest of the inputs and answers by which an export of this server is checked."""
        ours = STACKS[setup.deployment.stack].runtimes and not self._plan.asking(setup)
        return self._kept(self._plan.variant(setup), setup.batch, results) if ours else None

    def _measure_effect(self, variant: Variant, batch: int, max_batch: int) -> BatchEffect | None:
        return pool.effect_of_batching(variant.model, self._pool(variant, batch), max_batch)

    def _ask_accent(self, variant: Variant, deployment: Deployment, protocol: str) -> Accent:
        if running := self._plan.endpoints.get(deployment.name):
            return asking.accent(running, PROTOCOLS[protocol], deployment.model_name)
        return STACKS[deployment.stack].accent(variant.model.signature)

    def _wording(self, setup: Setup) -> _Wording:
        deployment, variant = setup.deployment, self._plan.variant(setup)
        may_batch = variant.model.batch_effect and not STACKS[deployment.stack].runtimes
        joined = deployment.max_batch or (pool.USUAL_BATCH if may_batch else 0)
        accent = self._accent(variant, deployment, setup.protocol)
        return _Wording(variant, setup.batch, setup.protocol, deployment.model_name, accent, joined)

    def _encode(self, wording: _Wording, drawn: Pool) -> Workload:
        variant, batch, protocol, name, accent, joined = wording
        effect = self._effect(variant, batch, joined) if joined > 1 else None
        encoded = encode(variant.model, PROTOCOLS[protocol], name, drawn, accent, effect)
        return replace(encoded, payload=variant.payload, batch=batch, exhaustive=True)

    def _encode_pool(self, wording: _Wording) -> Workload:
        return self._encode(wording, self._pool(wording.variant, wording.batch))

    def obstacle(self, setup: Setup) -> str | None:
        """Why these inputs or their answers cannot travel over this protocol to this stack.

        It asks the model all that the trial will need of it, so call it while no server runs.
        """
        if self._plan.asking(setup):
            return None
        variant, batch, protocol, _, accent, joined = self._wording(setup)
        drawn, stack = self._pool(variant, batch), STACKS[setup.deployment.stack]
        if joined > 1:
            self._effect(variant, batch, joined)
        reasons = (stack.cannot_answer(protocol, answer) for answer in drawn.answers)
        no_null = pool.lacks_null(variant.model, drawn, PROTOCOLS[protocol], accent)
        return no_null or next(filter(None, reasons), None)

    def pooled(self, setup: Setup) -> Workload:
        """The inputs that ordinary trials cycle through."""
        if own := self._plan.asking(setup):
            return own.of(setup).workload
        workload = self._encoded(self._wording(setup))
        if setup.load.replay and (trace := self._plan.askings[setup.deployment.name].trace):
            return replace(workload, delivery=replace(workload.delivery, times=trace.times))
        return workload

    def never_seen(self, setup: Setup, repetition: int) -> tuple[Workload, Workload | None] | None:
        """A caching trial's requests, and those to send before it; None if the model's inputs
        have too few distinct values."""
        model = self._plan.variant(setup).model
        count = caching.request_count(setup, model)
        known, sends = caching.sends(setup.repeats or "0%", count, setup.load.seed + repetition)
        needed = max(known, 1 + max(index for index, _ in sends))
        inputs = caching.unseen(model, setup.batch, needed, self._seen, self._seeds)
        if len(inputs) < needed:
            return None
        encoded = self._encode(self._wording(setup), Pool(inputs, model.reference(inputs)))
        hot = sorted({index for index, _ in sends if index < known})
        return encoded.arranged(sends), encoded.arranged([(i, 0) for i in hot]) if hot else None

    def time_model(self, setup: Setup, cpus: Sequence[int], log: Path) -> float | None:
        """The model alone, on the server's cores. Measured once for each runtime and input."""
        deployment, variant = setup.deployment, self._plan.variant(setup)
        stack = STACKS[deployment.stack]
        if stack.native or not stack.runtimes:
            return None
        how = deployment.runtime, deployment.threads, deployment.device, deployment.python
        if (key := (variant, setup.batch, *how)) not in self._model_ms:
            inputs = self._pool(variant, setup.batch).inputs[:100]
            artifacts = self.artifacts(setup)
            self._model_ms[key] = deploying.time_alone(deployment, artifacts, inputs, cpus, log)
        return self._model_ms[key]

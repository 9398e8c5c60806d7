"""Expands an experiment into its trials, with a reason for each that is skipped."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError, choose
from servemark.core.records import Deployment, Experiment, Load, Setup
from servemark.data import Dataset, read_dataset
from servemark.deploy import cores
from servemark.experiment import deployments
from servemark.experiment.reader import read_spec
from servemark.experiment.spec import DeploymentSpec, Spec
from servemark.experiment.training import training_s, training_setups
from servemark.models import BUILT_IN, open_model
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS

DEFAULT_CONCURRENCY = 64
MAX_GENERATOR_THREADS = 4

# Rough costs, for the estimate of a run's duration only.
_START_S, _AROUND_TRIAL_S = 2.5, 0.4


@dataclass(frozen=True)
class Options:
    """What the command line may change in an experiment."""

    quick: bool = False
    model: str | None = None
    data: Path | None = None
    stacks: Sequence[str] = ()
    protocols: Sequence[str] = ()
    concurrency: Sequence[int] = ()
    duration: str | float | None = None
    repeat: int | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Further keys, in the experiment file's own shape."""


@dataclass(frozen=True)
class Plan:
    experiment: Experiment
    model: Model
    data: Dataset | None
    skipped: Mapping[Setup, str]

    @cached_property
    def _trials_per_server(self) -> Counter[Deployment]:
        return Counter(s.deployment for s in self.experiment.setups if s not in self.skipped)

    def trial_s(self, setup: Setup) -> float:
        start_s = _START_S / self._trials_per_server[setup.deployment]
        return setup.load.warmup_s + (setup.load.duration_s or 0) + _AROUND_TRIAL_S + start_s

    @property
    def expected_s(self) -> float:
        experiment = self.experiment
        serving = sum(self.trial_s(s) for s in experiment.setups if s not in self.skipped)
        training = sum(map(training_s, experiment.training))
        return experiment.repeat * serving + experiment.training_repeat * training


def make_plan(name: str | None, options: Options) -> Plan:
    name = name or "kmeans"
    spec, source = read_spec(name, options.quick, _overrides(options))
    for index, table in enumerate(spec.deployment):
        if mistake := deployments.mistake(table):
            raise source.error(["deployment", index, mistake[0]], mistake[1])
    folder = source.path.parent
    in_file = spec.model if spec.model in BUILT_IN else str(folder / spec.model)
    model = open_model(options.model or in_file)
    data_file = options.data or (folder / spec.data if spec.data else None)
    data = read_dataset(data_file, model.signature) if data_file else None

    setups = tuple(islice(_setups(spec, options, model, data), limits.TRIALS + 1))
    training = training_setups(spec.training, source.path.parent) if spec.training else ()
    training_repeat = spec.training.repeat if spec.training else 0
    if len(setups) * spec.repeat + len(training) * training_repeat > limits.TRIALS:
        raise InputError(f"{name} has more than the limit of {limits.TRIALS:,} trials. Split it.")
    if not setups and not training:
        raise InputError(f"{name} has nothing to measure. Add a [[deployment]] or [training].")
    _require_distinct_names(setups)
    experiment = Experiment(
        spec.name or source.path.stem,
        model.name,
        model.digest,
        data.digest if data else "",
        spec.inputs,
        spec.seed,
        spec.repeat,
        tuple(dict.fromkeys(setups)),
        training_repeat,
        training,
    )
    reasons = {setup: _skip_reason(setup, model) for setup in setups}
    return Plan(experiment, model, data, {setup: why for setup, why in reasons.items() if why})


def _overrides(options: Options) -> dict[str, Any]:
    load: dict[str, Any] = {} if options.duration is None else {"duration": options.duration}
    if options.concurrency:
        load |= {"concurrency": list(options.concurrency), "rate": None}
    repeat = {} if options.repeat is None else {"repeat": options.repeat}
    return {"load": load, **repeat, **options.overrides}


def _tables(spec: Spec, stacks: Sequence[str]) -> list[DeploymentSpec]:
    """`--stack` narrows the experiment, and may add a stack that it does not name."""
    tables = [table for table in spec.deployment if not stacks or table.stack in stacks]
    for stack in stacks:
        if all(table.stack != stack for table in tables):
            if not choose("stack", stack, STACKS).runtimes:
                raise InputError(f"--stack {stack} needs a [[deployment]] in an experiment file.")
            tables.append(DeploymentSpec(stack=stack))
    return tables


def _setups(spec: Spec, options: Options, model: Model, data: Dataset | None) -> Iterator[Setup]:
    for protocol in options.protocols:
        choose("protocol", protocol, PROTOCOLS)
    batches = spec.load.batch
    if data and data.batches:
        batches = [math.ceil(statistics.fmean(data.batches[: spec.inputs]))]
    for table in _tables(spec, options.stacks):
        for deployment in deployments.expand(table, model):
            protocols = table.protocol or deployments.protocols_of(deployment, model)
            if options.protocols:
                spoken = STACKS[table.stack].protocols or protocols
                protocols = [name for name in options.protocols if name in spoken]
                protocols = protocols or list(options.protocols[:1] if spoken else ())
            for protocol, batch, load in product(protocols, batches, _loads(spec, deployment)):
                yield Setup(deployment, protocol, "tensor", batch, load)


def _loads(spec: Spec, deployment: Deployment) -> list[Load]:
    load = spec.load
    spare_cores = len(cores.place(deployment.cores).generator)
    levels: list[dict[str, Any]] = [{"concurrency": level} for level in load.concurrency or ()]
    levels += [{"rate": float(rate), "arrivals": load.arrivals} for rate in load.rate or ()]
    return [
        Load(
            **level,
            duration_s=float(load.duration),
            warmup_s=float(load.warmup),
            timeout_s=float(load.timeout),
            connections=load.connections,
            threads=load.threads
            or max(1, min(spare_cores, deployment.cores, MAX_GENERATOR_THREADS)),
            seed=spec.seed,
        )
        for level in levels or [{"concurrency": DEFAULT_CONCURRENCY}]
    ]


def _require_distinct_names(setups: Sequence[Setup]) -> None:
    names = Counter(deployment.name for deployment in {setup.deployment for setup in setups})
    for name, count in names.items():
        if count > 1:
            raise InputError(f"{count} deployments are called {name!r}. Give each its own `name`.")


def _skip_reason(setup: Setup, model: Model) -> str | None:
    deployment = setup.deployment
    reason = deployments.obstacle(deployment, setup.protocol, model)
    return reason or (None if deployment.url else cores.shortage(deployment.cores))

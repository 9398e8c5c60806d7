"""Expands a specification's axes into setups."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from servemark.core import limits
from servemark.core.errors import InputError, choose
from servemark.core.records import DEFAULT_CONCURRENCY, Deployment, Load, Setup
from servemark.core.tensors import row_bytes
from servemark.data import Dataset
from servemark.deploy import cores
from servemark.experiment import deployments
from servemark.experiment.spec import DeploymentSpec, Spec
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS

MAX_GENERATOR_THREADS = 4
CONNECTIONS_PER_WORKER = 16
COLD_START_REQUESTS = 300


@dataclass(frozen=True)
class Payload:
    """The form of the model that takes one kind of input, and the user's data in that form."""

    model: Model
    data: Dataset | None


def _tables(spec: Spec, stacks: Sequence[str]) -> list[DeploymentSpec]:
    """`--stack` narrows the experiment, and may add a stack that it does not name."""
    tables = [table for table in spec.deployment if not stacks or table.stack in stacks]
    for stack in stacks:
        if all(table.stack != stack for table in tables):
            if not choose("stack", stack, STACKS).runtimes:
                raise InputError(f"--stack {stack} needs a [[deployment]] in an experiment file.")
            tables.append(DeploymentSpec(stack=stack))
    return tables


def _batches(spec: Spec, payload: Payload) -> list[int]:
    if payload.model.fixed_batch:
        return [payload.model.fixed_batch]
    if payload.data and payload.data.batches:
        return [math.ceil(statistics.fmean(payload.data.batches[: spec.inputs]))]
    largest = max(spec.load.batch)
    limits.check_batch(
        largest,
        largest * row_bytes(payload.data.tensors if payload.data else payload.model.sample(1, 0)),
    )
    return spec.load.batch


def expand(
    spec: Spec, payloads: Mapping[str, Payload], stacks: Sequence[str], only: Sequence[str]
) -> Iterator[Setup]:
    """`stacks` and `only` are the command line's choice of stacks and protocols."""
    for protocol in only:
        choose("protocol", protocol, PROTOCOLS)
    for (form, payload), table in product(payloads.items(), _tables(spec, stacks)):
        for position, deployment in enumerate(deployments.expand(table, payload.model)):
            protocols = table.protocol or deployments.protocols_of(deployment, payload.model)
            if only:
                spoken = STACKS[table.stack].protocols or protocols
                # With none in common, one is kept so that the skip is shown with its reason.
                protocols = [name for name in only if name in spoken] or list(only[:1])
            for protocol, batch in product(protocols, _batches(spec, payload)):
                base = Setup(deployment, protocol, form, batch, _base_load(spec, deployment))
                yield from _studies(spec, base, is_first=position == 0)


def _base_load(spec: Spec, deployment: Deployment) -> Load:
    load, used = spec.load, deployment.cores * deployment.replicas
    spare = len(cores.place(used).generator)
    return Load(
        duration_s=float(load.duration),
        warmup_s=float(load.warmup),
        timeout_s=float(load.timeout),
        connections=load.connections,
        threads=load.threads or max(1, min(spare, used, MAX_GENERATOR_THREADS)),
        seed=spec.seed,
    )


def _studies(spec: Spec, base: Setup, is_first: bool) -> Iterator[Setup]:
    def loaded(**changes: Any) -> Setup:
        load, deployment = replace(base.load, **changes), base.deployment
        grpc = PROTOCOLS[base.protocol].transport == "grpc"
        if grpc and deployment.workers > 1 and not load.connections:
            # A connection stays with one worker, so it takes many to keep them evenly busy.
            spread = CONNECTIONS_PER_WORKER * deployment.workers * deployment.replicas
            load = replace(load, connections=min(spread, load.concurrency or spread))
        return replace(base, load=load)

    levels = spec.load.concurrency or []
    if not (levels or spec.load.rate or spec.caching or spec.clients or spec.objective):
        levels = [DEFAULT_CONCURRENCY]
    yield from (loaded(concurrency=level) for level in levels)
    yield from (loaded(rate=float(r), arrivals=spec.load.arrivals) for r in spec.load.rate or ())
    if (clients := spec.clients) and is_first:
        for connections, calls in product(clients.connections, clients.calls_per_connection):
            setup = loaded(concurrency=connections * calls, connections=connections)
            yield replace(setup, study="clients")
    if caching := spec.caching:
        counted = {"duration_s": None, "warmup_s": 0.0, "threads": 1}
        if caching.cold_start:
            setup = loaded(concurrency=1, requests=COLD_START_REQUESTS, **counted)
            yield replace(setup, study="cold-start")
        setup = loaded(concurrency=caching.concurrency, requests=caching.requests, **counted)
        yield from (replace(setup, study="repeats", repeats=mix) for mix in caching.repeats)
    if spec.objective:
        setup = loaded(arrivals="poisson", duration_s=float(spec.objective.probe))
        yield replace(setup, study="capacity")


def skip_reason(setup: Setup, model: Model) -> str | None:
    deployment, load = setup.deployment, setup.load
    if reason := deployments.obstacle(deployment, setup.protocol, model, setup.batch):
        return reason
    if not deployment.url and (reason := cores.shortage(deployment.cores * deployment.replicas)):
        return reason
    if min(load.concurrency or 1e9, load.connections or 1e9) < deployment.replicas:
        return f"{deployment.replicas} replicas need at least as many requests in flight"
    multiplexed = setup.study == "clients" and load.concurrency != load.connections
    if multiplexed and PROTOCOLS[setup.protocol].transport == "http":
        return "HTTP/1.1 carries one call at a time on a connection, so REST cannot multiplex"
    if setup.study == "cold-start" and deployment.url:
        return "a server that is already running has no cold start"
    return None

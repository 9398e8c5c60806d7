"""Expands a specification's axes into setups."""

import math
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from servemark.catalog.models.model import Model
from servemark.catalog.protocols import AS_GIVEN, OF_LANGUAGE, PROTOCOLS, TRANSPORTS
from servemark.catalog.stacks import STACKS
from servemark.core import limits
from servemark.core.delivery import STREAM_TIMEOUT_S
from servemark.core.errors import InputError, choose
from servemark.core.tensors import row_bytes
from servemark.data import Dataset
from servemark.experiment import deployments, language, own_requests
from servemark.experiment.own_requests import Asking
from servemark.experiment.spec import CachingSpec, DeploymentSpec, LoadSpec, Spec
from servemark.hosting import cores
from servemark.records.load import DEFAULT_CONCURRENCY, Load, parse_stage
from servemark.records.objective import Objective, parse_slo
from servemark.records.planned import Deployment, Setup
from servemark.records.variants import ORIGINAL, Fidelity

MAX_GENERATOR_THREADS = 4
CONNECTIONS_PER_WORKER = 16
COLD_START_REQUESTS, FEWEST_CACHING_REQUESTS = 300, 50
PREFIX_REQUESTS, PREFIX_SHARES = 20, ["0%", "50%", "90%"]
_UNCOMPARED = Fidelity(ORIGINAL, "exact", loss=0.0)


@dataclass(frozen=True, eq=False)
class Variant:
    """One form of the model, with the user's data as that form takes it.

    A server is judged by its variant's own answers.
    """

    name: str
    payload: str
    model: Model
    data: Dataset | None
    fidelity: Fidelity = _UNCOMPARED


def tables_of(spec: Spec, stacks: Sequence[str]) -> list[DeploymentSpec]:
    """`--stack` narrows the experiment, and may add a stack that it does not name."""
    tables = [table for table in spec.deployment if not stacks or table.stack in stacks]
    for stack in stacks:
        if all(table.stack != stack for table in tables):
            if not choose("stack", stack, STACKS).runtimes:
                raise InputError(f"--stack {stack} needs a [[deployment]] in an experiment file.")
            tables.append(DeploymentSpec(stack=stack))
    return tables


def _batches(spec: Spec, variant: Variant, protocol: str) -> list[int]:
    if variant.payload == own_requests.PAYLOAD:
        return spec.load.batch[:1] if protocol == "openai-embeddings" else [1]
    if variant.model.fixed_batch:
        return [variant.model.fixed_batch]
    if variant.data and variant.data.batches:
        return [math.ceil(statistics.fmean(variant.data.batches[: spec.inputs]))]
    largest = max(spec.load.batch)
    limits.check_batch(
        largest,
        largest * row_bytes(variant.data.tensors if variant.data else variant.model.sample(1, 0)),
    )
    return spec.load.batch


def expand(
    spec: Spec,
    table: DeploymentSpec,
    asking: Asking,
    variant: Variant,
    first: str,
    only: Sequence[str],
) -> Iterator[Setup]:
    """`first` names the first variant, and `only` is the command line's choice of protocols."""
    stack, own = STACKS[table.stack], own_requests.protocols_of(table)
    # A server of the user's own holds one model.
    if variant.name not in (table.variant or [variant.name if stack.runtimes else first]):
        return
    if bool(own) != (variant.payload == own_requests.PAYLOAD) and not variant.model.language:
        return
    spec = spec.model_copy(update={"load": own_requests.keys_of(spec, table)})
    for position, deployment in enumerate(deployments.expand(table, variant.model)):
        protocols = own or table.protocol or deployments.protocols_of(deployment, variant.model)
        if only:
            spoken = stack.speaks(deployment.runtime) or protocols
            # With none in common, one is kept so that the skip is shown with its reason.
            shown = [] if own or only[0] not in PROTOCOLS else [only[0]]
            protocols = [name for name in only if name in spoken] or shown
        bases = (
            Setup(
                deployment,
                it,
                own_requests.PROMPTS if it in OF_LANGUAGE else variant.payload,
                batch,
                _base_load(spec, deployment, it),
            )
            for it in protocols
            for batch in _batches(spec, variant, it)
        )
        found = (it for base in bases for it in _studies(spec, base, asking, position == 0))
        yield from _fitted(list(found), asking, variant.model) if stack.generates else found


def _fitted(own: Sequence[Setup], asking: Asking, model: Model) -> Sequence[Setup]:
    """With a context in which every slot can hold the longest of the requests."""
    sendable = [it for it in own if it.protocol in OF_LANGUAGE]
    if not (model.language and sendable):
        return own
    workloads = [asking.of(it).workload for it in sendable]
    deployment = own[0].deployment
    deployment = replace(
        deployment,
        context=language.context_for(workloads, model.language, deployment.context),
        prompting=language.prompting(asking.options),
    )
    return [replace(it, deployment=deployment) for it in own]


def _base_load(spec: Spec, deployment: Deployment, protocol: str) -> Load:
    load, used = spec.load, deployment.cores * deployment.replicas
    spare = len(cores.place(used).generator)
    streams = protocol in OF_LANGUAGE or (load.stream and protocol in AS_GIVEN)
    budget = Objective.error_budget if load.error_budget is None else load.error_budget
    held = load.slo is not None or load.error_budget is not None
    return Load(
        duration_s=None if load.requests else float(load.duration),
        requests=load.requests,
        warmup_s=_warmup_s(load, usual=not (load.requests or protocol in OF_LANGUAGE)),
        timeout_s=float(load.timeout or (STREAM_TIMEOUT_S if streams else Load.timeout_s)),
        connections=load.connections,
        max_in_flight=load.max_in_flight,
        threads=load.threads or max(1, min(spare, used, MAX_GENERATOR_THREADS)),
        seed=spec.seed,
        objective=parse_slo(load.slo, budget) if held else None,
    )


def _warmup_s(load: LoadSpec, usual: bool) -> float:
    """Unasked, none is taken out of a count or a shape, or out of a slow model's few answers."""
    return float(load.warmup) if usual or "warmup" in load.model_fields_set else 0.0


def loaded(base: Setup, **changes: Any) -> Setup:
    load, deployment = replace(base.load, **changes), base.deployment
    grpc = TRANSPORTS[base.protocol] == "grpc"
    if grpc and deployment.workers > 1 and not load.connections:
        # A connection stays with one worker, so it takes many to keep them evenly busy.
        spread = CONNECTIONS_PER_WORKER * deployment.workers * deployment.replicas
        load = replace(load, connections=min(spread, load.concurrency or spread))
    return replace(base, load=load)


def _loads(spec: Spec, base: Setup, asking: Asking) -> Iterator[Setup]:
    load, studied = spec.load, spec.caching or spec.clients or spec.objective
    levels = load.concurrency or []
    if not (levels or load.rate or load.stage or load.trace or studied):
        slotted = STACKS[base.deployment.stack].generates
        levels = [base.deployment.workers if slotted else DEFAULT_CONCURRENCY]
    yield from (loaded(base, concurrency=level) for level in levels)
    yield from (loaded(base, rate=float(it), arrivals=load.arrivals) for it in load.rate or ())
    shaped = {"duration_s": None, "requests": None, "warmup_s": _warmup_s(load, usual=False)}
    if load.stage:
        arrivals = load.arrivals if "arrivals" in load.model_fields_set else "constant"
        yield loaded(base, stages=tuple(map(parse_stage, load.stage)), arrivals=arrivals, **shaped)
    if asking.trace:
        yield loaded(base, replay=asking.trace.replay, **shaped)


def _caching(caching: CachingSpec, base: Setup) -> Iterator[Setup]:
    counted = {"duration_s": None, "warmup_s": 0.0, "threads": 1, "objective": None}
    level, given = caching.concurrency, caching.model_fields_set
    if base.protocol in OF_LANGUAGE:
        # The first in each place find the cache empty.
        count = level + (caching.requests if "requests" in given else PREFIX_REQUESTS)
        setup = loaded(base, concurrency=level, requests=count, skip=level, **counted)
        shares = caching.repeats if "repeats" in given else PREFIX_SHARES
        yield from (replace(setup, study="prefix", repeats=it) for it in shares if it != "zipf")
        return
    limits.within("caching.requests", caching.requests, FEWEST_CACHING_REQUESTS, limits.INPUTS)
    if caching.cold_start:
        setup = loaded(base, concurrency=1, requests=COLD_START_REQUESTS, **counted)
        yield replace(setup, study="cold-start")
    setup = loaded(base, concurrency=level, requests=caching.requests, **counted)
    yield from (replace(setup, study="repeats", repeats=mix) for mix in caching.repeats)


def _studies(spec: Spec, base: Setup, asking: Asking, is_first: bool) -> Iterator[Setup]:
    yield from _loads(spec, base, asking)
    if (clients := spec.clients) and is_first:
        for connections, calls in product(clients.connections, clients.calls_per_connection):
            setup = loaded(base, concurrency=connections * calls, connections=connections)
            yield replace(setup, study="clients")
    if spec.caching:
        yield from _caching(spec.caching, base)
    if spec.objective:
        probe = {"duration_s": float(spec.objective.probe), "requests": None, "objective": None}
        setup = loaded(base, arrivals="poisson", **probe)
        yield replace(setup, study="capacity")


def skip_reason(
    setup: Setup, model: Model, share_cores: bool = False, http2: bool = False
) -> str | None:
    deployment, load = setup.deployment, setup.load
    if reason := deployments.obstacle(deployment, setup.protocol, model, setup.batch):
        return reason
    used = deployment.cores * deployment.replicas
    if not deployment.url and (reason := cores.shortage(used, share_cores)):
        return reason
    if min(load.concurrency or 1e9, load.connections or 1e9) < deployment.replicas:
        return f"{deployment.replicas} replicas need at least as many requests in flight"
    multiplexed = setup.study == "clients" and load.concurrency != load.connections
    if multiplexed and TRANSPORTS[setup.protocol] == "http" and not http2:
        return "HTTP/1.1 carries one call at a time on a connection, so REST cannot multiplex"
    if setup.study in ("cold-start", "repeats") and setup.protocol in AS_GIVEN:
        return "the caching study needs inputs that were never sent, which only a model can make"
    if setup.study == "cold-start" and deployment.url:
        return "a server that is already running has no cold start"
    return None

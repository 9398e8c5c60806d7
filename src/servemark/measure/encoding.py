"""A model's inputs and answers as a workload, in one protocol."""

import operator
import statistics
import time
from dataclasses import replace
from functools import partial

from servemark.catalog.models.batch_effect import BatchEffect
from servemark.catalog.models.comparison import Rule
from servemark.catalog.models.model import Model
from servemark.catalog.protocols.dialect import Protocol, Route
from servemark.core import limits
from servemark.core.tensors import Accent
from servemark.measure import matching
from servemark.measure.pool import Pool
from servemark.measure.workload import Workload
from servemark.records.measured import Codec


def encode(
    model: Model,
    protocol: Protocol,
    model_name: str,
    pool: Pool,
    accent: Accent = Accent(),  # noqa: B008 - frozen, so sharing it is safe
    effect: BatchEffect | None = None,
) -> Workload:
    """`effect` is how the server's batching may change the answers."""
    inputs, answers = pool.inputs, pool.answers
    batched = any(array.shape[:1] != (1,) for tensors in inputs for array in tensors.values())
    route = Route(model_name, model.signature, batched, accent.null)
    sent = [matching.as_declared(tensors, accent.inputs) for tensors in inputs]
    rounded = list(map(matching.as_rounded, inputs, sent))
    if any(map(operator.is_not, rounded, inputs)):
        # A tree may decide otherwise on a rounded value, and that is no fault of the server.
        inputs, answers = rounded, model.reference(rounded)
    requests, encode_s = [], []
    for tensors in sent:
        began = time.perf_counter()
        request = protocol.encode(route, tensors)
        encode_s.append(time.perf_counter() - began)
        limits.within("one request's size in bytes", len(request.body), 0, limits.MESSAGE_BYTES)
        requests.append(replace(request, path=protocol.path(route)))
    decoded: list[tuple[int, float]] = []

    def judge(rule: Rule, request: int, body: bytes) -> str | None:
        began = time.perf_counter()
        try:
            actual = protocol.decode(route, body)
        except Exception as error:  # A server may send anything at all.
            return f"the reply is not valid {protocol.name}: {error!r}"
        if len(decoded) < len(requests):
            decoded.append((len(body), time.perf_counter() - began))
        paired = matching.as_expected(actual, answers[request])
        if isinstance(paired, str):
            return paired
        return rule(inputs[request], answers[request], paired)

    def codec() -> Codec | None:
        if not decoded:
            return None
        return Codec(
            statistics.fmean(len(request.body) for request in requests),
            statistics.fmean(size for size, _ in decoded),
            1000 * statistics.median(encode_s),
            1000 * statistics.median(seconds for _, seconds in decoded),
        )

    return Workload(
        protocol.transport,
        requests,
        protocol.name,
        "tensor",
        judge=partial(judge, model.compare),
        batch_effect=str(effect) if effect else None,
        judge_in_batches=partial(judge, effect.compare) if effect else None,
        codec=codec,
        decode=partial(protocol.decode, route),
    )

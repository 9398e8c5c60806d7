"""The requests of a trial, encoded before the clock starts, and the judge of their replies."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from servemark.core import limits
from servemark.core.records import Codec
from servemark.core.tensors import Tensors, row_bytes, rows
from servemark.core.wire import Endpoint, Request
from servemark.data import Dataset
from servemark.models.model import Model
from servemark.protocols.dialect import Protocol, Route

POOL_BYTES = 8 * limits.MIB
"""Large inputs come from a smaller pool, or encoding and verifying them would take minutes."""
SMALLEST_POOL = 8


def draw(model: Model, data: Dataset | None, batch: int, count: int, seed: int) -> list[Tensors]:
    """Up to `count` inputs of `batch` rows each. A file of batches is taken as it is."""
    if data and data.batches:
        edges = np.cumsum([0, *data.batches[:count]])
        return [_slice(data.tensors, slice(a, b)) for a, b in pairwise(edges)]
    request_bytes = batch * row_bytes(
        _slice(data.tensors, slice(1)) if data else model.sample(1, seed)
    )
    limits.check_batch(batch, request_bytes)
    smallest = min(SMALLEST_POOL, limits.BATCH_BYTES // request_bytes)
    count = min(count, max(smallest, POOL_BYTES // request_bytes))
    if data is None:
        pool = model.sample(count * batch, seed)
    else:
        count, have = min(count, rows(data.tensors)), rows(data.tensors)
        chosen = np.random.default_rng(seed).integers(have, size=count * batch)
        pool = _slice(data.tensors, slice(count) if batch == 1 else chosen)
    return [_slice(pool, slice(i * batch, (i + 1) * batch)) for i in range(count)]


def _slice(tensors: Tensors, which: slice | np.ndarray) -> Tensors:
    return {name: array[which] for name, array in tensors.items()}


@dataclass(frozen=True)
class Workload:
    model: Model
    protocol: Protocol
    route: Route
    inputs: Sequence[Tensors]
    answers: Sequence[Tensors]
    requests: Sequence[Request]
    encode_ms: float
    order: Sequence[int] | None = None
    _decoded: list[tuple[int, float]] = field(default_factory=list)

    @property
    def distinct(self) -> int:
        return len({request.body for request in self.requests})

    def at(self, server: Endpoint) -> Endpoint:
        return server.at(self.protocol.path(self.route))

    def arranged(self, sends: Sequence[tuple[int, int]]) -> "Workload":
        """Sends these requests in this order; each is an index, and the group to time it in."""
        slots = {send: slot for slot, send in enumerate(dict.fromkeys(sends))}
        return replace(
            self,
            inputs=[self.inputs[index] for index, _ in slots],
            answers=[self.answers[index] for index, _ in slots],
            requests=[replace(self.requests[index], group=group) for index, group in slots],
            order=[slots[send] for send in sends],
        )

    def judge(self, request: int, body: bytes) -> str | None:
        began = time.perf_counter()
        try:
            actual = self.protocol.decode(self.route, body)
        except Exception as error:  # A server may send anything at all.
            return f"the reply is not valid {self.protocol.name}: {error!r}"
        if len(self._decoded) < len(self.requests):
            self._decoded.append((len(body), time.perf_counter() - began))
        expected = self.answers[request]
        for name, right in expected.items():
            if name not in actual:
                return f"the reply lacks output {name}"
            # Some servers add or drop an axis of length one.
            if np.squeeze(actual[name]).shape != np.squeeze(right).shape:
                return f"output {name} has shape {actual[name].shape}, not {right.shape}"
        shaped = {name: actual[name].reshape(right.shape) for name, right in expected.items()}
        return self.model.compare(self.inputs[request], expected, shaped)

    def codec(self) -> Codec | None:
        """Known once replies have been judged."""
        if not self._decoded:
            return None
        return Codec(
            statistics.fmean(len(request.body) for request in self.requests),
            statistics.fmean(size for size, _ in self._decoded),
            self.encode_ms,
            1000 * statistics.median(seconds for _, seconds in self._decoded),
        )


def encode(
    model: Model,
    protocol: Protocol,
    model_name: str,
    inputs: Sequence[Tensors],
    answers: Sequence[Tensors],
) -> Workload:
    route = Route(model_name, model.signature, any(rows(tensors) != 1 for tensors in inputs))
    requests, seconds = [], []
    for tensors in inputs:
        began = time.perf_counter()
        requests.append(protocol.encode(route, tensors))
        seconds.append(time.perf_counter() - began)
        limits.within(
            "one request's size in bytes", len(requests[-1].body), 0, limits.MESSAGE_BYTES
        )
    encode_ms = 1000 * statistics.median(seconds)
    return Workload(model, protocol, route, inputs, answers, requests, encode_ms)

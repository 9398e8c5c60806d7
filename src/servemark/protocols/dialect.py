"""What a protocol is: pure functions between tensors and bytes."""

from collections.abc import Callable
from dataclasses import dataclass

from servemark.core.tensors import Signature, Tensors
from servemark.core.wire import Request, Transport


@dataclass(frozen=True)
class Route:
    """Which model is being called, and how."""

    model_name: str
    signature: Signature
    batched: bool
    """Whether any request of the workload holds more than one row."""


@dataclass(frozen=True)
class Protocol:
    name: str
    transport: Transport
    path: Callable[[Route], str]
    encode: Callable[[Route, Tensors], Request]
    decode: Callable[[Route, bytes], Tensors]
    """May raise anything on a malformed reply; `verify` reports that as a wrong answer."""
    unfit: Callable[[Signature], str | None] = lambda _: None
    """Why the protocol cannot carry a model with this signature."""

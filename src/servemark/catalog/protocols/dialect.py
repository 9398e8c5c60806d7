"""What a protocol is: pure functions between tensors and bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from servemark.core.tensors import Signature, Tensors
from servemark.core.wire import Request, Transport

Ask = Callable[[str, bytes], bytes]
"""Sends a message to a path on a running server, and gives the reply. Over REST it is a GET."""


@dataclass(frozen=True)
class Route:
    """Which model is being called, and how."""

    model_name: str
    signature: Signature
    batched: bool
    """Whether any request of the workload holds more than one row."""
    null: bool = True
    """Whether the server's JSON reader takes null."""

    @property
    def files(self) -> set[str]:
        """The outputs that are bytes. The wire does not tell them from text."""
        return {spec.name for spec in self.signature.outputs if spec.dtype == "bytes"}


@dataclass(frozen=True)
class Protocol:
    name: str
    transport: Transport
    encoding: Literal["json", "binary", "protobuf"]
    """Of the values: "binary" is a tensor's raw bytes, and "protobuf" a field for each value."""
    path: Callable[[Route], str]
    encode: Callable[[Route, Tensors], Request]
    decode: Callable[[Route, bytes], Tensors]
    """May raise anything on a malformed reply; `verify` reports that as a wrong answer."""
    unfit: Callable[[Signature], str | None] = lambda _: None
    """Why the protocol cannot carry a model with this signature."""
    read_signature: Callable[[Ask, str], Signature] | None = None
    """Asks a running server about the model of this name. It has no inputs if none is declared."""
    has_null: bool = False
    """Whether it can say that a text is missing, and not merely empty."""


JSON = (("content-type", "application/json"),)
BINARY = (("content-type", "application/octet-stream"),)

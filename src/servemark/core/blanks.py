"""The parts of a request that differ each time that it is sent. The engine fills them in.

A random blank has a `key`. Within one call, or one conversation, a key always gives the same value.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Piece: TypeAlias = "bytes | Sized | Base64 | Number | Uuid | Letters | Words | Answer"
Pieces: TypeAlias = tuple[Piece, ...]
Form = Literal["decimal", "varint", "zigzag", "fixed32", "fixed64", "float", "double", "rfc3339"]
Step = tuple[Literal["add", "mul", "div", "mod"], int]


@dataclass(frozen=True)
class Sized:
    """With their length in front, as protobuf writes it."""

    pieces: Pieces


@dataclass(frozen=True)
class Base64:
    pieces: Pieces


@dataclass(frozen=True)
class Random:
    key: int
    low: int
    high: int
    """Excluded."""


@dataclass(frozen=True)
class Number:
    source: Literal["call", "worker", "time"] | Random
    """The call's number or its slot's, both from 0, or the nanoseconds since 1970."""
    steps: tuple[Step, ...] = ()
    """In 64 bits, rounding towards zero."""
    form: Form = "decimal"
    """RFC 3339 takes the number for seconds."""


@dataclass(frozen=True)
class Uuid:
    key: int


@dataclass(frozen=True)
class Letters:
    key: int
    alphabet: str
    """ASCII."""
    least: int
    most: int


@dataclass(frozen=True)
class Words:
    """So many of `Delivery.words`, with nothing between them."""

    key: int
    count: int
    shared: bool = False
    """Whether its key gives the same words in every call of a load."""


@dataclass(frozen=True)
class Answer:
    """What the server said in an earlier turn of this conversation, escaped for a JSON string."""

    turn: int


@dataclass(frozen=True)
class Script:
    messages: tuple[Pieces, ...]
    """One body, or the messages of a gRPC stream."""
    headers: tuple[tuple[str, Pieces], ...] = ()
    """In lower case, and beside the request's fixed ones."""

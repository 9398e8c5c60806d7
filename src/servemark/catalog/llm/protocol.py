"""What is asked of a language model, and what a protocol must know to ask it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from servemark.core.blanks import Answer, Number, Piece, Pieces, Words
from servemark.core.delivery import Dialect
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Request, Transport

Part: TypeAlias = str | Words | Number | Answer
Message = Mapping[str, Any]
"""As OpenAI's, with a `Text` wherever a string has blanks."""
Fetch = Callable[[str, bytes], bytes]
"""Asks the server at a route, with a gRPC message or none."""

DEFAULT_OUTPUT_TOKENS = 1024
"""Where leaving the limit out is an error, or means 16: on Triton, and for OpenAI's completions."""


@dataclass(frozen=True)
class Text:
    parts: tuple[Part, ...]


@dataclass(frozen=True)
class Ask:
    """One request. The messages of one for embeddings are its batch."""

    messages: tuple[Message, ...]
    output_tokens: int | None = None
    exact: bool = False
    """Whether the model is to go on to that length when it would rather stop."""
    fields: Mapping[str, Any] = field(default_factory=dict)

    @property
    def texts(self) -> list[Text]:
        found = [it.get("content") for it in self.messages]
        if not all(isinstance(it, Text) for it in found):
            raise InputError("a prompt holds more than text. Use --protocol openai-chat.")
        return [it for it in found if it]

    @property
    def prompt(self) -> Text:
        """For a protocol without roles."""
        return Text(tuple(part for text in self.texts for part in ("\n\n", *text.parts))[1:])


@dataclass(frozen=True)
class Manner:
    """What all the requests of a load have in common."""

    model: str
    stream: bool = True
    greedy: bool = False
    extra: Mapping[str, Any] = field(default_factory=dict)
    refused: frozenset[str] = frozenset()
    """Fields of ours that the server would not take."""
    inputs: Mapping[str, tuple[str, int]] = field(default_factory=dict)
    """The type and rank of each, where a server declares them."""


@dataclass(frozen=True)
class Protocol:
    name: str
    transport: Transport
    dialect: Dialect
    base: str
    route: str
    """Under `base`, which a user's URL may or may not end in."""
    encode: Callable[[Ask, Manner], Request]
    listing: str
    models: Callable[[Callable[[bytes], bytes]], list[str]]
    """Their names, given a way to call the route `listing`."""
    optional: tuple[str, ...] = ()
    """Fields that some servers refuse, the likeliest first."""
    inputs: Callable[[Fetch, str], Mapping[str, tuple[str, int]]] | None = None
    judge: Callable[[bytes, int], str | None] | None = None
    """Of embeddings, given how many were asked for. The engine judges what is generated."""

    def base_of(self, endpoint: Endpoint) -> Endpoint:
        """From the server's root, the base itself, or the whole route."""
        path, mark, query = endpoint.path.partition("?")
        if (path := path.rstrip("/")).endswith(self.route):
            path = path.removesuffix(self.route)
        elif not path.endswith(self.base):
            path += self.base
        return replace(endpoint, path=f"{path or '/'}{mark}{query}")

    def path_from(self, endpoint: Endpoint) -> str:
        """What the endpoint's own path lacks of the whole route."""
        path = endpoint.path.partition("?")[0].rstrip("/")
        if path.endswith(self.route):
            return ""
        return self.route if path.endswith(self.base) else self.base + self.route


def merged(fields: Mapping[str, Any], extra: Mapping[str, Any]) -> dict[str, Any]:
    """A JSON merge patch (RFC 7386): objects merge, and null removes."""
    result = dict(fields)
    for name, value in extra.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, Mapping) and isinstance(result.get(name), Mapping):
            result[name] = merged(result[name], value)
        else:
            result[name] = value
    return result


def joined(pieces: Iterable[Piece]) -> Pieces:
    """With each run of bytes as one."""
    found: list[Piece] = []
    for piece in pieces:
        if isinstance(piece, bytes) and found and isinstance(found[-1], bytes):
            found[-1] += piece
        else:
            found.append(piece)
    return tuple(found)

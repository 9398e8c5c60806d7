"""Makes a server's words safe to show and to store."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote

from servemark.core.secrets import SHORTEST, hide, in_environment
from servemark.core.wire import Endpoint, Request

MESSAGE_CHARACTERS = 300
_SEARCHED_CHARACTERS = 16 << 10
_PUBLIC = re.compile(
    r"(?i)content-(type|encoding)|accept(-encoding)?|connection|inference-header-content-length"
)
_SCHEME = re.compile(r"(?i)^(bearer|basic|token|api-?key)\s+")


def secrets_of(endpoints: Iterable[Endpoint], requests: Sequence[Request]) -> list[str]:
    """What a server might echo of the user's headers and query, or of the environment."""
    parts: list[Endpoint | Request] = [*endpoints, *requests]
    headers = {header for part in parts for header in part.headers}
    headers |= {
        (name, piece.decode(errors="replace"))
        for request in requests
        for name, value in (request.script.headers if request.script else ())
        for piece in value
        if isinstance(piece, bytes) and len(piece) >= SHORTEST
    }
    values = {_SCHEME.sub("", it.strip()) for name, it in headers if not _PUBLIC.fullmatch(name)}
    for query in {part.path.partition("?")[2] for part in parts}:
        values |= {query, unquote(query)}
    values |= {text for value in values for text in _credentials(value)}
    # "session=abc; theme=dark" may come back as "abc".
    words = {word for value in values for word in re.findall(r"[^\s=;,&\"]++(?!=[^=&;])", value)}
    long = {word for word in words if len(word) >= SHORTEST}
    return sorted((values | long).union(in_environment()) - {""})


def _credentials(value: str) -> Iterator[str]:
    """What base64 holds, as in Basic authentication and gRPC's binary metadata."""
    with contextlib.suppress(ValueError):
        text = base64.b64decode(value + "=" * (-len(value) % 4), validate=True).decode()
        if text.isprintable() and len(text) >= SHORTEST:
            yield from (text, *text.split(":", 1))


def printable(text: str, secrets: Iterable[str] = ()) -> str:
    """A server's words as one short line, free of secrets and of terminal control codes."""
    return _printable(text[:_SEARCHED_CHARACTERS], tuple(secrets))


# A running load's failures are shown ten times a second, on the generator's core.
@lru_cache(1024)
def _printable(text: str, secrets: tuple[str, ...]) -> str:
    text = " ".join("".join(c if c.isprintable() else " " for c in hide(text, secrets)).split())
    return text if len(text) <= MESSAGE_CHARACTERS else text[: MESSAGE_CHARACTERS - 1] + "…"

"""OpenAI's and Ollama's requests, which are JSON with blanks in its strings."""

import base64
import json
import math
import uuid
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from servemark.catalog.llm.protocol import (
    DEFAULT_OUTPUT_TOKENS,
    Ask,
    Manner,
    Protocol,
    Text,
    joined,
    merged,
)
from servemark.core.blanks import Piece, Script
from servemark.core.wire import Request

_HEADERS = (("content-type", "application/json"),)
_MARK = uuid.uuid4().hex
"""Stands for a text while JSON is written. It is random, so that no other string holds it."""


def _written(document: Mapping[str, Any]) -> Iterator[Piece]:
    texts: list[Text] = []

    def marked(text: Text) -> str:
        texts.append(text)
        return _MARK

    first, *rest = json.dumps(document, separators=(",", ":"), default=marked).split(_MARK)
    yield first.encode()
    for text, after in zip(texts, rest, strict=True):
        for part in text.parts:
            yield json.dumps(part)[1:-1].encode() if isinstance(part, str) else part
        yield after.encode()


def _request(ours: Mapping[str, Any], ask: Ask, manner: Manner) -> Request:
    kept = {name: it for name, it in ours.items() if it is not None and name not in manner.refused}
    document = merged({"model": manner.model, **kept, **ask.fields}, manner.extra)
    return Request(b"", _HEADERS, script=Script((joined(_written(document)),)))


def _openai(chat: bool, ask: Ask, manner: Manner) -> Request:
    # OpenAI's reasoning models take only the newer name, and many other servers only the older.
    newer = "max_tokens" in manner.refused or manner.extra.get("max_completion_tokens")
    unlimited = None if chat else DEFAULT_OUTPUT_TOKENS
    ours = {
        **({"messages": ask.messages} if chat else {"prompt": ask.prompt}),
        "max_completion_tokens" if newer else "max_tokens": ask.output_tokens or unlimited,
        "ignore_eos": ask.exact or None,
        "temperature": 0 if manner.greedy else None,
        "stream": manner.stream,
        "stream_options": {"include_usage": True} if manner.stream else None,
    }
    return _request(ours, ask, manner)


def _embeddings(ask: Ask, manner: Manner) -> Request:
    texts = ask.texts
    return _request({"input": texts if len(texts) > 1 else texts[0]}, ask, manner)


def _ollama(chat: bool, ask: Ask, manner: Manner) -> Request:
    options = {"num_predict": ask.output_tokens, "temperature": 0 if manner.greedy else None}
    ours = {
        **({"messages": ask.messages} if chat else {"prompt": ask.prompt}),
        "options": merged({}, options),
        "stream": manner.stream,
    }
    return _request(ours, ask, manner)


def _names(field: str, key: str, call: Callable[[bytes], bytes]) -> list[str]:
    return [str(model[key]) for model in json.loads(call(b""))[field]]


def _width(vector: Any) -> int:
    """0 for what is no vector."""
    if isinstance(vector, str):
        return len(base64.b64decode(vector, validate=True)) // 4
    return len(vector) if isinstance(vector, list) and math.isfinite(math.fsum(vector)) else 0


def _fault_of_vectors(reply: bytes, count: int) -> str | None:
    try:
        widths = [_width(it["embedding"]) for it in json.loads(reply)["data"]]
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return f"not a list of vectors: {reply[:200].decode(errors='replace')}"
    if len(widths) != count:
        return f"the number of vectors is {len(widths):,}, and of inputs {count:,}"
    if not all(widths):
        return "a vector is empty, or holds what is not a finite number"
    return "the vectors differ in length" if len(set(widths)) > 1 else None


_OPENAI = partial(
    Protocol, transport="http", base="/v1", listing="/models", models=partial(_names, "data", "id")
)
_OLLAMA = partial(
    Protocol, "ollama", "http", "ollama", "/api",
    listing="/tags", models=partial(_names, "models", "name"),
)  # fmt: skip
_OPTIONAL = ("ignore_eos", "stream_options", "max_tokens")

CHAT = _OPENAI(
    "openai-chat",
    dialect="openai",
    route="/chat/completions",
    encode=partial(_openai, True),
    optional=_OPTIONAL,
)
COMPLETIONS = _OPENAI(
    "openai-completions",
    dialect="openai",
    route="/completions",
    encode=partial(_openai, False),
    optional=_OPTIONAL[:2],
)
EMBEDDINGS = _OPENAI(
    "openai-embeddings",
    dialect="plain",
    route="/embeddings",
    encode=_embeddings,
    judge=_fault_of_vectors,
)
OLLAMA_CHAT = _OLLAMA("/chat", partial(_ollama, True))
OLLAMA_GENERATE = _OLLAMA("/generate", partial(_ollama, False))

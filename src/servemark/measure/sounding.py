"""What is asked of an LLM's server before a load: its models, and how it counts a prompt."""

import json
import random
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from servemark.catalog.llm.composing import Scale, said
from servemark.catalog.llm.protocol import Ask, Fetch, Manner, Protocol
from servemark.catalog.llm.words import WORDS
from servemark.core.delivery import Delivery
from servemark.core.errors import InputError, ServemarkError
from servemark.core.wire import Endpoint, Request
from servemark.engine import run, single
from servemark.engine.job import Job
from servemark.engine.redaction import printable
from servemark.records.load import Load
from servemark.records.measurement import Failure

T = TypeVar("T")

TIMEOUT_S = 10.0
PROBE_WORDS, PROBE_ANSWER, PROBE_TRIES = (8, 72), 4, 3
LASTING = ("bad-request", "denied", "timeout")
"""Failures that another try would only repeat, or that take long."""


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def _read(
    protocol: Protocol, endpoint: Endpoint, reader: Callable[[Fetch], T], what: str, fix: str
) -> T:
    base = protocol.base_of(endpoint)

    def fetch(route: str, message: bytes) -> bytes:
        reply = single.call(base.at(route), Request(message, method="GET"), TIMEOUT_S)
        if isinstance(reply, Failure):
            raise ServemarkError(
                f"cannot read {what} from {base.url}: {reply.cause.rstrip('.')}. {fix}"
            )
        return reply

    try:
        return reader(fetch)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise ServemarkError(
            f"{base.url} does not give {what} as {protocol.name} does. {fix}"
        ) from None


def only_model(protocol: Protocol, endpoint: Endpoint) -> str:
    names = _read(
        protocol,
        endpoint,
        lambda fetch: protocol.models(lambda message: fetch(protocol.listing, message)),
        "the list of models",
        "Check the URL and any API key, or give --model-name.",
    )
    if len(names := list(dict.fromkeys(names))) != 1:
        listed = printable(", ".join(sorted(names))) or "it lists none"
        raise InputError(f"give --model-name, one of the server's models: {listed}.")
    return names[0]


def declared(protocol: Protocol, endpoint: Endpoint, manner: Manner) -> Manner:
    if not (read := protocol.inputs):
        return manner
    what, fix = f"the inputs of {manner.model!r}", "Check the URL and --model-name."
    inputs = _read(protocol, endpoint, lambda fetch: read(fetch, manner.model), what, fix)
    return replace(manner, inputs=inputs)


def sounded(
    protocol: Protocol, manner: Manner, job: Job, exact: bool, counting: bool
) -> tuple[Manner, Scale]:
    """One small request finds the fields that the server refuses, and a second how it counts.

    A server that fails them is loaded all the same, since counting failures is the load's job.
    """

    def probe(manner: Manner, words: int) -> int | Failure | None:
        for _ in range(PROBE_TRIES):
            ask = Ask((said("user", _text(words)),), PROBE_ANSWER, exact)
            found = _count(protocol, manner, job, ask)
            if not isinstance(found, Failure) or found.kind in LASTING:
                break
        return found

    tried, few, refused = manner, probe(manner, PROBE_WORDS[0]), manner.refused
    left = [
        it for it in protocol.optional if it not in manner.extra and (exact or it != "ignore_eos")
    ]
    while isinstance(few, Failure) and few.kind == "bad-request":
        # Not every server names the field that it refuses.
        named = [it for it in left if it in few.message]
        if not (suspects := named or [it for it in left if it == "ignore_eos"]):
            break
        refused |= set(named[:1])
        left.remove(suspects[0])
        tried = replace(tried, refused=tried.refused | {suspects[0]})
        few = probe(tried, PROBE_WORDS[0])
    if isinstance(few, Failure):
        # A reasoning model spends all of a probe's few tokens unseen. What it named still holds.
        tried = replace(manner, refused=refused)
    if "ignore_eos" in tried.refused:
        note("the server refuses ignore_eos, so it is left out, and answers may end early.")
    if isinstance(few, Failure):
        if counting:
            note("the server failed a short probe, so each word of a prompt is taken for a token.")
        return tried, Scale()
    if counting and not few:
        note("the server gives no count of tokens, so each word of a prompt is taken for one.")
    if not (
        counting and few and isinstance(many := probe(tried, PROBE_WORDS[1]), int) and many > few
    ):
        return tried, Scale()
    per_word = (many - few) / (PROBE_WORDS[1] - PROBE_WORDS[0])
    return tried, Scale(few - per_word * PROBE_WORDS[0], per_word)


def _text(count: int) -> str:
    """Always the same words, of every length, so that the count repeats. Their order is new, so
    that no cache has them: Ollama leaves cached tokens out of its count."""
    ranked = sorted(WORDS, key=len)
    words = [ranked[(2 * index + 1) * len(ranked) // (2 * count)] for index in range(count)]
    return "".join(random.SystemRandom().sample(words, count))


def _count(protocol: Protocol, manner: Manner, job: Job, ask: Ask) -> int | Failure | None:
    request = replace(protocol.encode(ask, manner), path=protocol.path_from(job.endpoints[0]))
    replies: list[bytes] = []
    [seen] = run.send(replace(job, requests=[request]), lambda _, reply: replies.append(reply))
    if seen.failures:
        return seen.failures[0]
    if not protocol.judge:
        return seen.stream.prompt_tokens.max_ns if seen.stream else None
    try:
        return int(json.loads(replies[0])["usage"]["prompt_tokens"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None


def job_of(endpoint: Endpoint, delivery: Delivery, timeout_s: float) -> Job:
    return Job([endpoint], (), Load(1, requests=1, timeout_s=timeout_s), delivery=delivery)

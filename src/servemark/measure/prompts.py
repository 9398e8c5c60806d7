"""Prompts for a language model as a workload."""

import functools
import ipaddress
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from servemark.catalog import llm
from servemark.catalog.llm import composing, lengths, reading, scenario
from servemark.catalog.llm.composing import Scale
from servemark.catalog.llm.protocol import Ask, Manner, Protocol
from servemark.catalog.llm.scenario import Shape, Talk
from servemark.catalog.llm.words import WORDS
from servemark.core import files, limits
from servemark.core.delivery import Delivery, Streaming
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, Request, checked_headers, parse_url
from servemark.measure import sounding
from servemark.measure.replays import Trace
from servemark.measure.sounding import note
from servemark.measure.workload import Workload
from servemark.records.streams import Lengths

PROTOCOLS = llm.PROTOCOLS
VARIETY = 1000
"""So many lengths stand for a distribution."""
MOST_PROMPTS, MOST_TURNS, MOST_BATCH, MOST_CHECKED = 20_000, 100, 2048, 10_000
MOST_TRACED = 250_000
"""Requests of a trace that differ in their lengths or blocks."""

Talks = Callable[[Scale], Iterable[Talk]]


@dataclass(frozen=True)
class Prompting:
    """Under the options' own names."""

    model_name: str | None = None
    data: Path | None = None
    batch: int = 1
    stream: bool | None = None
    seed: int = 0
    prompt_tokens: str | None = None
    output_tokens: str | None = None
    shared_prefix: int | None = None
    turns: int | None = None
    extra: str | Mapping[str, Any] | None = None
    check_answers: int | None = None
    verbatim: bool = False

    def first_of(self, *names: str) -> str | None:
        given = (name for name in names if getattr(self, name) != getattr(Prompting, name))
        return next((f"--{name.replace('_', '-')}" for name in given), None)

    @property
    def of_an_llm(self) -> str | None:
        """The first option that is given and means nothing to any other server."""
        shape = "prompt_tokens", "output_tokens", "shared_prefix", "turns"
        return self.first_of(*shape, "extra", "check_answers", "verbatim")


class _Deferred(Sequence[Request]):
    """A trace's requests take seconds to encode, and fitting them to a server replaces them."""

    def __init__(self, encode: Callable[[], list[Request]]) -> None:
        self._encoded = functools.cache(encode)

    def __len__(self) -> int:
        return len(self._encoded())

    def __getitem__(self, index: Any) -> Any:
        return self._encoded()[index]


def addressed(protocol: str, endpoint: Endpoint) -> Endpoint:
    """With the whole route, so that URLs written in different ways agree, and with any API key."""
    endpoint = endpoint.at(llm.spoken_at(endpoint, protocol).path_from(endpoint))
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    own = {name.lower() for name, _ in endpoint.headers} & {"authorization", "api-key", "x-api-key"}
    if own or not key or not protocol.startswith("openai"):
        return endpoint
    if not _may_have_key(endpoint):
        note(f"OPENAI_API_KEY is not sent to {endpoint.address}, unless OPENAI_BASE_URL names it.")
        return endpoint
    header = checked_headers((("Authorization", f"Bearer {key}"),), "http")
    return replace(endpoint, headers=(*endpoint.headers, *header))


def _may_have_key(endpoint: Endpoint) -> bool:
    """This machine, and the server that OpenAI's own clients would send the key to."""
    try:
        if endpoint.host == "localhost" or ipaddress.ip_address(endpoint.host).is_loopback:
            return True
    except ValueError:
        pass
    try:
        meant = parse_url(os.environ.get("OPENAI_BASE_URL") or "https://api.openai.com")
    except InputError as error:
        raise InputError(f"OPENAI_BASE_URL: {error}") from None
    return (meant.address, bool(meant.tls)) == (endpoint.address, bool(endpoint.tls))


def workload(
    name: str, endpoint: Endpoint, prompting: Prompting, trace: Trace | None = None
) -> Workload:
    """Equal options give equal requests. Until it is fitted, a server is asked only for what the
    options leave open: its model's name, or Triton's inputs."""
    protocol = llm.spoken_at(endpoint, name)
    _check(protocol, prompting)
    if trace and (trace.prompt_tokens or trace.output_tokens):
        talks, asked, order = _traced(protocol, prompting, trace)
    else:
        talks, order = _scenario(protocol, prompting), None
        asked = [it for talk in talks(Scale()) for _, it in talk]
    extra = _extra(prompting)
    whole = bool(protocol.judge) or prompting.stream is False or extra.get("stream") is False
    model = prompting.model_name or extra.get("model") or sounding.only_model(protocol, endpoint)
    manner = Manner(model, not whole, prompting.check_answers is not None, extra)
    manner = sounding.declared(protocol, endpoint, manner)
    stream = Streaming(protocol.dialect)
    if whole:
        stream = Streaming(protocol.dialect, limits.SECONDS, limits.MESSAGE_BYTES)
    delivery = Delivery(stream, words=WORDS)
    exact = any(it.output for it in asked)
    counting = any(it.prompt for it in asked) or bool(prompting.prompt_tokens)

    def encoded(scale: Scale, manner: Manner) -> list[Request]:
        return _requests(protocol, talks(scale), manner, protocol.path_from(endpoint))

    @functools.cache
    def fit(server: Endpoint, timeout_s: float) -> Sequence[Request]:
        job = sounding.job_of(server, delivery, timeout_s)
        fitted, scale = sounding.sounded(protocol, manner, job, exact, counting)
        same = (fitted, scale) == (manner, Scale())
        return list(requests) if same else encoded(scale, fitted)

    fits = not protocol.inputs and (counting or (exact and protocol.optional))
    unfitted = functools.partial(encoded, Scale(), manner)
    requests: Sequence[Request] = _Deferred(unfitted) if fits and order else unfitted()
    judge, batch = protocol.judge, prompting.batch
    return Workload(
        protocol.transport,
        requests,
        name,
        payload="prompts",
        batch=batch,
        judge=judge and (lambda _, reply: judge(reply, batch)),
        order=order,
        delivery=replace(delivery, transcripts=prompting.check_answers or 0),
        whole=whole,
        lengths=asked,
        recheck=bool(prompting.check_answers),
        fit=fit if fits else None,
    )


def _requests(
    protocol: Protocol, talks: Iterable[Talk], manner: Manner, path: str
) -> list[Request]:
    requests: list[Request] = []
    for talk in talks:
        for turn, ask in enumerate(composing.conversation([ask for ask, _ in talk]), 1):
            follows = len(requests) + 1 if turn < len(talk) else None
            requests.append(replace(protocol.encode(ask, manner), path=path, next=follows))
    return requests


def _check(protocol: Protocol, given: Prompting) -> None:
    bounds = (
        ("--turns", given.turns, 1, MOST_TURNS),
        ("--shared-prefix", given.shared_prefix, 0, lengths.MOST_TOKENS),
        ("--check-answers", given.check_answers, 0, MOST_CHECKED),
        ("--batch", given.batch, 1, MOST_BATCH),
    )
    for name, value, least, most in bounds:
        limits.within(name, least if value is None else value, least, most)
    if protocol.judge:
        unfit = given.first_of("output_tokens", "turns", "check_answers") or (
            "--stream" if given.stream else None
        )
    else:
        # The engine repeats an answer only inside JSON.
        unfit = given.first_of("batch", *["turns"] * (protocol.transport == "grpc"))
    if unfit:
        raise InputError(f"{unfit} does not apply to {protocol.name}. Leave it out.")
    if given.data and given.prompt_tokens:
        raise InputError("give --data or --prompt-tokens, but not both.")
    if given.verbatim and not given.data:
        raise InputError("--verbatim needs prompts of your own. Give --data.")


def _extra(given: Prompting) -> Mapping[str, Any]:
    try:
        text = given.extra if isinstance(given.extra, str) else json.dumps(dict(given.extra or {}))
    except (TypeError, ValueError) as error:
        raise InputError(f"extra is not a JSON object: {error}.") from None
    extra = files.parse_json(text.encode(errors="replace"), "--extra")
    if not isinstance(extra, Mapping):
        raise InputError("""--extra must be a JSON object, as in '{"top_p": 0.9}'.""")
    if extra.get("n") not in (None, 1):
        raise InputError("--extra asks for several answers, whose chunks would mix. Leave out n.")
    if given.check_answers and extra.get("temperature"):
        raise InputError("--check-answers needs a temperature of 0. Leave it out of --extra.")
    return extra


def _scenario(protocol: Protocol, given: Prompting) -> Talks:
    turns, count = given.turns or 1, max(VARIETY // given.batch // (given.turns or 1), 20)
    sizes = {"--prompt-tokens": given.prompt_tokens, "--output-tokens": given.output_tokens}
    prompts, outputs = (
        () if text is None else lengths.drawn(name, str(text), count * turns, given.seed)
        for name, text in sizes.items()
    )
    shape = Shape(prompts, outputs, given.shared_prefix or 0, turns, given.batch)
    if given.data:
        asks = reading.read(given.data, MOST_PROMPTS + 1)
        if len(asks) > MOST_PROMPTS:
            note(f"only the first {MOST_PROMPTS:,} prompts of {given.data} are used.")
        if protocol.judge:
            asks = [Ask((composing.said("user", *it.prompt.parts),)) for it in asks]
        fresh = not given.verbatim
        return functools.partial(scenario.users, asks[:MOST_PROMPTS], shape, fresh)
    if not scenario.fits_prefix(shape):
        note("--shared-prefix is longer than --prompt-tokens, so it comes on top of them.")
        longer = [it + shape.shared * (not n % turns) for n, it in enumerate([*prompts] * turns)]
        shape = replace(shape, prompt_tokens=longer[: max(turns, len(prompts))])
    return functools.partial(scenario.made_up, shape)


def _traced(
    protocol: Protocol, given: Prompting, trace: Trace
) -> tuple[Talks, Sequence[Lengths], Sequence[int]]:
    """The conversations, their lengths, and the one that each arrival sends."""
    shared = ["shared_prefix"] * bool(trace.blocks)
    if unfit := given.first_of("data", "turns", "batch", *shared):
        raise InputError(f"the trace's lengths make the prompts. Leave out {unfit}.")

    def column(name: str, text: str | None, own: Sequence[int], default: int) -> Iterable[int]:
        """An option overrules the trace."""
        drawn = lengths.drawn(name, str(text), VARIETY, given.seed) if text else ()
        limits.within("a length in the trace", max(own, default=0), 0, lengths.MOST_TOKENS)
        return itertools.cycle(drawn) if drawn else own or itertools.repeat(default)

    prompts = column(
        "--prompt-tokens", given.prompt_tokens, trace.prompt_tokens, scenario.DEFAULT_TOKENS
    )
    outputs = column(
        "--output-tokens", given.output_tokens, () if protocol.judge else trace.output_tokens, 0
    )
    blocks = trace.blocks if trace.prompt_tokens else ()
    runs = composing.shared_runs(blocks) if blocks else itertools.repeat(())
    rows, order = dict[tuple[Lengths, composing.Runs], int](), []
    for _, prompt, output, own in zip(
        range(trace.replay.count), prompts, outputs, runs, strict=False
    ):
        order.append(rows.setdefault((Lengths(max(prompt, 1), output or None), own), len(rows)))
        if len(rows) > MOST_TRACED:
            raise InputError(
                f"the trace has over {MOST_TRACED:,} requests of different lengths. Replay its "
                f"first {len(order) - 1:,}, or give --prompt-tokens and --output-tokens."
            )
    size = composing.block_size(trace.prompt_tokens, blocks) if blocks else 0
    talks = functools.partial(scenario.traced, list(rows), size, given.shared_prefix or 0)
    return talks, [it for it, _ in rows], order

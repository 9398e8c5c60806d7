"""Deployments that are sent the user's own bodies, or prompts, and not a model's tensors.

Their keys become the options of `load`, and `asked.prepare` does the rest.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from servemark.catalog import llm
from servemark.catalog.llm import lengths
from servemark.catalog.protocols import AS_GIVEN, OF_LANGUAGE, PROTOCOLS, TRANSPORTS
from servemark.catalog.stacks import STACKS
from servemark.core import units
from servemark.core.errors import InputError
from servemark.core.wire import Endpoint, parse_url, parse_urls
from servemark.experiment import access, asked, language
from servemark.experiment.asked import Asked
from servemark.experiment.options import EndpointOptions
from servemark.experiment.spec import (
    OF_BODIES,
    OF_PROMPTS,
    OF_REQUESTS,
    DeploymentSpec,
    LoadKeys,
    LoadSpec,
    Spec,
)
from servemark.measure import replays
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.planned import Deployment, Setup

PAYLOAD, PROMPTS = "body", "prompts"
LEVELS = ("concurrency", "rate", "stage", "trace")
PREFIX_PROMPT_TOKENS = 512
_UNSTARTED = "127.0.0.1:0"
"""Stands for the address of a server that we have yet to start. Nothing is sent there."""


def protocols_of(table: DeploymentSpec) -> list[str]:
    """Empty for a table that is sent tensors."""
    stack = STACKS[table.stack]
    if stack.generates:
        return table.protocol or list(stack.protocols[:1])
    if stack.runtimes or table.protocol:
        return [it for it in table.protocol or () if it not in PROTOCOLS and not stack.runtimes]
    return [parse_url(table.url).transport if table.url else "http"]


def keys_of(spec: Spec, table: DeploymentSpec) -> LoadSpec:
    """`[load]`, with the table's own keys in their place."""
    own = {key: getattr(table, key) for key in table.model_fields_set & {*LoadKeys.model_fields}}
    if own.keys() & {*LEVELS}:
        own = dict.fromkeys(LEVELS) | own
    if "duration" in own:
        own = {"requests": None} | own
    return spec.load.model_copy(update=own)


def taken_by(table: DeploymentSpec) -> set[str]:
    """Which of the keys about requests mean something to it."""
    spoken = protocols_of(table)
    given = OF_BODIES if any(it in AS_GIVEN for it in spoken) else ()
    prompts = OF_PROMPTS if any(it in OF_LANGUAGE for it in spoken) else ()
    return {*given, *prompts, *(("stream", "silence") if spoken else ())}


def misplaced(key: str) -> str:
    if key in OF_PROMPTS:
        return f"this key needs a language model's protocol: {', '.join(OF_LANGUAGE)}."
    return 'this key goes with stack = "endpoint" or "command", and no `protocol`.'


def _part(folder: Path, part: str) -> str:
    name, _, value = part.partition("=")
    return f"{name}=@{folder / value[1:]}" if value.startswith("@") else part


def options_of(spec: Spec, table: DeploymentSpec, folder: Path) -> EndpointOptions:
    """All but the protocol and the load. Paths are relative to `folder`, the file's own."""
    keys, taken = keys_of(spec, table), taken_by(table)
    given: dict[str, Any] = {key: getattr(keys, key) for key in OF_REQUESTS if key in taken}
    if "data" in taken and not given["data"]:
        given["data"] = spec.data
    given |= {key: getattr(keys, key) for key in ("trace", "speed", "http2")}
    for key in ("bodies", "expect", "data", "trace"):
        given[key] = folder / name if (name := given.get(key)) else None
    given["body"] = [folder / it if isinstance(it, str) else it for it in given.get("body") or ()]
    given["form"] = [_part(folder, it) for it in given.get("form") or ()]
    if STACKS[table.stack].generates:
        given |= language.usual_lengths(given)
    named = table.model_name or (Deployment.model_name if STACKS[table.stack].generates else None)
    reach = {"url": table.url, "model_name": named, "seed": spec.seed}
    return EndpointOptions.of(given | reach | access.options_of(table, folder))


@dataclass(frozen=True)
class Asking:
    """What one table's deployments are sent, and how they are reached. None of it is stored."""

    options: EndpointOptions
    path: str | None = None
    """On a server that we start."""
    _prepared: dict[object, Asked] = field(default_factory=dict, compare=False)

    @cached_property
    def trace(self) -> replays.Trace | None:
        file = self.options.trace
        return replays.read(file, self.options.speed) if file else None

    @property
    def endpoint(self) -> Endpoint:
        """Of a server that is running already."""
        it = self.options
        assert isinstance(it.headers, Mapping)
        return parse_urls(it.url, asked.tls_of(it), tuple(it.headers.items()), it.http2)[0]

    def options_for(self, setup: Setup) -> EndpointOptions:
        unstarted = f"{TRANSPORTS[setup.protocol]}://{_UNSTARTED}{self.path or ''}"
        options = replace(self.options, url=self.options.url or [unstarted])
        if not setup.load.replay:
            options = replace(options, trace=None, speed=None)
        if setup.protocol in AS_GIVEN:
            return replace(options, model_name=None)
        name = options.model_name or (None if self.options.url else Deployment.model_name)
        options = replace(options, protocol=setup.protocol, batch=setup.batch, model_name=name)
        if setup.study != "prefix":
            return options
        if options.data:
            raise InputError("the caching study makes up its prompts. Leave out `data`.")
        length = options.prompt_tokens or str(PREFIX_PROMPT_TOKENS)
        shortest = min(lengths.drawn("prompt_tokens", length, 1000, 0))
        shared = min(round(shortest * units.parse_share(setup.repeats or 0)), shortest - 1)
        return replace(options, prompt_tokens=length, shared_prefix=shared or None)

    def of(self, setup: Setup) -> Asked:
        """Refuses what is wrong, with no word to the server. Its load is not the setup's."""
        key = setup.protocol, setup.batch, setup.repeats, bool(setup.load.replay)
        if key not in self._prepared:
            self._prepared[key] = prepared = asked.prepare(options := self.options_for(setup))
            if (options.ignore or options.tolerance is not None) and not prepared.workload.judge:
                raise InputError("`ignore` and `tolerance` need a reply to compare with: `expect`.")
        return self._prepared[key]

    def aimed(self, setup: Setup, server: Server) -> tuple[Server, Workload]:
        """The server with the path and the headers that the requests go with."""
        (wanted, *_), workload, _ = self.of(setup)
        server = at(server, wanted)
        if setup.protocol in OF_LANGUAGE and not (self.options.url or self.options.model_name):
            # Only now can it say what its model is called.
            url = [server.endpoints[wanted.transport][0].url]
            workload = asked.prepare(replace(self.options_for(setup), url=url, model_name=None))[1]
        return server, workload

    def probe(self, setup: Setup, server: Server) -> tuple[Server, Workload]:
        """What a starting server answers once it is ready. Writing an answer would take long."""
        if setup.protocol in AS_GIVEN:
            return self.aimed(setup, server)
        wanted = self.of(setup).endpoints[0]
        protocol = llm.spoken_at(wanted, setup.protocol)
        listing = protocol.base_of(wanted).at(protocol.listing).path
        path = STACKS[setup.deployment.stack].health or listing
        return at(server, replace(wanted, path="/")), language.health(path)


def at(server: Server, wanted: Endpoint) -> Server:
    """Reached as `wanted` says, but at its own address."""
    found = server.endpoints[wanted.transport]
    placed = [replace(wanted, host=it.host, port=it.port) for it in found]
    return replace(server, endpoints={wanted.transport: placed})

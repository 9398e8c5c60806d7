"""Expands one `[[deployment]]` table into deployments, and says which cannot run."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from pydantic import ValidationError

from servemark.catalog import stacks
from servemark.catalog.models.model import Model
from servemark.catalog.protocols import PROTOCOLS, TRANSPORTS
from servemark.catalog.runtimes import PORTABLE, RUNTIMES
from servemark.catalog.stacks import STACKS
from servemark.core.errors import InputError, unknown
from servemark.core.wire import parse_url
from servemark.experiment import language, own_requests
from servemark.experiment.reader import option_error
from servemark.experiment.spec import OF_REQUESTS, DeploymentSpec
from servemark.records.planned import Deployment
from servemark.records.variants import ORIGINAL

_AXES = ("cores", "workers", "threads", "replicas", "max_batch", "cache")
_OF_ENDPOINTS = ("pid", "prometheus", "cacert", "cert", "key", "insecure")


def mistake(spec: DeploymentSpec) -> tuple[str, str] | None:
    """A key that contradicts the others, and what is wrong with it."""
    stack = STACKS[spec.stack]
    for key, owner in (("command", "command"), ("url", "endpoint")):
        if bool(getattr(spec, key)) != (spec.stack == owner):
            return key, f'this key goes with stack = "{owner}", which requires it.'
    for key in _OF_ENDPOINTS:
        if getattr(spec, key) and not spec.url:
            return key, 'this key goes with stack = "endpoint".'
    if any("?" in url for url in (spec.url or "", spec.prometheus or "")):
        return "url", "it is stored with the results, so it may hold no query."
    if stack.runtimes and spec.runtime and spec.runtime not in stack.runtimes:
        return "runtime", unknown(f"{stack.name} runtime", spec.runtime, stack.runtimes)
    if spec.url:
        try:
            transport = parse_url(spec.url).transport
        except InputError as error:
            return "url", str(error)
        if any(TRANSPORTS[name] != transport for name in spec.protocol or ()):
            return "url", f"a {transport} URL cannot carry {', '.join(spec.protocol or ())}."
    return _mistake_in_requests(spec)


def _mistake_in_requests(spec: DeploymentSpec) -> tuple[str, str] | None:
    own = own_requests.protocols_of(spec)
    if own and spec.protocol and own != spec.protocol:
        return "protocol", f"{own[0]} carries no model's tensors. Give it a table of its own."
    for key in OF_REQUESTS:
        if getattr(spec, key) is not None and key not in own_requests.taken_by(spec):
            return key, own_requests.misplaced(key)
    if spec.command and "triton-stream" in own:
        return "protocol", 'start Triton yourself, and give it as stack = "endpoint".'
    if spec.path and not (own and spec.command):
        return "path", 'this key goes with stack = "command", for bodies or prompts.'
    for key in ("headers", "http2"):
        if getattr(spec, key) and not (spec.url or (own and spec.command)):
            return (
                key,
                'this key goes with stack = "endpoint", or a command sent bodies or prompts.',
            )
    if spec.context and not STACKS[spec.stack].generates:
        return "context", 'this key goes with stack = "llamacpp".'
    return None


def expand(spec: DeploymentSpec, model: Model) -> Iterator[Deployment]:
    """One for each combination of the settings that are given as lists."""
    stack = STACKS[spec.stack]
    usable = [runtime for runtime in stack.runtimes if RUNTIMES[runtime].format in model.exports]
    variant = [model.variant] * (model.variant != ORIGINAL)
    # A table that names the original's runtime has its other variants too.
    named = None if variant and usable and spec.runtime not in usable else spec.runtime
    runtime = named or next(iter([*usable, *stack.runtimes]), "unknown")
    default_name = (
        f"{runtime} + {stack.name}" if stack.runtimes and not stack.generates else stack.name
    )
    if spec.url:
        endpoint = parse_url(spec.url)
        route = endpoint.path.rstrip("/") if own_requests.protocols_of(spec) else ""
        default_name = endpoint.address + route
    name = spec.name or default_name
    # Our own runtimes are part of this package, and an endpoint runs where it runs.
    python = (spec.python or model.python) if runtime in PORTABLE or spec.command else None
    axes: dict[str, Any] = {key: getattr(spec, key) or [0] for key in _AXES}
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        chosen |= language.usual_size(spec, chosen["cores"]) if stack.generates else {}
        settings = (_describe(key, chosen[key]) for key in axes if len(axes[key]) > 1)
        varied = ", ".join([*variant, *settings])
        chosen["workers"] = chosen["workers"] or max(1, chosen["cores"] // chosen["threads"])
        yield Deployment(
            f"{name} ({varied})" if varied else name,
            stack.name,
            runtime,
            **chosen,
            batch_wait_s=float(spec.batch_wait),
            device=spec.device,
            model_name=spec.model_name or Deployment.model_name,
            command=tuple(spec.command),
            url=spec.url,
            pid=spec.pid,
            prometheus=spec.prometheus,
            startup_timeout_s=spec.startup_timeout,
            python=str(python) if python else None,
            variant=model.variant,
            steady=spec.steady and stack.compiler is not None,
            context=spec.context or 0,
        )


def _describe(key: str, value: int) -> str:
    return f"{key} {('off', 'on')[value] if isinstance(value, bool) else value}"


def protocols_of(deployment: Deployment, model: Model) -> list[str]:
    """Those of the stack's protocols that can carry the model, or else all of them."""
    offered = STACKS[deployment.stack].speaks(deployment.runtime)
    return [name for name in offered if not _unfit(name, model)] or list(offered)


def _unfit(protocol: str, model: Model) -> str | None:
    if protocol not in PROTOCOLS:
        return None
    return "it takes prompts" if model.language else PROTOCOLS[protocol].unfit(model.signature)


def obstacle(deployment: Deployment, protocol: str, model: Model, batch: int = 1) -> str | None:
    """Why this deployment cannot serve this model over this protocol."""
    stack = STACKS[deployment.stack]
    if model.failure:
        return f"the variant {model.variant} failed: {model.failure}"
    if (spoken := stack.speaks(deployment.runtime)) and protocol not in spoken:
        where = f" with {deployment.runtime}" if protocol in stack.protocols else ""
        return f"{stack.name} does not speak {protocol}{where}; it speaks {', '.join(spoken)}"
    if stack.runtimes and RUNTIMES[deployment.runtime].format not in model.exports:
        return f"the {deployment.runtime} runtime cannot load {model.name}" + (
            f" as {model.variant}" * (model.variant != ORIGINAL)
        )
    if model.language and deployment.context > model.language.context:
        return (
            f"a slot would need a context of {deployment.context:,} tokens, and {model.name} holds "
            f"{model.language.context:,}. Use shorter prompts or answers"
        )
    if reason := _unfit(protocol, model):
        return f"{protocol} cannot carry {model.name}: {reason}"
    return stack.cannot_serve(model) or stacks.obstacle(deployment, model.signature, batch)


def single(options: Mapping[str, Any], model: Model) -> tuple[Deployment, list[str]]:
    """One deployment from command-line options, and its protocols with the chosen one first."""
    try:
        spec = DeploymentSpec.model_validate(options)
    except ValidationError as error:
        raise option_error(error) from None
    if not STACKS[spec.stack].runtimes:
        raise InputError(f"--stack {spec.stack} is a server of your own. Start it yourself.")
    if wrong := mistake(spec):
        raise InputError(f"--{wrong[0]}: {wrong[1]}")
    [deployment] = expand(spec, model)
    if model.language and not deployment.context:
        deployment = replace(
            deployment, context=min(language.SERVED_CONTEXT, model.language.context)
        )
    protocols = list(dict.fromkeys([*(spec.protocol or ()), *protocols_of(deployment, model)]))
    if reason := obstacle(deployment, protocols[0], model):
        raise InputError(f"{reason}.")
    return deployment, protocols

"""Expands one `[[deployment]]` table into deployments, and says which cannot run."""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

from pydantic import ValidationError

from servemark import stacks
from servemark.core.errors import InputError, unknown
from servemark.core.records import Deployment
from servemark.core.wire import parse_url
from servemark.experiment.reader import option_error
from servemark.experiment.spec import DeploymentSpec
from servemark.models.model import Model
from servemark.protocols import PROTOCOLS
from servemark.stacks import STACKS
from servemark.stacks.recipe import ARTIFACT_FORMATS

_AXES = ("cores", "workers", "threads", "replicas", "max_batch", "cache")
_OF_ENDPOINTS = ("pid", "prometheus", "headers", "cacert", "cert", "key", "insecure")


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
    if not stack.runtimes and not spec.protocol:
        return "protocol", "say which protocol your server speaks."
    if stack.runtimes and spec.runtime and spec.runtime not in stack.runtimes:
        return "runtime", unknown(f"{stack.name} runtime", spec.runtime, stack.runtimes)
    if spec.url:
        try:
            transport = parse_url(spec.url).transport
        except InputError as error:
            return "url", str(error)
        if any(PROTOCOLS[name].transport != transport for name in spec.protocol or ()):
            return "url", f"a {transport} URL cannot carry {', '.join(spec.protocol or ())}."
    return None


def expand(spec: DeploymentSpec, model: Model) -> Iterator[Deployment]:
    """One for each combination of the settings that are given as lists."""
    stack = STACKS[spec.stack]
    usable = (runtime for runtime in stack.runtimes if ARTIFACT_FORMATS[runtime] in model.exports)
    runtime = spec.runtime or next(usable, stack.runtimes[0] if stack.runtimes else "unknown")
    default_name = f"{runtime} + {stack.name}" if stack.runtimes else stack.name
    name = spec.name or (parse_url(spec.url).address if spec.url else default_name)
    axes: dict[str, Any] = {key: getattr(spec, key) or [0] for key in _AXES}
    for values in product(*axes.values()):
        chosen = dict(zip(axes, values, strict=True))
        varied = ", ".join(_describe(key, chosen[key]) for key in axes if len(axes[key]) > 1)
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
        )


def _describe(key: str, value: int) -> str:
    return f"{key} {('off', 'on')[value] if isinstance(value, bool) else value}"


def protocols_of(deployment: Deployment, model: Model) -> list[str]:
    """Those of the stack's protocols that can carry the model, or else all of them."""
    offered = STACKS[deployment.stack].protocols
    fitting = [name for name in offered if not PROTOCOLS[name].unfit(model.signature)]
    return fitting or list(offered)


def obstacle(deployment: Deployment, protocol: str, model: Model, batch: int = 1) -> str | None:
    """Why this deployment cannot serve this model over this protocol."""
    stack = STACKS[deployment.stack]
    if stack.protocols and protocol not in stack.protocols:
        return f"{stack.name} does not speak {protocol}; it speaks {', '.join(stack.protocols)}"
    if stack.runtimes and ARTIFACT_FORMATS[deployment.runtime] not in model.exports:
        return f"the {deployment.runtime} runtime cannot load {model.name}"
    if reason := PROTOCOLS[protocol].unfit(model.signature):
        return f"{protocol} cannot carry {model.name}: {reason}"
    return stacks.obstacle(deployment, model.signature, batch)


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
    protocols = list(dict.fromkeys([*(spec.protocol or ()), *protocols_of(deployment, model)]))
    if reason := obstacle(deployment, protocols[0], model):
        raise InputError(f"{reason}.")
    return deployment, protocols

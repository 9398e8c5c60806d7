"""The catalogue of stacks: each folder here, and each that another package offers."""

import pkgutil
import re
import sys
from importlib import import_module, metadata
from pathlib import Path

from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.recipe import Stack
from servemark.catalog.runtimes import IN_PYTHON, RUNTIMES
from servemark.core.errors import choose
from servemark.core.tensors import Signature
from servemark.hosting import interpreters
from servemark.records.planned import Deployment


def _offered(entry: metadata.EntryPoint, taken: dict[str, Stack]) -> Stack:
    stack = entry.load()
    if not isinstance(stack, Stack):
        raise TypeError(f"{entry.value} is not a servemark.plugins.Stack")
    if stack.name in taken:
        raise ValueError(f"there is a stack named {stack.name} already")
    if not (stack.bundle and stack.runtimes and stack.protocols):
        raise ValueError("it must have a recipe, a runtime and a protocol")
    for runtime in stack.runtimes:
        choose("runtime", runtime, RUNTIMES)
    for protocol in stack.protocols:
        transport = choose("protocol", protocol, PROTOCOLS).transport
        if not {transport, "any"} & set(stack.ports):
            raise ValueError(f"it has no {transport} port for {protocol}")
    for pins in stack.pins:
        pins.read_text()
    return stack


def _discover() -> dict[str, Stack]:
    folders = (import_module(it.name) for it in pkgutil.iter_modules(__path__, f"{__name__}."))
    found = {folder.STACK.name: folder.STACK for folder in folders}
    for entry in metadata.entry_points(group="servemark.stacks"):
        try:
            stack = _offered(entry, found)
            found[stack.name] = stack
        except (Exception, SystemExit) as error:  # Another package may raise anything.
            cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
            package = entry.dist.name if entry.dist else entry.module
            print(
                f"warning: the stack {entry.name} is left out ({cause}). "
                f"Update or uninstall the package {package}.",
                file=sys.stderr,
            )
    return dict(sorted(found.items(), key=lambda item: (item[1].rank, item[0])))


STACKS = _discover()


def obstacle(
    deployment: Deployment, signature: Signature | None = None, batch: int = 1
) -> str | None:
    """Why this deployment cannot run here, with these settings or this model, and the remedy."""
    stack = STACKS[deployment.stack]
    if not stack.runtimes:
        return None
    # It becomes a folder's name, and a word in configuration files.
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", deployment.model_name):
        return "a model's name on a server takes only letters, digits, '.', '_' and '-'"
    if deployment.cache and not stack.caches:
        others = " or ".join(other.name for other in STACKS.values() if other.caches)
        return f"{stack.name} has no response cache. Leave cache out, or use {others}"
    if deployment.max_batch and not stack.batches:
        return f"{stack.name} has no dynamic batching. Leave max_batch out"
    unfit = _unfit(stack, deployment, signature, batch) if signature else None
    return (
        unfit or _no_device(stack, deployment) or stack.lacks() or _not_installed(stack, deployment)
    )


def _not_installed(stack: Stack, deployment: Deployment) -> str | None:
    if not deployment.python or stack.native:
        return None
    python = Path(deployment.python)
    modules = (*stack.modules(), *RUNTIMES[deployment.runtime].modules)
    return interpreters.lacks(python, modules, stack.requirements())


def _no_device(stack: Stack, deployment: Deployment) -> str | None:
    if deployment.device == "cpu":
        return None
    if deployment.device not in RUNTIMES[deployment.runtime].devices and not stack.uses_gpu:
        able = ", ".join(it for it in IN_PYTHON if deployment.device in RUNTIMES[it].devices)
        return f"the {deployment.runtime} runtime cannot use a GPU. Leave device out, or use {able}"
    # The second is the driver's node under WSL.
    if not (Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()):
        return "this machine has no NVIDIA GPU, or no driver for it. Leave device out"
    return None


def _unfit(stack: Stack, deployment: Deployment, signature: Signature, batch: int) -> str | None:
    specs = (*signature.inputs, *signature.outputs)
    if deployment.max_batch and (
        fixed := [spec for spec in specs if spec.shape[:1] != (-1,) or not spec.per_row]
    ):
        return (
            f"dynamic batching needs a first axis of any size, unlike {fixed[0]}. "
            "Leave max_batch out, or export the model with a variable batch size"
        )
    return stack.unfit(deployment, signature, batch)

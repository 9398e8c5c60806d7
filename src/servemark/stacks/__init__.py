"""The catalogue of stacks. A stack says what it accepts and gives a launch recipe."""

import re
from pathlib import Path

from servemark.core.records import Deployment
from servemark.core.tensors import Signature
from servemark.servers.runtimes import GPU_RUNTIMES
from servemark.stacks import fastapi, grpcio, mlserver, own, tfserving, tonic, torchserve, triton
from servemark.stacks.recipe import Stack

STACKS: dict[str, Stack] = {
    stack.name: stack
    for stack in (
        grpcio.STACK,
        tonic.STACK,
        fastapi.STACK,
        torchserve.STACK,
        tfserving.STACK,
        triton.STACK,
        mlserver.STACK,
        own.COMMAND,
        own.ENDPOINT,
    )
}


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
    return unfit or _no_device(stack, deployment) or stack.lacks()


def _no_device(stack: Stack, deployment: Deployment) -> str | None:
    if deployment.device == "cpu":
        return None
    if deployment.runtime not in GPU_RUNTIMES and stack is not tfserving.STACK:
        able = " or ".join(GPU_RUNTIMES)
        return f"the {deployment.runtime} runtime cannot use a GPU. Leave device out, or use {able}"
    # The second is the driver's node under WSL.
    if not (Path("/dev/nvidiactl").exists() or Path("/dev/dxg").exists()):
        return "this machine has no NVIDIA GPU, or no driver for it. Leave device out"
    return None


def _unfit(stack: Stack, deployment: Deployment, signature: Signature, batch: int) -> str | None:
    specs = (*signature.inputs, *signature.outputs)
    if deployment.max_batch and (fixed := [spec for spec in specs if spec.shape[:1] != (-1,)]):
        return (
            f"dynamic batching needs a first axis of any size, unlike {fixed[0]}. "
            "Leave max_batch out, or export the model with a variable batch size"
        )
    return stack.unfit(deployment, signature, batch)

"""What a deployment needs before it can start: the model's artifact, and an environment."""

import sys
from collections.abc import Sequence
from pathlib import Path

from servemark import environments
from servemark.core import units
from servemark.core.errors import ServemarkError
from servemark.core.records import Deployment
from servemark.models import local, open_model
from servemark.models.model import Model
from servemark.stacks import STACKS, obstacle
from servemark.stacks.recipe import ARTIFACT_FORMATS, Stack


class Artifacts:
    """Exports a model once per format."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder = model, folder
        self._written: dict[str, Path] = {}

    def for_runtime(self, runtime: str) -> Path:
        kind = ARTIFACT_FORMATS.get(runtime, next(iter(self.model.exports)))
        if kind not in self._written:
            (self._folder / kind).mkdir(parents=True, exist_ok=True)
            self._written[kind] = self.model.exports[kind](self._folder / kind)
        return self._written[kind]


def parts(deployment: Deployment, requirements: Sequence[str] = ()) -> tuple[str, ...]:
    """The pins of the environment that the deployment needs; none if the package's own will do."""
    stack, runtime, device = STACKS[deployment.stack], deployment.runtime, deployment.device
    if not stack.pins or (stack.bundled and local.runs_here(runtime, requirements, device)):
        return ()
    if runtime in ("linfa", "numba"):
        # They are part of servemark, and need none of what a model asks for its other exports.
        return ()
    gpu_build = runtime == "onnxruntime" and device != "cpu"
    return tuple(dict.fromkeys([*stack.pins, f"{runtime}-gpu" if gpu_build else runtime]))


def install(deployment: Deployment, model: Model) -> Path:
    """Downloads whatever the deployment needs, once. Gives the Python that its server runs on."""
    if reason := obstacle(deployment, model.signature):
        raise ServemarkError(f"{deployment.name} cannot run: {reason}.")
    STACKS[deployment.stack].prepare(deployment)
    needed = parts(deployment, model.requirements)
    return environments.provision(needed, model.requirements) if needed else Path(sys.executable)


def status(stack: Stack) -> str:
    """For the built-in K-means model on the stack's first runtime."""
    deployment = Deployment(stack.name, stack.name, stack.runtimes[0])
    if reason := obstacle(deployment):
        return f"cannot run: {reason}"
    requirements = open_model("kmeans").requirements
    needed = parts(deployment, requirements)
    if needed and not environments.is_installed(needed, requirements):
        return (
            f"will install on first use (up to {units.size(environments.download_bytes(needed))})"
        )
    return "ready"

"""What a deployment needs before it can start: the model's artifact, an environment, a bundle."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servemark.catalog.models import open_model
from servemark.catalog.models.model import Model
from servemark.catalog.recipe import Site, Stack
from servemark.catalog.runtimes import RUNTIMES
from servemark.catalog.stacks import STACKS, obstacle
from servemark.core import units
from servemark.core.errors import ServemarkError
from servemark.hosting import environments
from servemark.hosting.bundle import Bundle
from servemark.hosting.locking import Lock, lock
from servemark.records.planned import Deployment


class Artifacts:
    """Exports a model once per format."""

    def __init__(self, model: Model, folder: Path) -> None:
        self.model, self._folder = model, folder
        self._written: dict[str, Path] = {}

    def for_runtime(self, runtime: str) -> Path:
        """A server of the user's own names no runtime, and gets the model's native format."""
        kind = RUNTIMES[runtime].format if runtime in RUNTIMES else next(iter(self.model.exports))
        if kind not in self._written:
            (self._folder / kind).mkdir(parents=True, exist_ok=True)
            self._written[kind] = self.model.exports[kind](self._folder / kind)
        return self._written[kind]


def parts(deployment: Deployment, requirements: Sequence[str] = ()) -> tuple[Path, ...]:
    """The pins of the environment that the deployment needs; none if the package's own will do."""
    stack, device = STACKS[deployment.stack], deployment.device
    if (stack.native and not stack.links_runtime) or not stack.runtimes:
        return ()
    runtime = RUNTIMES[deployment.runtime]
    if (stack.runs_here or not stack.pins) and runtime.runs_here(requirements, device):
        return ()
    return tuple(dict.fromkeys([*stack.pins, runtime.pins(device)]))


def uses_servemark(deployment: Deployment, model: Model) -> bool:
    """Whether the server imports parts of this package, of which an export then holds a copy."""
    pickled = model.subject is not None and "servemark" in model.subject.imported
    return pickled or RUNTIMES[deployment.runtime].built_in


def locked(deployment: Deployment, model: Model, python: Path) -> Lock:
    """All that the server needs of the Python that it runs on, at the versions found there."""
    stack, runtime = STACKS[deployment.stack], RUNTIMES[deployment.runtime]
    own = [] if runtime.built_in else environments.requirements([runtime.pins(deployment.device)])
    if stack.native:
        return lock(python, own if stack.links_runtime else (), dependencies=False)
    wanted = [*environments.requirements(stack.pins), *own]
    wanted += () if runtime.built_in else model.requirements
    modules = [*runtime.modules, *(model.subject.imported if model.subject else ())]
    return lock(python, wanted, modules, without=("servemark",))


def bundle(
    deployment: Deployment,
    artifacts: Artifacts,
    protocols: Sequence[str],
    python: Path = Path(sys.executable),
) -> Bundle:
    """One for all of the deployment's replicas, which `python` is to run."""
    stack, model = STACKS[deployment.stack], artifacts.model
    assert stack.bundle
    site = Site(deployment, model, artifacts.for_runtime(deployment.runtime), tuple(protocols))
    pins = locked(deployment, model, python).pins if stack.runtimes else ()
    return replace(stack.bundle(site), requirements=pins)


def install(deployment: Deployment, model: Model) -> Path:
    """Downloads whatever the deployment needs, once. Gives the Python that its server runs on."""
    if reason := obstacle(deployment, model.signature):
        raise ServemarkError(f"{deployment.name} cannot run: {reason}.")
    STACKS[deployment.stack].prepare(deployment)
    if deployment.python:
        return Path(deployment.python)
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

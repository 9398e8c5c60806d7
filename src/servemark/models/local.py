"""Runs a runtime or an exporter on this machine, in a process of its own and with no server."""

import importlib.metadata
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from servemark import environments, servers
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Signature, Tensors
from servemark.servers import exchange

_BUNDLED = ("sklearn", "linfa", "numba", "python")


def runs_here(runtime: str, requirements: Sequence[str] = (), device: str = "cpu") -> bool:
    """Whether servemark's own environment has all that this takes."""
    extra = runtime == "onnxruntime" and device == "cpu" and importlib.util.find_spec(runtime)
    return (runtime in _BUNDLED or bool(extra)) and all(map(_installed, requirements))


def _installed(specifier: str) -> bool:
    wanted = Requirement(specifier)
    if wanted.marker and not wanted.marker.evaluate():
        return True
    try:
        version = importlib.metadata.version(wanted.name)
    except importlib.metadata.PackageNotFoundError:
        return False
    return not (wanted.url or wanted.extras) and wanted.specifier.contains(version, True)


def pinned(package: str) -> str:
    """The requirement for the very version that is installed here."""
    return f"{package}=={importlib.metadata.version(package)}"


def python_for(runtime: str, requirements: Sequence[str] = ()) -> Path:
    if runs_here(runtime, requirements):
        return Path(sys.executable)
    return environments.provision([runtime], requirements)


def execute(python: Path, *arguments: str | Path, env: Mapping[str, str] | None = None) -> None:
    """Libraries chatter as they load, so their output is shown only if the program fails."""
    done = subprocess.run(
        [python, "-P", *arguments],
        env={**os.environ, "PYTHONPATH": "", **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    if done.returncode:
        tail = "\n".join(done.stdout.splitlines()[-12:])
        raise ServemarkError(f"the model's process ended with status {done.returncode}:\n{tail}")


@dataclass(frozen=True)
class Subject:
    """A model file and what it takes to load it. See `servers/offline.py` for the other side."""

    name: str
    runtime: str
    artifact: Path | Mapping[str, str]
    """A file, or the content of a JSON one."""
    requirements: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)

    def describe(self) -> dict[str, Any]:
        """What the model says of its own inputs."""
        return self._run("describe", Signature((), ()), [])[0]

    def attempt(self, signature: Signature, inputs: Sequence[Tensors]) -> list[Tensors | str]:
        """For each input, whatever the model gives, or else its complaint."""
        report, outputs = self._run("attempt", signature, inputs)
        return [error or it for error, it in zip(report["errors"], outputs, strict=True)]

    def answer(self, signature: Signature, inputs: Sequence[Tensors]) -> list[Tensors]:
        report, outputs = self._run("answer", signature, inputs)
        if error := next(filter(None, report["errors"]), None):
            raise InputError(f"{self.name} fails on an input: {error}. Check the data and batch.")
        return outputs

    def _run(
        self, task: str, signature: Signature, inputs: Sequence[Tensors]
    ) -> tuple[dict[str, Any], list[Tensors]]:
        python = python_for(self.runtime, self.requirements)
        with tempfile.TemporaryDirectory(prefix="servemark-") as name:
            folder, artifact = Path(name), self.artifact
            if not isinstance(artifact, Path):
                (folder / "artifact.json").write_text(json.dumps(artifact))
                artifact = folder / "artifact.json"
            config = {
                **asdict(signature),
                "runtime": self.runtime,
                "artifact": str(artifact),
                "options": dict(self.options),
            }
            (folder / "model.json").write_text(json.dumps(config))
            (folder / "servemark_servers").symlink_to(Path(servers.__file__).parent)
            exchange.write(folder / "inputs", inputs)
            env = {"PYTHONPATH": name}
            execute(python, "-m", "servemark_servers.offline", task, folder, env=env)
            report = json.loads((folder / "report.json").read_text())
            if "unloadable" in report:
                raise UnloadableError(self.name, report)
            return report, exchange.read(folder / "outputs")


class UnloadableError(InputError):
    def __init__(self, name: str, report: Mapping[str, Any]) -> None:
        hint = " Name its package in the model's requirements." if report["missing"] else ""
        if "__main__" in report["unloadable"]:
            hint = " Define that in a module beside the file, not in the script that saves it."
        super().__init__(f"cannot load {name}: {report['unloadable'].rstrip('.')}.{hint}")
        self.report = report

"""Runs a runtime or an exporter on this machine, in a process of its own and with no server."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from packaging.requirements import Requirement

from servemark.catalog import packing
from servemark.catalog.models import unloadable
from servemark.catalog.models.requirements import mentions
from servemark.catalog.runtimes import RUNTIMES, Converter
from servemark.codec import exchange
from servemark.core import secrets
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Signature, Tensors
from servemark.hosting.bundle import write_files


class CrashError(ServemarkError):
    pass


class RefusalError(InputError):
    """The model failed on one of several inputs."""

    def __init__(self, name: str, index: int, complaint: str) -> None:
        super().__init__(f"{name} fails on an input: {complaint}. Check the data and batch.")
        self.index, self.complaint = index, complaint


def _start(
    python: Path, arguments: Sequence[str | Path], env: Mapping[str, str], log: IO[bytes], *fds: int
) -> subprocess.Popen[bytes]:
    """Libraries chatter as they load, so their output is shown only if the program fails."""
    return subprocess.Popen(
        [python, *arguments],
        env={**os.environ, "PYTHONPATH": "", "PYTHONSAFEPATH": "1", **env},
        stdin=subprocess.DEVNULL,
        stdout=log,
        stderr=log,
        pass_fds=fds,
    )


def _crash(process: subprocess.Popen[bytes], log: IO[bytes]) -> CrashError:
    status = process.wait()
    log.seek(0)
    tail = "\n".join(log.read().decode(errors="replace").splitlines()[-12:])
    return CrashError(f"the model's process ended with status {status}:\n{_discreet(tail)}")


def _discreet(complaint: str) -> str:
    """A model inherits the environment, and its error may quote a credential from there."""
    return secrets.hide(complaint, secrets.in_environment())


def execute(python: Path, *arguments: str | Path, env: Mapping[str, str] | None = None) -> None:
    with tempfile.TemporaryFile() as log, _start(python, arguments, env or {}, log) as process:
        try:
            if process.wait():
                raise _crash(process, log)
        finally:
            process.kill()


Ask = Callable[[str, Signature, Sequence[Tensors]], tuple[dict[str, Any], list[Tensors]]]
"""Gives a task's report and outputs. `describe` is what the model says of its own inputs;
`attempt` takes whatever it returns; `answer` holds that to the signature, as a server does;
`read` lists the files that it has read so far, and the packages that it has imported."""


@dataclass(frozen=True)
class Subject:
    """A model file and what it takes to load it. See `guest/offline.py` for the other side."""

    name: str
    runtime: str
    artifact: Path | Mapping[str, str]
    """A file, or the content of a JSON one."""
    requirements: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    python: Path | None = None
    """The user's own interpreter. Without one, an environment is made."""
    imported: tuple[str, ...] = ()
    """The top-level modules that it was seen to import."""

    @property
    def is_function(self) -> bool:
        return RUNTIMES[self.runtime].in_place

    @property
    def is_graph(self) -> bool:
        return RUNTIMES[self.runtime].loads_onnx

    @property
    def converter(self) -> Converter | None:
        return RUNTIMES[self.runtime].converter

    def needing(self, *requirements: str) -> "Subject":
        """Adds each package that is not yet named. The user's own interpreter is taken as it is."""
        found = self.requirements
        for requirement in () if self.python else requirements:
            found += () if mentions(found, Requirement(requirement).name) else (requirement,)
        return replace(self, requirements=found)

    def answer(self, signature: Signature, inputs: Sequence[Tensors]) -> list[Tensors]:
        with self.running() as ask:
            report, outputs = ask("answer", signature, inputs)
        for index, complaint in enumerate(report["errors"]):
            if complaint:
                raise RefusalError(self.name, index, complaint)
        return outputs

    @contextlib.contextmanager
    def running(self) -> Iterator[Ask]:
        """One process for several questions, since a library takes seconds to import."""
        runtime = RUNTIMES[self.runtime]
        python = self.python or runtime.python(self.requirements)
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="servemark-")))
            artifact, log = self.artifact, stack.enter_context(tempfile.TemporaryFile())
            if not isinstance(artifact, Path):
                (folder / "artifact.json").write_text(json.dumps(artifact))
                artifact = folder / "artifact.json"
            write_files(packing.code(), folder)
            ours, theirs = map(stack.enter_context, socket.socketpair())
            arguments = [
                "-m",
                f"{packing.PACKAGE}.guest.offline",
                str(folder),
                str(theirs.fileno()),
            ]
            env = {"PYTHONPATH": str(folder)}
            process = stack.enter_context(_start(python, arguments, env, log, theirs.fileno()))
            stack.callback(process.kill)
            theirs.close()

            def ask(
                task: str, signature: Signature, inputs: Sequence[Tensors]
            ) -> tuple[dict[str, Any], list[Tensors]]:
                about = {
                    "runtime": self.runtime,
                    "loader": packing.loader(runtime),
                    "decodes_images": runtime.decodes_images,
                    "artifact": artifact,
                    "options": dict(self.options),
                }
                text = json.dumps([task, asdict(signature) | about], default=str)
                (folder / "task.json").write_text(text)
                exchange.write(folder / "inputs", inputs)
                with contextlib.suppress(ConnectionError):
                    if ours.send(b"?") and ours.recv(1):
                        report = json.loads((folder / "report.json").read_text())
                        if "unloadable" in report:
                            cause = unloadable.message(self.name, report, self.python)
                            raise InputError(_discreet(cause))
                        if errors := report.get("errors"):
                            report["errors"] = [it and _discreet(it) for it in errors]
                        return report, exchange.read(folder / "outputs")
                raise _crash(process, log)

            yield ask

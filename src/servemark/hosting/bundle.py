"""A bundle: all that one server is, with nothing of this machine in it.

Where it listens, which Python runs it and where it lies are placeholders, which are filled as it
starts. The server also gets each as the environment variable of that name.
"""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from servemark.core.wire import Endpoint
from servemark.hosting import supervisor

PYTHON, FOLDER = "${SERVEMARK_PYTHON}", "${SERVEMARK_FOLDER}"
HOST, URL_HOST = "${SERVEMARK_HOST}", "${SERVEMARK_URL_HOST}"
"""The second has brackets around an IPv6 address."""
SCRATCH = "${SERVEMARK_SCRATCH}"
"""An empty folder for each start."""
CPUS = "${SERVEMARK_CPUS}"
"""The process tree is pinned to these. A container needs telling."""
ORIGIN = "${SERVEMARK_ORIGIN}"
"""The user's own folder, for code that may read anything beside it."""


def port(purpose: str) -> str:
    return f"${{SERVEMARK_PORT_{purpose.upper()}}}"


@dataclass(frozen=True)
class Bundle:
    command: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str | bytes | Path] = field(default_factory=dict)
    """By path in its folder: the content, or a file or folder to take it from."""
    settings: Mapping[str, str] = field(default_factory=dict)
    """Every choice that could move a number, for the report."""
    requirements: tuple[str, ...] = ()
    """Of the Python that runs it: every package that it needs, at the version that it has."""
    cwd: str = SCRATCH
    outside: Mapping[str, Path] = field(default_factory=dict)
    """By placeholder, what stays in the user's own folders. `start` is given these."""

    def write(self, folder: Path) -> None:
        launch = {"command": self.command, "env": dict(self.env), "cwd": self.cwd}
        requirements = "".join(f"{line}\n" for line in self.requirements)
        own = {"bundle.json": json.dumps(launch, indent=2), "requirements.txt": requirements}
        write_files({**self.files, **own}, folder)


def write_files(files: Mapping[str, str | bytes | Path], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not isinstance(content, Path):
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        elif content.is_dir():
            shutil.copytree(content, folder / name, copy_function=_take)
        else:
            _take(content, folder / name)


def _take(source: str | Path, target: str | Path) -> None:
    """A hard link costs nothing, but cannot reach another file system."""
    try:
        os.link(Path(source).resolve(), target)
    except OSError:
        shutil.copy(source, target)


@contextlib.contextmanager
def start(
    folder: Path,
    python: Path,
    outside: Mapping[str, Path],
    log: Path | None,
    cpus: Sequence[int] = (),
    host: str = "127.0.0.1",
    ports: Mapping[str, int] | None = None,
) -> Iterator[supervisor.Process]:
    """Runs the bundle that was written to `folder`."""
    launch = json.loads((folder / "bundle.json").read_text())
    with tempfile.TemporaryDirectory(prefix="servemark-") as scratch:
        values = {
            PYTHON: python,
            FOLDER: folder.absolute(),
            HOST: host,
            URL_HOST: Endpoint("http", host, 0).address.rpartition(":")[0],
            SCRATCH: scratch,
            CPUS: ",".join(map(str, cpus)),
            **{port(purpose): number for purpose, number in (ports or {}).items()},
            **outside,
        }

        def fill(text: str) -> str:
            return re.sub(r"\$\{\w+\}", lambda it: str(values.get(it[0], it[0])), text)

        env = {name.strip("${}"): str(value) for name, value in values.items()}
        env |= {name: fill(value) for name, value in launch["env"].items()}
        command, cwd = list(map(fill, launch["command"])), Path(fill(launch["cwd"]))
        with supervisor.supervise(command, cwd, log, cpus, env) as process:
            yield process


def thread_limits(threads: int) -> dict[str, str]:
    """Numerical libraries read these once, as they load."""
    pools = ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA")
    return {f"{pool}_NUM_THREADS": str(threads) for pool in pools}

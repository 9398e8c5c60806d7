"""Python environments for frameworks and runtimes, made by uv from tested pins, and cached.

Each file in `pins/` is one part: a requirements file whose first line is `# download: N MB`.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from uv import find_uv_bin

from servemark.core import units
from servemark.core.errors import ServemarkError

PINS = Path(__file__).with_name("pins")
PYTHON = "3.11" if sys.version_info < (3, 12) else "3.12"
"""Our own version, so that a pickle's libraries exist there too. MLServer stops at 3.12."""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "servemark")
    return Path(os.environ.get("SERVEMARK_CACHE") or default).absolute()


def download_bytes(parts: Sequence[str]) -> int:
    stated = (re.match(r"# download: (\d+) MB", _pins(part)) for part in parts)
    return sum(int(found[1]) for found in stated if found) * 10**6


def _pins(part: str) -> str:
    return (PINS / f"{part}.txt").read_text()


def _folder(parts: Sequence[str], extra: Sequence[str]) -> Path:
    recipe = "\n".join([PYTHON, *map(_pins, parts), *extra])
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    return cache_folder() / "environments" / "-".join([*parts, digest])


def is_installed(parts: Sequence[str], extra: Sequence[str] = ()) -> bool:
    folder = _folder(parts, extra)
    # The link to Python dangles if the interpreter was removed since.
    return (folder / "complete").exists() and (folder / "bin/python").exists()


def provision(parts: Sequence[str], extra: Sequence[str] = ()) -> Path:
    """The Python of an environment with these parts and `extra` requirements, made on first use.

    It counts only once it is marked complete, so an interrupted install is simply made again.
    """
    folder = _folder(parts, extra)
    python = folder / "bin/python"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed(parts, extra):
            return python
        what, size = " + ".join([*parts, *extra]), units.size(download_bytes(parts))
        print(f"Installing {what} into {folder}: up to about {size} to download.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        ours = f"{sys.version_info.major}.{sys.version_info.minor}"
        base = sys.executable if ours == PYTHON else PYTHON
        files = [f"--requirement={PINS / part}.txt" for part in parts]
        no_python = f"Put a python{PYTHON} on PATH, or let uv download one"
        for arguments, remedy in (
            (["venv", "--quiet", "--no-project", "--python", base, str(folder)], no_python),
            (
                ["pip", "install", "--python", str(python), *files, "--", *extra],
                "Check the network and the free disk space",
            ),
        ):
            # uv holds the lock too, so one that outlives a killed run is waited for.
            done = subprocess.run([find_uv_bin(), *arguments], stdout=2, pass_fds=[lock.fileno()])
            if done.returncode:
                raise ServemarkError(
                    f"uv could not install {what}; its reason is above. {remedy}, then run again."
                )
        (folder / "complete").touch()
    return python

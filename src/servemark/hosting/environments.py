"""Python environments for frameworks and runtimes, made by uv from tested pins, and cached.

Each part is a requirements file whose first line is `# download: N MB`.
"""

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from uv import find_uv_bin

from servemark.core import units
from servemark.core.errors import ServemarkError

PYTHON = "3.11" if sys.version_info < (3, 12) else "3.12"
"""Our own version, so that a pickle's libraries exist there too. MLServer stops at 3.12."""
_NEVER_BUILT = [f"--only-binary={name}" for name in ("numpy", "pandas", "scikit-learn", "scipy")]
"""A release with no wheel for this Python would compile for many minutes, and then fail."""


class InstallError(ServemarkError):
    pass


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "servemark")
    return Path(os.environ.get("SERVEMARK_CACHE") or default).absolute()


def made_once(folder: Path, name: str, write: Callable[[Path], object]) -> Path:
    """A file in a cached folder, which `write` fills if the file is not there.

    It is written aside and renamed when whole, so what was interrupted is simply made again.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_name(f"{folder.name}.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists():
            for stale in [folder, *folder.parent.glob(f"{folder.name}.partial-*")]:
                shutil.rmtree(stale, ignore_errors=True)
            # A name of its own, as the program of a killed run may still be writing.
            partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial-", dir=folder.parent))
            try:
                write(partial)
                partial.chmod(0o755)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder / name


def download_bytes(parts: Sequence[Path]) -> int:
    stated = (re.match(r"# download: (\d+) MB", part.read_text()) for part in parts)
    return sum(int(found[1]) for found in stated if found) * 10**6


def requirements(parts: Sequence[Path]) -> list[str]:
    lines = (line for part in parts for line in part.read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


def _folder(parts: Sequence[Path], extra: Sequence[str]) -> Path:
    recipe = "\n".join([PYTHON, *map(Path.read_text, parts), *extra])
    digest = hashlib.sha256(recipe.encode()).hexdigest()[:12]
    return cache_folder() / "environments" / "-".join([*(part.stem for part in parts), digest])


def is_installed(parts: Sequence[Path], extra: Sequence[str] = ()) -> bool:
    folder = _folder(parts, extra)
    # The link to Python dangles if the interpreter was removed since.
    return (folder / "complete").exists() and (folder / "bin/python").exists()


def provision(parts: Sequence[Path], extra: Sequence[str] = ()) -> Path:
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
        what = " + ".join([*(part.stem for part in parts), *extra])
        stated = download_bytes(parts)
        size = f": up to about {units.size(stated)} to download" if stated else ""
        print(f"Installing {what} into {folder}{size}.", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        ours = f"{sys.version_info.major}.{sys.version_info.minor}"
        base = sys.executable if ours == PYTHON else PYTHON
        files = [f"--requirement={part}" for part in parts]
        no_python = f"Put a python{PYTHON} on PATH, or let uv download one"
        for arguments, remedy in (
            (["venv", "--quiet", "--no-project", "--python", base, str(folder)], no_python),
            (
                ["pip", "install", "--python", str(python), *_NEVER_BUILT, *files, "--", *extra],
                "Check the network and the free disk space",
            ),
        ):
            # uv holds the lock too, so one that outlives a killed run is waited for.
            done = subprocess.run([find_uv_bin(), *arguments], stdout=2, pass_fds=[lock.fileno()])
            if done.returncode:
                raise InstallError(
                    f"uv could not install {what}; its reason is above. {remedy}, then run again."
                )
        (folder / "complete").touch()
    return python

"""An interpreter that the user already has. It is asked what it holds, and never installed into."""

import functools
import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from servemark.core.errors import InputError

OLDEST = (3, 10)
_ASK_S = 60
_PACKAGES = {
    "google.protobuf": "protobuf",
    "grpc": "grpcio",
    "grpc_health": "grpcio-health-checking",
    "grpc_reflection": "grpcio-reflection",
    "imblearn": "imbalanced-learn",
    "PIL": "pillow",
    "pytriton": "nvidia-pytriton",
    "sklearn": "scikit-learn",
    "sklego": "scikit-lego",
    "ts": "torchserve",
    "yaml": "pyyaml",
}
"""Where a package is not called what its module is."""
_SURVEY = """
import json, sys
found = {"python": sys.version_info[:2], "modules": [], "versions": {}}
if sys.version_info >= %r:
    from importlib import metadata, util
    for module in sys.argv[1:]:
        try:
            found["modules"] += [module] if util.find_spec(module) else []
        except ImportError:
            pass
    for it in metadata.distributions():
        found["versions"].setdefault(it.metadata["Name"] or "", it.version)
print(json.dumps(found))
""" % (OLDEST,)  # noqa: UP031


def find(given: str | Path) -> Path:
    """A program's path or name, or an environment's folder."""
    path = Path(given).expanduser()
    path = path / "bin/python" if path.is_dir() else path
    if not (found := shutil.which(path.absolute() if path.exists() else path)):
        raise InputError(
            f"--python: {given} is not a program. Give an interpreter, such as .venv/bin/python."
        )
    # Not resolved: a virtual environment is known by the place of its link.
    python = Path(found).absolute()
    if (version := tuple(_survey(python, ())["python"])) < OLDEST:
        raise InputError(
            f"--python: {given} is Python {version[0]}.{version[1]}. "
            f"Give one of {OLDEST[0]}.{OLDEST[1]} or later."
        )
    return python


def package_of(module: str) -> str:
    return _PACKAGES.get(module) or module.replace("_", "-")


def version_of(python: Path, package: str) -> str | None:
    return _versions(python).get(package)


def lacks(python: Path, modules: Iterable[str], requirements: Iterable[str] = ()) -> str | None:
    """What is missing from it, and the remedy."""
    wanted = tuple(dict.fromkeys(["numpy", *modules]))
    found = _survey(python, wanted)["modules"]
    missing = [package_of(module) for module in wanted if module not in found]
    for requirement in map(Requirement, requirements):
        version = version_of(python, canonicalize_name(requirement.name))
        if requirement.marker and not requirement.marker.evaluate():
            continue
        if version is None:
            missing.append(str(requirement))
        elif not requirement.specifier.contains(version, prereleases=True):
            missing.append(f"{requirement} (it has {version})")
    if not missing:
        return None
    them = "it" if len(missing) == 1 else "them"
    return f"{python} lacks {', '.join(missing)}. Install {them} there, or leave out --python"


def _versions(python: Path) -> Mapping[str, str]:
    return {canonicalize_name(name): it for name, it in _survey(python, ())["versions"].items()}


@functools.cache
def _survey(python: Path, modules: tuple[str, ...]) -> Mapping[str, Any]:
    try:
        # As servers are started: without our PYTHONPATH or working folder.
        done = subprocess.run(
            [python, "-c", _SURVEY, *modules],
            cwd="/",
            env={**os.environ, "PYTHONPATH": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ASK_S,
        )
        return dict(json.loads(done.stdout.splitlines()[-1]))
    except (OSError, ValueError, TypeError, IndexError, subprocess.TimeoutExpired):
        raise InputError(
            f"{python} does not run as Python. Give an interpreter, such as .venv/bin/python."
        ) from None

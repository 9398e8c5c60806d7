"""Reads the exact versions that a server runs on from the environment that it runs in."""

import functools
import json
import os
import subprocess
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging import markers
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from servemark.core.errors import ServemarkError

_SURVEY = """
import json, platform
from importlib import metadata
found = []
for it in metadata.distributions():
    head = it.metadata
    tops = {line.split(",")[0].split("/")[0] for line in (it.read_text("RECORD") or "").split()}
    found.append({
        "name": head["Name"] or "",
        "version": head["Version"],
        "requires": it.requires or [],
        "modules": [top.split(".")[0] for top in tops if not top.endswith("-info")]
        + (it.read_text("top_level.txt") or "").split(),
        # conda's builds also note the folder that they came from.
        "direct": bool(it.read_text("direct_url.json"))
        and "conda" not in (it.read_text("INSTALLER") or ""),
    })
print(json.dumps({"python": platform.python_version(), "packages": found}))
"""


@dataclass(frozen=True)
class Lock:
    python: str
    """As in `3.11`."""
    pins: tuple[str, ...]
    unlisted: tuple[str, ...]
    """Packages that came from a folder or a URL. An index may hold another of the same name."""


@functools.cache
def _survey(python: Path) -> tuple[str, Mapping[str, Any]]:
    env = {**os.environ, "PYTHONPATH": ""}
    done = subprocess.run([python, "-c", _SURVEY], cwd="/", env=env, capture_output=True)
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ServemarkError(f"{python} cannot list its packages: {cause}")
    told = json.loads(done.stdout.splitlines()[-1])
    # Of two copies, the first on the path is the one that is imported.
    return told["python"], {canonicalize_name(it["name"]): it for it in told["packages"][::-1]}


def _needed(lines: Iterable[str], python: str, extra: str = "") -> Iterable[tuple[str, str]]:
    """Each package's name, once plainly and once for each extra that is asked of it."""
    where = {
        "python_full_version": python,
        "python_version": python.rpartition(".")[0],
        "extra": extra,
    }
    for line in lines:
        try:
            wanted = Requirement(line)
            applies = not wanted.marker or wanted.marker.evaluate(where)
        except (InvalidRequirement, markers.UndefinedComparison):
            continue
        if applies:
            yield from ((canonicalize_name(wanted.name), it) for it in ("", *wanted.extras))


def lock(
    python: Path,
    requirements: Iterable[str],
    modules: Collection[str] = (),
    dependencies: bool = True,
    without: Collection[str] = (),
) -> Lock:
    """Of these requirements and the packages that hold these modules, as far as it has them."""
    version, installed = _survey(python)
    waiting = [*_needed(requirements, version)]
    waiting += [(name, "") for name, it in installed.items() if {*it["modules"]} & {*modules}]
    reached: set[tuple[str, str]] = set()
    while waiting:
        name, extra = wanted = waiting.pop()
        if name in installed and name not in without and wanted not in reached:
            reached.add(wanted)
            waiting += _needed(installed[name]["requires"], version, extra) if dependencies else ()
    names = sorted({name for name, _ in reached})
    return Lock(
        version.rpartition(".")[0],
        tuple(f"{name}=={installed[name]['version']}" for name in names),
        tuple(name for name in names if installed[name]["direct"]),
    )

"""Packages for an interpreter that is not to be changed: they go into a cached folder beside it."""

import hashlib
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from uv import find_uv_bin

from servemark.hosting import environments, interpreters

_SHARED = ("numpy", "scipy", "scikit-learn", "protobuf", "ml-dtypes", "typing-extensions", "onnx")
"""Where the interpreter has one of these, its own is imported, so the rest must suit that."""


def provision(python: Path, parts: Sequence[Path]) -> list[Path]:
    """What to add to the end of its `sys.path`: nothing if it has these packages already.

    A pin is taken as the newest version allowed, since an old model needs old libraries.
    """
    pins = [pin.replace("==", "<=") for pin in environments.requirements(parts)]
    lacking = [pin for pin in pins if not interpreters.version_of(python, Requirement(pin).name)]
    if not lacking:
        return []
    held = [f"{name}=={it}" for name in _SHARED if (it := interpreters.version_of(python, name))]
    recipe = json.dumps([str(python.resolve()), lacking, held])
    name = f"{parts[-1].stem}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}"

    def install(folder: Path) -> None:
        print(f"Installing {', '.join(lacking)} beside {python}, not into it.", file=sys.stderr)
        (folder / "held.txt").write_text("\n".join(held))
        options = ["--quiet", "--only-binary=:all:", f"--constraint={folder / 'held.txt'}"]
        command = ["pip", "install", f"--python={python}", f"--target={folder}", *options]
        if subprocess.run([find_uv_bin(), *command, "--", *lacking], stdout=2).returncode:
            raise environments.InstallError(
                f"uv could not install {', '.join(lacking)} for {python}; its reason is above. "
                "Check the network and the free disk space, then run again."
            )

    folder = environments.cache_folder() / "overlays" / name
    return [environments.made_once(folder, "held.txt", install).parent]

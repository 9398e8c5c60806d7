"""How to reach a server of the user's own. None of it is stored with the results."""

import os
import re
from pathlib import Path
from typing import Any

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.experiment.spec import DeploymentSpec


def options_of(spec: DeploymentSpec, folder: Path) -> dict[str, Any]:
    """`folder` is the experiment file's, which its paths are relative to."""
    named = {key: getattr(spec, key) for key in ("cacert", "cert", "key")}
    found = {key: (folder / name).absolute() for key, name in named.items() if name}
    for file in found.values():
        files.check_size(file, limits.CONFIG_BYTES)
    headers = {name: _filled(name, value) for name, value in spec.headers.items()}
    return {**found, "insecure": spec.insecure, "headers": headers}


def _filled(header: str, value: str) -> str:
    """`${NAME}` keeps a token out of a file that is under version control."""

    def variable(match: re.Match[str]) -> str:
        if not os.environ.get(match[1]):
            raise InputError(f"header {header} uses {match[0]}, which is not set. Export it.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", variable, value)

"""Runs the programs in `exporters/`, and keeps what is slow to make."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path

from servemark.catalog.models import local
from servemark.catalog.runtimes import RUNTIMES
from servemark.hosting import environments

EXPORTERS = Path(__file__).with_name("exporters")
HUB_PINS = EXPORTERS / "huggingface.txt"
GRAPHS = {"onnx": "onnx", "torch": "torchscript", "savedmodel": "savedmodel"}
"""What the exporters write for each artifact format."""
_FORMATS = {
    "weights": (HUB_PINS, "weights.npz"),
    "onnx": (EXPORTERS / "onnx-export.txt", "model.onnx"),
    "torchscript": (RUNTIMES["torch"].pins(), "model.pt"),
    "savedmodel": (RUNTIMES["tensorflow"].pins(), "savedmodel"),
    "savedmodel-image": (RUNTIMES["tensorflow"].pins(), "savedmodel"),
}
"""The pins of the environment that writes each, and what the result is called."""


def export(program: str, kind: str, source: str | Path, folder: Path, python: Path | None) -> Path:
    """`python` is the user's own interpreter, which spares making an environment."""
    pins, name = _FORMATS[kind]
    here = kind == "onnx" and importlib.util.find_spec("onnx")
    python = Path(sys.executable) if here else python or environments.provision([pins])
    local.execute(python, EXPORTERS / f"{program}.py", kind, source, folder / name)
    return folder / name


def cached_export(
    program: str, kind: str, source: Callable[[], str | Path], python: Path | None = None
) -> Path:
    """Made once for each version of the program and its pins."""
    pins, name = _FORMATS[kind]
    recipe = [EXPORTERS / f"{program}.py", pins]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, recipe))).hexdigest()[:12]
    folder = environments.cache_folder() / "models" / f"{program}-{kind}-{version}"

    def write(partial: Path) -> None:
        given = source()
        print(f"Writing {folder}, once.", file=sys.stderr)
        export(program, kind, given, partial, python)

    return environments.made_once(folder, name, write)

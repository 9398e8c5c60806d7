"""Runs the programs in `exporters/`, and keeps what is slow to make."""

import fcntl
import hashlib
import importlib.util
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from servemark import environments
from servemark.models import local

EXPORTERS = Path(__file__).with_name("exporters")
_FORMATS = {
    "weights": ("huggingface", "weights.npz"),
    "onnx": ("onnx-export", "model.onnx"),
    "torchscript": ("torch", "model.pt"),
    "savedmodel": ("tensorflow", "savedmodel"),
    "savedmodel-image": ("tensorflow", "savedmodel"),
}
"""The pins of the environment that writes each, and what the result is called."""


def export(program: str, kind: str, source: str | Path, folder: Path) -> Path:
    pins, name = _FORMATS[kind]
    here = kind == "onnx" and importlib.util.find_spec("onnx")
    python = Path(sys.executable) if here else environments.provision([pins])
    local.execute(python, EXPORTERS / f"{program}.py", kind, source, folder / name)
    return folder / name


def cached_export(program: str, kind: str, source: Callable[[], str | Path]) -> Path:
    """Made once for each version of the program and its pins.

    It is written aside and renamed when whole, so an interrupted export is simply made again.
    """
    pins, name = _FORMATS[kind]
    recipe = [EXPORTERS / f"{program}.py", environments.PINS / f"{pins}.txt"]
    version = hashlib.sha256(b"".join(map(Path.read_bytes, recipe))).hexdigest()[:12]
    folder = environments.cache_folder() / "models" / f"{program}-{kind}-{version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / name).exists():
            given = source()
            print(f"Writing {folder}, once.", file=sys.stderr)
            for stale in [folder, *folder.parent.glob(f"{folder.name}.partial-*")]:
                shutil.rmtree(stale, ignore_errors=True)
            # A name of its own, as the exporter of a killed run may still be writing.
            partial = Path(tempfile.mkdtemp(prefix=f"{folder.name}.partial-", dir=folder.parent))
            export(program, kind, given, partial)
            partial.chmod(0o755)
            partial.rename(folder)
    return folder / name

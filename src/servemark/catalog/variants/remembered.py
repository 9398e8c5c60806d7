"""Keeps each measured fidelity in the cache, so that `serve` need not measure it again."""

import contextlib
import hashlib
import importlib.metadata
import json
from dataclasses import asdict, replace
from pathlib import Path

from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import FOR_ONNX
from servemark.catalog.variants.converting import digest_of
from servemark.core import files
from servemark.data import Dataset
from servemark.hosting import environments
from servemark.records.variants import Fidelity


def place(model: Model, variant: Model, data: Dataset | None, labels: str | None) -> Path:
    """Named by the two models, the rows, and the code that judges and runs a graph."""
    # A model's digest leaves out some of what it reads.
    read = [*model.files, *variant.files, FOR_ONNX.pins(), *Path(__file__).parent.glob("*.py")]
    installed = importlib.metadata.distributions(name=FOR_ONNX.name)
    key = [
        *([it.variant, it.digest, str(it.python)] for it in (model, variant)),
        [data and data.digest, labels, *(it.version for it in installed)],
        sorted(digest_of(file) for file in read if file.is_file()),
    ]
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
    return environments.cache_folder() / "variants" / f"fidelity-{name}.json"


def keep(file: Path, found: Fidelity) -> None:
    """Without its reason, which quotes an answer to one of the user's rows."""
    with contextlib.suppress(OSError):
        files.write_atomically(file, json.dumps(asdict(replace(found, reason=None))).encode())


def recall(file: Path) -> Fidelity | None:
    try:
        return Fidelity(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None

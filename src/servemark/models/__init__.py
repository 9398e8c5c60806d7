"""The catalogue of models: the built-in ones by name, and the user's by file."""

from pathlib import Path

from servemark.core.errors import InputError, unknown
from servemark.models import checksum, kmeans
from servemark.models.model import Model

BUILT_IN = {"kmeans": kmeans.built_in, "checksum": checksum.built_in}


def open_model(source: str) -> Model:
    if source in BUILT_IN:
        return BUILT_IN[source]()
    path = Path(source)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise InputError(f"{unknown('model', source, BUILT_IN)} Or give the path of a model file.")
    return kmeans.from_file(path)

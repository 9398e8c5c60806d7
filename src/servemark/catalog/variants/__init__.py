"""The other forms of a model: those that servemark converts it to, and the user's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servemark.catalog.models import columns, open_model, sources
from servemark.catalog.models.given import Given
from servemark.catalog.models.model import Model
from servemark.catalog.variants import converting
from servemark.catalog.variants.converting import INT8, ONNX
from servemark.core.errors import InputError, ServemarkError, unknown
from servemark.data import Dataset
from servemark.records.variants import ORIGINAL

NAMES = (ORIGINAL, ONNX, INT8)


def offered(model: Model) -> tuple[str, ...]:
    """The variants that are worth trying."""
    converts = model.subject is not None and model.subject.converter is not None
    quantises = model.neural and (converts or "onnx" in model.exports)
    return (ORIGINAL, *[ONNX] * converts, *[INT8] * quantises)


def parse(given: str) -> tuple[str, str | None]:
    """A variant's name, and its file if it is the user's own."""
    name, equals, file = given.partition("=")
    if not equals and name not in NAMES:
        raise InputError(f"{unknown('variant', name, NAMES)} Or give your own as NAME=FILE.")
    if equals and not (file and re.fullmatch(r"\w[\w.-]{0,39}", name)):
        raise InputError(
            f"the variant {given[:80]!r} is not NAME=FILE. A name has up to 40 letters, digits, "
            "'.', '_' and '-'."
        )
    if equals and name == ORIGINAL:
        raise InputError(f"{ORIGINAL!r} is the model itself. Give {file} another name.")
    return name, file or None


def parse_all(given: Sequence[str]) -> dict[str, str | None]:
    files: dict[str, str | None] = {}
    for name, file in map(parse, given):
        if files.setdefault(name, file) != file:
            raise InputError(f"two variants are called {name!r}. Give each its own name.")
    return files


def open_variant(model: Model, name: str, file: str | None, data: Dataset | None) -> Model:
    """Raises ServemarkError if it cannot be had. `data` calibrates convolutions for int8."""
    if name == ORIGINAL:
        return model
    made = _own(model, file, data) if file else converting.convert(model, name, data)
    return replace(made, variant=name)


def failed(model: Model, name: str, error: ServemarkError) -> Model:
    """It stands for a variant that cannot be had, so that its deployments can say why."""
    exports = {"onnx": next(iter(model.exports.values()))}
    image = model.as_image and failed(model.as_image, name, error)
    reason = str(error).rstrip(".\n")
    return replace(model, variant=name, failure=reason, exports=exports, as_image=image)


def _own(model: Model, file: str, data: Dataset | None) -> Model:
    """It is opened as the original was, with those of the options that suit its kind."""
    given = model.given or Given(data.path if data else None, python=model.python)
    found = sources.of_name(file, Given()) or sources.of_path(Path(file), Given())
    if found and found.subject.is_graph and not (model.subject and model.subject.is_graph):
        # The original's environment need not have ONNX Runtime.
        given = replace(given, requirements=(), python=None)
    method = given.method if found and found.guess is columns.guess else None
    return open_model(file, given.data, given.requirements, method, given.python, given.labels)

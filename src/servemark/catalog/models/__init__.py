"""The catalogue of models: the built-in ones by name, and the user's by file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from servemark.catalog.models import checksum, gguf, kmeans, resnet, samples
from servemark.catalog.models.model import Model
from servemark.catalog.models.requirements import expand
from servemark.codec import METHODS
from servemark.core import files, limits
from servemark.core.errors import InputError, unknown
from servemark.core.tensors import Signature, fixed_batch
from servemark.hosting import interpreters

BUILT_IN = {"kmeans": kmeans.built_in, "checksum": checksum.built_in, "resnet18": resnet.built_in}
NO_MODEL = Model("unknown", "", Signature((), ()), {"nothing": lambda folder: folder})
"""Behind a server of the user's own, which is sent their own requests."""


def open_model(
    source: str,
    data: Path | None = None,
    requirements: Sequence[str] = (),
    predict_with: str | None = None,
    python: str | Path | None = None,
    labels: str | None = None,
) -> Model:
    """`data` gives the signature where the model has none, and what sample inputs look like."""
    if predict_with and predict_with not in METHODS:
        raise InputError(f"--predict-with: {unknown('method', predict_with, METHODS)}")
    interpreter = interpreters.find(python) if python else None
    if source in BUILT_IN and predict_with in (None, "predict"):
        return BUILT_IN[source](interpreter)
    if gguf.is_gguf(source):
        if requirements or predict_with or python or labels:
            raise InputError(
                "llama.cpp runs a GGUF file. Leave out --requirements, --predict-with, --python "
                "and --labels."
            )
        return gguf.from_file(Path(source))
    # Imported late, like the data readers that they bring in.
    from servemark.catalog.models import sources, users
    from servemark.catalog.models.given import Given

    if source in BUILT_IN:
        raise users.methodless(source)
    if data:
        files.check_size(data, limits.DATA_BYTES)
    given = Given(data, expand(requirements), predict_with, interpreter, labels)
    path = Path(source)
    if found := sources.of_name(source, given):
        return users.open_found(found, given)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise InputError(f"{unknown('model', source, BUILT_IN)} Or give the path of a model file.")
    files.check_size(path, limits.DATA_BYTES)
    if found := sources.of_path(path, given):
        return users.open_found(found, given)
    if predict_with not in (None, "predict"):
        raise users.methodless(path.name)
    return kmeans.from_file(path, interpreter)


def from_signature(name: str, signature: Signature) -> Model:
    """A model on someone else's server: we can make inputs for it, but know no answers."""
    return Model(
        name,
        hashlib.sha256(repr(signature).encode()).hexdigest(),
        signature,
        exports={},
        # Its integers may be indexes or masks, and only 0 and 1 are safe as both.
        sample=samples.of_signature(signature.inputs, span=2),
        fixed_batch=fixed_batch(signature.inputs),
    )

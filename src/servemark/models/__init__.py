"""The catalogue of models: the built-in ones by name, and the user's by file."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from servemark.core import files, limits
from servemark.core.errors import InputError, unknown
from servemark.core.tensors import Signature
from servemark.models import checksum, functions, kmeans, resnet, samples
from servemark.models.model import Model
from servemark.models.requirements import expand

BUILT_IN = {"kmeans": kmeans.built_in, "checksum": checksum.built_in, "resnet18": resnet.built_in}

_FORMATS = {
    **dict.fromkeys((".onnx", ".ort"), "onnx"),
    **dict.fromkeys((".joblib", ".pkl", ".pickle", ".sav"), "joblib"),
    **dict.fromkeys((".pt", ".pth", ".ts", ".torchscript"), "torchscript"),
}
_SUPPORTED = (
    "Give an .onnx, .joblib, .pkl or TorchScript .pt file, a SavedModel folder, a K-means .json "
    "file, or a function as module:predict."
)


def open_model(source: str, data: Path | None = None, requirements: Sequence[str] = ()) -> Model:
    """`data` gives the signature where the model has none, and what sample inputs look like."""
    if source in BUILT_IN:
        return BUILT_IN[source]()
    # Imported late, like the data readers that it brings in.
    from servemark.models import users

    if function := functions.parse(source):
        return users.from_function(function, data, expand(requirements))
    path = Path(source)
    if not path.exists() and not path.suffix and len(path.parts) == 1:
        raise InputError(f"{unknown('model', source, BUILT_IN)} Or give the path of a model file.")
    files.check_size(path, limits.DATA_BYTES)
    if path.is_dir() or path.name == "saved_model.pb":
        return users.from_file("savedmodel", _saved_model(path), data, expand(requirements))
    suffixes = [suffix.lower() for suffix in path.suffixes]
    # joblib compresses by the name's ending, as in model.pkl.gz.
    compressed = suffixes[-1:] in ([".gz"], [".bz2"], [".xz"], [".z"])
    if kind := _FORMATS.get("".join(suffixes[-2:-1] if compressed else suffixes[-1:])):
        return users.from_file(kind, path, data, expand(requirements))
    if suffixes[-1:] in ([".keras"], [".h5"]):
        raise InputError(f"{path} is a Keras file. Make it a SavedModel with model.export(FOLDER).")
    if suffixes[-1:] != [".json"] and not _starts_as_json(path):
        raise InputError(f"{path} is not of a known model format. {_SUPPORTED}")
    return kmeans.from_file(path)


def _saved_model(path: Path) -> Path:
    """Like TensorFlow Serving, takes the highest of numbered versions."""
    folder = path if path.is_dir() else path.parent
    versions = [it.parent for it in folder.glob("*/saved_model.pb") if it.parent.name.isdecimal()]
    if (folder / "saved_model.pb").is_file():
        return folder
    if not versions:
        raise InputError(f"{path} is a folder without a saved_model.pb. {_SUPPORTED}")
    return max(versions, key=lambda it: int(it.name))


def _starts_as_json(path: Path) -> bool:
    if not path.is_file():  # A pipe can be read only once.
        return True
    try:
        with path.open("rb") as file:
            return file.read(4096).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def from_signature(name: str, signature: Signature) -> Model:
    """A model on someone else's server: we can make inputs for it, but know no answers."""
    batch = next((spec.shape[0] for spec in signature.inputs if spec.shape), -1)
    return Model(
        name,
        hashlib.sha256(repr(signature).encode()).hexdigest(),
        signature,
        exports={},
        # Its integers may be indexes or masks, and only 0 and 1 are safe as both.
        sample=samples.of_signature(signature.inputs, span=2),
        reference=lambda inputs: [{} for _ in inputs],
        compare=lambda *_: None,
        fixed_batch=batch if batch > 0 else None,
    )

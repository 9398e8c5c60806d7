"""The kinds of model that a user can name. In each table, the first row that fits is taken."""

import importlib.util
import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from servemark.catalog.models import boosters, functions, graphs, guesses, mlflow, pickles, text
from servemark.catalog.models.given import Found, Given
from servemark.catalog.models.local import Subject
from servemark.core.errors import InputError

SUPPORTED = (
    "Give an .onnx, .joblib, .pkl, .pt2 or TorchScript .pt file, an XGBoost, LightGBM or K-means "
    "file, a SavedModel, MLflow or text model's folder, hf:OWNER/NAME, or module:predict."
)
_HEAD_BYTES = 4096
_COMPRESSED = r"(\.(gz|bz2|xz|z|lzma))?"
"""joblib compresses by the name's ending, as in model.pkl.gz."""

Finder = Callable[[Path, Given], Found | None]
Test = Callable[[Path, bytes], object]
"""Is given a file and its first bytes."""


def of_name(source: str, given: Given) -> Found | None:
    """None for what may be a path."""
    return next(filter(None, (find(source, given) for find in _NAMES)), None)


def of_path(path: Path, given: Given) -> Found | None:
    """None for what may be a K-means file."""
    if path.is_dir() or path.name in ("saved_model.pb", "MLmodel"):
        folder = path if path.is_dir() else path.parent
        return next(find for fits, find in _FOLDERS if fits(folder))(folder, given)
    if not path.is_file():  # A pipe can be read only once.
        return None
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None
    return next(find for fits, find in _FILES if fits(path, head))(path, given)


def _hub(source: str, given: Given) -> Found | None:
    name = source.removeprefix("hf:")
    is_function = name.isidentifier() and Path("hf.py").exists()
    return None if name == source or is_function else text.from_hub(name, given)


def _function(source: str, given: Given) -> Found | None:
    if not (function := functions.parse(source)):
        return None
    name, parts = f"{function.module}:{function.name}", [*filter(None, [function.file])]
    subject = Subject(name, "python", function.artifact, given.requirements, python=given.python)
    return Found(subject, guesses.from_data, parts, export=function.export)


def _newest_version(folder: Path) -> Path | None:
    """Like TensorFlow Serving, takes the highest of numbered versions."""
    if (folder / "saved_model.pb").is_file():
        return folder
    versions = [it.parent for it in folder.glob("*/saved_model.pb") if it.parent.name.isdecimal()]
    return max(versions, key=lambda it: int(it.name), default=None)


def _saved_model(folder: Path, given: Given) -> Found:
    saved = (_newest_version(folder) or folder).absolute()
    parts = sorted(part for part in saved.rglob("*") if part.is_file())
    return Found(given.subject(saved, "tensorflow"), guesses.declared, parts)


def _onnx(path: Path, given: Given) -> Found:
    if not given.python and not importlib.util.find_spec("onnxruntime"):
        raise InputError(f"{path} needs the extra 'onnx': pip install '.[onnx]' in a clone.")
    guess = partial(guesses.declared, categories=partial(graphs.categories, path))
    parts = [part for part in (path, Path(f"{path}.data")) if part.is_file()]
    subject = given.subject(path, "onnxruntime")
    return Found(subject, guess, parts, beside=graphs.external_data(path))


def _torch(path: Path, given: Given) -> Found:
    """Told by the archive's members, before PyTorch is installed."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
    except (OSError, zipfile.BadZipFile):
        names = []
    if any(name.endswith("/constants.pkl") for name in names):
        return Found(given.subject(path, "torch"), guesses.from_data, [path])
    if any(re.search(r"models/[^/]+\.json$|serialized_exported_program", name) for name in names):
        subject = given.subject(path, "torch", exported=True)
        return Found(subject, guesses.declared, [path], warning=pickles.RUNS_CODE.format(".pt2"))
    raise InputError(
        f"{path} is not TorchScript or an exported program; torch.save keeps no code. Save the "
        "model with torch.export.save(torch.export.export(model, inputs), 'model.pt2')."
    )


def _starts(pattern: bytes) -> Test:
    return lambda _, head: re.match(pattern, head, re.DOTALL)


def _named(endings: str) -> Test:
    return lambda path, _: re.fullmatch(rf"(?is).+\.({endings}){_COMPRESSED}", path.name)


def _refuse(why: str) -> Finder:
    def refuse(path: Path, _: Given) -> None:
        raise InputError(f"{path} {why}")

    return refuse


_RETIRED = _refuse(
    "may be in XGBoost's retired binary format. Load it with XGBoost 2, and save it again as "
    ".json or .ubj."
)
_UNKNOWN_FOLDER = "is a folder without a saved_model.pb, an MLmodel or a tokenizer.json."
_NAMES = (_hub, _function)
_FOLDERS: tuple[tuple[Callable[[Path], object], Finder], ...] = (
    (lambda folder: (folder / "MLmodel").is_file(), mlflow.find),
    (_newest_version, _saved_model),
    (text.recognises, text.find),
    (lambda _: True, _refuse(f"{_UNKNOWN_FOLDER} {SUPPORTED}")),
)
_FILES: tuple[tuple[Test, Finder], ...] = (
    (
        _starts(b"version https://git-lfs"),
        _refuse("is a Git LFS pointer, not the model. Run git lfs pull."),
    ),
    (_starts(rb'\s*\{(\s*"|[LlIiU].{1,8})(learner|Config)'), boosters.xgboost),
    (_starts(rb"tree\r?\nversion="), boosters.lightgbm),
    (_named("onnx|ort"), _onnx),
    (_named("joblib|pkl|pickle|sav|skops"), pickles.find),
    (_named("pt|pt2|pth|ts|torchscript"), _torch),
    (
        _named("keras|h5"),
        _refuse("is a Keras file. Make it a SavedModel with model.export(FOLDER)."),
    ),
    (
        _starts(rb'.*"num_tree_per_iteration"|\s*\[\s*\{\s*"nodeid"|booster\[0\]'),
        _refuse("is a dump, which cannot be loaded. Write it with save_model."),
    ),
    (_starts(rb'\s*\{.*"learner"'), boosters.xgboost),
    (_starts(rb"\s*\{"), lambda *_: None),
    (_named("json"), lambda *_: None),
    (_starts(b"\x80"), pickles.find),
    (_starts(b"binf"), _RETIRED),
    (_named("xgb|bst"), _RETIRED),
    (_starts(b""), _refuse(f"is not of a known model format. {SUPPORTED}")),
)

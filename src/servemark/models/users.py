"""The user's own model. It is loaded in another process, by the very code that will serve it."""

import hashlib
import importlib.util
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from packaging.version import Version

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.data.source import Source, read_source
from servemark.models import comparison, guesses, local, probing
from servemark.models.functions import Function
from servemark.models.local import Subject
from servemark.models.model import Model
from servemark.models.requirements import mentions

_Guesser = Callable[[str, guesses.Description, Source | None], Iterator[guesses.Guess]]
_KINDS: Mapping[str, tuple[str, _Guesser]] = {
    "onnx": ("onnxruntime", guesses.declared),
    "savedmodel": ("tensorflow", guesses.declared),
    "joblib": ("sklearn", guesses.of_estimator),
    "torchscript": ("torch", guesses.from_data),
    "function": ("python", guesses.from_data),
}
_RUNS_CODE = (
    "Loading a joblib or pickle file runs any code that is in it. Use only files you trust."
)
_UNREPEATABLE = "{} answers the same input differently each time, so only shapes are checked."


def from_file(kind: str, path: Path, data: Path | None, requirements: Sequence[str]) -> Model:
    files.check_size(path, limits.DATA_BYTES)
    if kind == "onnx" and not importlib.util.find_spec("onnxruntime"):
        raise InputError(f"{path} needs the extra 'onnx': pip install '.[onnx]' in a clone.")
    if kind == "torchscript" and not _is_torchscript(path):
        raise InputError(
            f"{path} is not TorchScript. Save the model with torch.jit.script(model).save(FILE), "
            "or export it to ONNX."
        )
    whole = path.absolute()
    subject = Subject(path.name, _KINDS[kind][0], whole, tuple(requirements))
    # Served from where it is, since its weights may lie in other files beside it.
    return _open(kind, subject, lambda _folder: whole, _parts(kind, whole), data)


def from_function(function: Function, data: Path | None, requirements: Sequence[str]) -> Model:
    name = f"{function.module}:{function.name}"
    subject = Subject(name, "python", function.artifact, tuple(requirements))
    return _open("function", subject, function.export, [*filter(None, [function.file])], data)


def _is_torchscript(path: Path) -> bool:
    """Asked before installing PyTorch. `torch.save` writes a like archive, but no code."""
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith("/constants.pkl") for name in archive.namelist())
    except (OSError, zipfile.BadZipFile):
        return False


def _parts(kind: str, path: Path) -> list[Path]:
    found = path.rglob("*") if kind == "savedmodel" else [path, Path(f"{path}.data")]
    return sorted(part for part in found if part.is_file())


def _open(
    kind: str,
    subject: Subject,
    export: Callable[[Path], Path],
    parts: Sequence[Path],
    data: Path | None,
) -> Model:
    guess = _KINDS[kind][1]
    if guess is guesses.from_data and not data:
        raise guesses.needs_data(subject.name)
    source = read_source(data) if data else None
    subject, description = _unpickle(subject) if kind == "joblib" else (subject, subject.describe())
    probed = probing.probe(subject, guess(subject.name, description, source), source)
    digest = hashlib.sha256(repr((subject.name, subject.requirements, probed.signature)).encode())
    for part in parts:
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    notices = [_RUNS_CODE] * (kind == "joblib")
    notices += [_UNREPEATABLE.format(subject.name)] * (not probed.repeatable)
    batch = probed.signature.inputs[0].shape[0]
    return Model(
        subject.name,
        digest.hexdigest(),
        probed.signature,
        {kind: export},
        sample=probed.sample,
        reference=partial(subject.answer, probed.signature),
        compare=comparison.compare if probed.repeatable else lambda *_: None,
        requirements=subject.requirements,
        notice=" ".join(notices) or None,
        fixed_batch=batch if batch > 0 else None,
    )


def _unpickle(subject: Subject) -> tuple[Subject, dict[str, Any]]:
    """Adds the scikit-learn that wrote the file, since another may answer differently."""
    # Named columns reach the estimator as a data frame, and pipelines often hold pandas objects.
    subject = subject if mentions(subject.requirements, "pandas") else _with(subject, "pandas")
    if mentions(subject.requirements, "scikit-learn"):
        return subject, subject.describe()
    ours = _with(subject, local.pinned("scikit-learn"))
    try:
        description = ours.describe()
    except local.UnloadableError as error:
        if not error.report["other_sklearn"]:
            raise
        description = dict(error.report)
    if not (version := description["other_sklearn"]):
        return ours, description
    # Releases before this one were built for numpy 1, and not all of them say so.
    old = ["numpy<2"] if Version(version) < Version("1.4.2") else []
    subject = _with(subject, f"scikit-learn=={version}", *old)
    return subject, subject.describe()


def _with(subject: Subject, *requirements: str) -> Subject:
    return replace(subject, requirements=(*subject.requirements, *requirements))

"""Works out what a pickle needs from its bytes, without running it."""

import bz2
import gzip
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from joblib.compressor import BinaryZlibFile
from packaging.version import InvalidVersion, Version

from servemark.catalog.models import boosters, columns
from servemark.catalog.models.given import Found, Given
from servemark.catalog.models.requirements import mentions, pinned
from servemark.core import limits
from servemark.core.errors import InputError
from servemark.hosting import interpreters

RUNS_CODE = "Loading a {} file runs any code that is in it. Use only files you trust."
_LIBRARIES = (
    *("catboost", "category_encoders", "cloudpickle", "dill", "feature_engine", "imblearn"),
    *("lightgbm", "pyarrow", "sklego", "skrub", "xgboost"),
)
"""Only these are installed unasked: any other name in a file could be anyone's package."""
_LIBRARY = re.compile(
    rb'(?:c|\x8c.|"__module__": ")(%b)\.[a-z_]' % "|".join(_LIBRARIES).encode(), re.DOTALL
)
_SKLEARN = re.compile(rb"_sklearn_version.{0,5}?(?:\x8c(.)|X(.)\0\0\0)(\d[\w.+]{2,40})", re.DOTALL)
_SKOPS_SKLEARN = re.compile(rb'"_sklearn_version": \{[^{}]*?"content": "\\"([\w.+]+)')
_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZ": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x5d\x00": lzma.open,
    b"\x78": BinaryZlibFile,
}
_BLOCK, _OVERLAP = 16 * limits.MIB, 512


@dataclass
class _Marks:
    libraries: dict[str, None] = field(default_factory=dict)
    sklearn: Version | None = None
    xgboost: Version | None = None
    old_lightgbm: bool = False
    named_columns: bool = False


def find(path: Path, given: Given) -> Found:
    """Asks for the scikit-learn and XGBoost that wrote the file: another may answer differently."""
    marks, skops = _marks(path), path.suffix.lower() == ".skops"
    # Its own modules lie beside the file itself, and not beside a link to it.
    real = path.resolve() if path.resolve().suffix == path.suffix else path
    subject = replace(given.subject(real, "sklearn"), name=path.name)
    ours = pinned("scikit-learn")
    # Named columns reach the estimator as a data frame, and pipelines often hold pandas objects.
    needs = ["pandas", f"scikit-learn=={marks.sklearn}" if marks.sklearn else ours]
    old = marks.sklearn and marks.sklearn < Version("1.4.2")
    # Releases before this one were built for numpy 1, and not all of them say so.
    needs += ["numpy<2"] * bool(old and not mentions(given.requirements, "scikit-learn"))
    pins = {
        "xgboost": boosters.xgboost_requirement(marks.xgboost or boosters.XGBOOST),
        "lightgbm": "lightgbm<4" if marks.old_lightgbm else boosters.LIGHTGBM,
    }
    needs += [pins.get(it) or interpreters.package_of(it) for it in marks.libraries] + [
        "skops"
    ] * skops
    notes = []
    if given.python:
        modules = ["sklearn", "joblib", *["pandas"] * marks.named_columns, *marks.libraries]
        if reason := interpreters.lacks(given.python, modules):
            raise InputError(f"cannot load {path.name}: {reason}.")
        has = interpreters.version_of(given.python, "scikit-learn")
        if marks.sklearn and has and Version(has) != marks.sklearn:
            notes.append(
                f"{path.name} was written by scikit-learn {marks.sklearn}, but {given.python} has "
                f"{has}, which may answer differently."
            )
    warning = RUNS_CODE.format("skops" if skops else "joblib or pickle")
    return Found(
        subject.needing(*needs), columns.guess, [path], doubts=tuple(notes), warning=warning
    )


def _marks(path: Path) -> _Marks:
    marks = _Marks()
    try:
        for block in _blocks(path):
            marks.libraries |= dict.fromkeys(it.decode() for it in _LIBRARY.findall(block))
            marks.named_columns |= b"feature_names_in_" in block
            marks.old_lightgbm |= b"tree\nversion=v3\n" in block
            marks.sklearn = marks.sklearn or _sklearn_version(block)
            if "xgboost" in marks.libraries and (found := boosters.XGBOOST_VERSION.search(block)):
                marks.xgboost = boosters.xgboost_version(found)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(
            f"cannot load {path.name}: it is damaged or cut short ({error}). Copy or save it again."
        ) from None
    return marks


def _sklearn_version(block: bytes) -> Version | None:
    if found := _SKLEARN.search(block):
        text = found[3][: ord(found[1] or found[2])]
    elif found := _SKOPS_SKLEARN.search(block):
        text = found[1]
    try:
        return Version(text.decode()) if found else None
    except InvalidVersion:
        return None


def _blocks(path: Path) -> Iterator[bytes]:
    with _opened(path) as file:
        tail, total = b"", 0
        while block := file.read(_BLOCK):
            total += len(block)
            limits.within(
                f"the unpacked size of {path}, in bytes,", total, 0, 4 * limits.DATA_BYTES
            )
            yield tail + block
            tail = block[-_OVERLAP:]


def _opened(path: Path) -> IO[bytes]:
    with path.open("rb") as file:
        head = file.read(8)
    if head.startswith(b"PK\x03\x04"):
        archive = zipfile.ZipFile(path)
        if path.suffix.lower() == ".skops" and "schema.json" in archive.namelist():
            return archive.open("schema.json")
        raise InputError(
            f"cannot load {path.name}: it is a zip archive, not a pickle. If torch.save wrote it, "
            "save the model with torch.export.save as a .pt2 file."
        )
    opener = next((it for magic, it in _OPENERS.items() if head.startswith(magic)), open)
    opened: IO[bytes] = opener(str(path), "rb")
    return opened

"""Keeps sets of files in a results folder, each file once, and gives them back as they were.

Every file is named by its SHA-256, and so is the list that makes a set of them.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from servemark.core.errors import InputError

FOLDER = "bundles"


def digest_of(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with content.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_in(folder: Path, under: str = "") -> dict[str, Path]:
    found = (it for it in sorted(folder.rglob("*")) if it.is_file())
    return {str(Path(under, it.relative_to(folder))): it for it in found}


def _put(archive: Path, content: Path | bytes) -> str:
    """A copy and never a link, since a model is often retrained into the same file."""
    if not (target := archive / digest_of(content)).exists():
        archive.mkdir(exist_ok=True)
        partial = archive / f".{os.getpid()}.partial"
        try:
            if isinstance(content, bytes):
                partial.write_bytes(content)
            else:
                shutil.copyfile(content, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)
    return target.name


def keep(results: Path, files: Mapping[str, Path | bytes]) -> str:
    """Gives the digest of the whole set."""
    listed = {
        name: [_put(results / FOLDER, it), isinstance(it, Path) and os.access(it, os.X_OK)]
        for name, it in files.items()
    }
    return _put(results / FOLDER, json.dumps(listed, sort_keys=True).encode())


def _checked(results: Path, digest: str, what: str) -> Path:
    file = results / FOLDER / digest
    if not (file.is_file() and digest_of(file) == digest):
        raise InputError(
            f"{results / FOLDER} no longer holds {what} as it was measured. Copy the whole results "
            "folder again, or measure again with another --out."
        )
    return file


def restore(results: Path, digest: str, folder: Path) -> None:
    listed = json.loads(_checked(results, digest, "the bundle").read_bytes())
    for name, (own, executable) in listed.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise InputError(f"{results / FOLDER} is damaged: {name!r} lies outside its bundle.")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(_checked(results, own, repr(name)), folder / name)
        if executable:
            (folder / name).chmod(0o755)

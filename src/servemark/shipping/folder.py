"""Puts an export in place whole, and only where nothing of the user's is lost by it."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from servemark.core.errors import InputError
from servemark.hosting import archive

RECORD = "export.json"
_MADE_BY_SERVING = (".venv", "__pycache__")


def _digests(folder: Path) -> dict[str, str]:
    found = {}
    for place, folders, names in os.walk(folder):
        linked = [it for it in folders if Path(place, it).is_symlink()]
        folders[:] = [it for it in folders if it not in _MADE_BY_SERVING]
        for file in (Path(place, name) for name in (*names, *linked)):
            plain = file.is_file() and not file.is_symlink()
            found[str(file.relative_to(folder))] = archive.digest_of(file) if plain else ""
    return {name: found[name] for name in sorted(found) if name != RECORD}


def record(folder: Path, summary: Mapping[str, Any]) -> None:
    (folder / RECORD).write_text(json.dumps({**summary, "files": _digests(folder)}, indent=2))


def _check_replaceable(target: Path) -> None:
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    try:
        told = json.loads((target / RECORD).read_bytes())
        written, _ = dict(told["files"]), told["servemark"]
    except (OSError, ValueError, TypeError, KeyError):
        raise InputError(
            f"{target} exists and is not an export, so it is left alone. Give --to a new folder."
        ) from None
    for name, digest in _digests(target).items():
        if written.get(name) != digest:
            raise InputError(
                f"{name} in {target} was {'changed' if name in written else 'added'} after the "
                "export, so the folder is left alone. Give --to a new one."
            )


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """An empty folder, which becomes the target if the block ends well."""
    _check_replaceable(target)
    target = target.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        work = Path(tempfile.mkdtemp(prefix=".export-", dir=target.parent))
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}. Use another --to.") from None
    new, old = work / "new", work / "old"
    try:
        new.mkdir()
        yield new
        _check_replaceable(target)
        if target.exists():
            target.rename(old)
        new.rename(target)
    finally:
        if old.exists() and not target.exists():
            old.rename(target)
        shutil.rmtree(work, ignore_errors=True)

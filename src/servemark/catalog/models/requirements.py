"""A model's requirements, given as package specifiers or as requirements files."""

import importlib.metadata
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from servemark.core import files, limits
from servemark.core.errors import InputError

_INCLUDE = re.compile(r"(?:-r|--requirement)[ =]*(.+)")
_COMMENT_OR_HASH = re.compile(r"(^|\s)#.*|\s--hash[= ]\S+")


def expand(given: Sequence[str]) -> tuple[str, ...]:
    specifiers: list[str] = []
    read: set[Path] = set()
    for item in given:
        if item.lower().endswith((".txt", ".in")):
            specifiers += _read(Path(item), read)
        else:
            specifiers.append(_specifier(item, "requirement"))
    return tuple(dict.fromkeys(specifiers))


def pinned(package: str) -> str:
    """The requirement for the very version that is installed here."""
    return f"{package}=={importlib.metadata.version(package)}"


def mentions(specifiers: Sequence[str], package: str) -> bool:
    """A build such as xgboost-cpu stands for its package."""

    def plain(name: str) -> str:
        return canonicalize_name(name).removesuffix("-cpu").removesuffix("-gpu")

    return any(plain(Requirement(it).name) == plain(package) for it in specifiers)


def _read(path: Path, read: set[Path]) -> list[str]:
    if path.resolve() in read:
        return []
    read.add(path.resolve())
    limits.within("the number of requirements files", len(read), 1, limits.NESTING)
    specifiers = []
    for raw in re.sub(r"\\\r?\n", " ", files.read_text(path, limits.CONFIG_BYTES)).splitlines():
        line = _COMMENT_OR_HASH.sub("", raw).strip()
        if included := _INCLUDE.fullmatch(line):
            specifiers += _read(path.parent / included[1], read)
        elif line:
            specifiers.append(_specifier(line, f"{path}:"))
    return specifiers


def _specifier(text: str, where: str) -> str:
    try:
        return str(Requirement(text))
    except InvalidRequirement:
        raise InputError(
            f"{where} {text[:80]!r} is not a package specifier such as 'xgboost==3.0.0'. "
            "To use another index, set UV_INDEX."
        ) from None

"""Lays out, as a bundle's files, the model and the code that runs inside a server."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

from servemark.catalog.runtimes import Runtime

PACKAGE = "servemark_guest"
"""The copy has a name of its own, so that it hides no servemark that the server has installed."""
_ROOT = Path(__file__).parents[1]
_LOADERS = "catalog.runtimes.loaders"
_COPIED = ("codec", "guest", _LOADERS)
CONVERTERS = "catalog.variants.converters"
_IMPORT = re.compile(
    rf"^( *(?:from|import) )servemark(?=\.({'|'.join([*_COPIED, CONVERTERS])})\b)", re.MULTILINE
)


def loader(runtime: Runtime) -> str:
    return f"{PACKAGE}.{_LOADERS}.{runtime.loader}"


def code(handlers: Iterable[Path] = ()) -> dict[str, str]:
    """The shared modules keep their paths. Each handler goes to the top of the package."""
    shared = [it for name in _COPIED for it in _ROOT.joinpath(*name.split(".")).glob("*.py")]
    return {
        **{f"{PACKAGE}/{file.relative_to(_ROOT)}": _source(file) for file in shared},
        **{f"{PACKAGE}/{file.name}": _source(file) for file in handlers},
    }


def converters() -> dict[str, str]:
    """With the loaders, through which they read a model."""
    own = _ROOT.joinpath(*CONVERTERS.split(".")).glob("*.py")
    return code() | {f"{PACKAGE}/{file.relative_to(_ROOT)}": _source(file) for file in own}


@functools.cache
def _source(file: Path) -> str:
    return _IMPORT.sub(rf"\1{PACKAGE}", file.read_text("utf-8"))


def places(files: Iterable[Path], under: str = "model") -> dict[Path, str]:
    """Where each goes in a bundle. They lie to each other as they did, so each finds the rest."""
    plain = {file: Path(os.path.normpath(file.absolute())) for file in files}
    root = os.path.commonpath([it.parent for it in plain.values()])
    return {file: f"{under}/{it.relative_to(root)}" for file, it in plain.items()}

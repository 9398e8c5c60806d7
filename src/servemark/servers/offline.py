"""Asks a model with no server around it: `offline.py describe|attempt|answer FOLDER`.

`models/local.py` fills the folder and reads what is written there.
"""

import json
import sys
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from . import exchange, runtimes
from .checks import Tensors
from .config import Config
from .describing import DESCRIBERS
from .libraries import LOADERS

_NO_SERVER: dict[str, Any] = {
    "finite_only": False,
    "device": "cpu",
    "host": "",
    "ports": {},
    "protocols": [],
    "workers": 1,
    "threads": 1,
    "max_message_bytes": 0,
}


def _complaint(error: BaseException) -> str:
    text = str(error).strip()
    # TorchScript puts a whole traceback before the cause.
    lines = text.splitlines()[-1:] if "TorchScript" in text[:100] else text.splitlines()[:3]
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return (kind + " ".join(lines))[:600].rstrip(".") or repr(error)


def _as_tensors(result: Any) -> Tensors:
    """Names and types whatever a model returns, as a signature will."""
    named = runtimes.by_name(result)
    if named is None and isinstance(result, tuple):
        named = {f"output_{index}": value for index, value in enumerate(result)}
    arrays = {}
    for name, value in (named or {"output": result}).items():
        array = np.ascontiguousarray(value)
        if array.dtype == object and all(isinstance(it, int | float) for it in array.flat):
            array = np.array(array.tolist())
        if array.dtype.kind not in "biuf":
            array = array.astype(object)
            if odd := [it for it in array.flat if not isinstance(it, str | bytes)]:
                kind = type(odd[0]).__name__
                raise ValueError(f"its output holds a {kind}; return arrays of numbers or text")
        arrays[name] = array
    return arrays


def _each(predict: Callable[[Tensors], Tensors], folder: Path) -> tuple[list[Any], list[Tensors]]:
    errors: list[str | None] = []
    outputs: list[Tensors] = []
    for tensors in exchange.read(folder / "inputs"):
        try:
            # A model may write every answer into the same array.
            outputs.append({name: array.copy() for name, array in predict(tensors).items()})
            errors.append(None)
        except Exception as error:  # The user's model may raise anything at all.
            outputs.append({})
            errors.append(_complaint(error))
    return errors, outputs


def _perform(task: str, folder: Path) -> tuple[dict[str, Any], list[Tensors]]:
    config = Config(str(folder), **json.loads((folder / "model.json").read_text()), **_NO_SERVER)
    if task == "describe":
        return DESCRIBERS[config.runtime](LOADERS[config.runtime](config).model), []
    if task == "attempt":
        call = LOADERS[config.runtime](config).call
        errors, outputs = _each(lambda tensors: _as_tensors(call(tensors)), folder)
    else:
        errors, outputs = _each(runtimes.load(config), folder)
    return {"errors": errors}, outputs


def main(task: str, folder: Path) -> None:
    outputs: list[Tensors] = []
    with warnings.catch_warnings(record=True) as caught:
        try:
            report, outputs = _perform(task, folder)
        except (Exception, SystemExit) as error:
            report = {"unloadable": _complaint(error), "missing": isinstance(error, ImportError)}
    versions = (getattr(it.message, "original_sklearn_version", None) for it in caught)
    report["other_sklearn"] = next(filter(None, versions), None)
    exchange.write(folder / "outputs", outputs)
    (folder / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))

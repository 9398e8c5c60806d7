"""Asks a model with no server around it: `offline.py FOLDER SOCKET`.

`models/local.py` puts each task in the folder and sends a byte; a byte back says that it is done.
"""

import json
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from servemark.codec import Tensors, exchange
from servemark.guest import reading, runtimes
from servemark.guest.checks import checker
from servemark.guest.config import Config
from servemark.guest.loaded import as_array


def _packages() -> set[str]:
    return {name.partition(".")[0] for name in [*sys.modules]}


_AT_START = _packages()


def _complaint(error: BaseException) -> str:
    text = str(error).partition("Stack trace:")[0].strip()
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
        array = np.ascontiguousarray(as_array(value))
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


def _perform(folder: Path, read: Callable[[], list[str]]) -> tuple[dict[str, Any], list[Tensors]]:
    task, settings = json.loads((folder / "task.json").read_text())
    config = Config(**settings)
    if task == "read":
        return {"read": read(), "imported": sorted(_packages() - _AT_START)}, []
    if task == "describe":
        return dict(runtimes.open_artifact(config).describe()), []
    if task == "attempt":
        check, call = checker(config), runtimes.open_artifact(config).call
        errors, outputs = _each(lambda tensors: _as_tensors(call(check(tensors))), folder)
    else:
        errors, outputs = _each(runtimes.load(config), folder)
    return {"errors": errors}, outputs


def _failure(error: BaseException) -> dict[str, Any]:
    """`sought` is what a pickle asked for. Python's own words for that change with its version."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    lookups = [it.f_locals for it in frames if it.f_code.co_name == "find_class"]
    return {
        "unloadable": _complaint(error),
        "unpickling": any(Path(it.f_code.co_filename).name == "pickle.py" for it in frames),
        "kind": type(error).__name__,
        "missing": error.name if isinstance(error, ModuleNotFoundError) else None,
        "sought": [lookups[0].get("module"), lookups[0].get("name")] if lookups else None,
    }


def main(folder: Path, host: socket.socket) -> None:
    # A worker that the model starts must not hide this process's end from the host.
    host.set_inheritable(False)
    read = reading.watch(folder)
    while host.recv(1):
        outputs: list[Tensors] = []
        try:
            report, outputs = _perform(folder, read)
        except (Exception, SystemExit) as error:
            report = _failure(error)
        exchange.write(folder / "outputs", outputs)
        (folder / "report.json").write_text(json.dumps(report))
        host.send(b"!")


if __name__ == "__main__":
    main(Path(sys.argv[1]), socket.socket(fileno=int(sys.argv[2])))

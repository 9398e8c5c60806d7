"""The `python` runtime: the user's own function."""

import importlib.util
import inspect
import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np

from servemark.codec import Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded, writable


def load(config: Config) -> Loaded:
    # Before the import, at which a module usually puts its weights on the device.
    os.environ["SERVEMARK_DEVICE"] = config.device
    function = _import(*_place(Path(config.artifact)))
    names, wanted = [spec["name"] for spec in config.inputs], _required_parameters(function)
    as_dict = len(names) > 1 and len(wanted) == 1
    by_keyword, reads_only = set(names) == set(wanted), config.options.get("reads_only")
    with_gaps = [it["name"] for it in config.inputs if it["dtype"] == "str" and it.get("gaps")]

    def call(tensors: Tensors) -> Any:
        tensors = tensors if reads_only else writable(tensors)
        for name in with_gaps:
            # As pandas reads a missing text, and as scikit-learn's imputers expect it.
            filled = [np.nan if item is None else item for item in tensors[name].flat]
            tensors = {**tensors, name: np.array(filled, object).reshape(tensors[name].shape)}
        if as_dict:
            return function(tensors)
        return function(**tensors) if by_keyword and len(names) > 1 else function(*tensors.values())

    return Loaded(call, lambda: {"parameters": wanted, "float": None})


def _required_parameters(function: Any) -> list[str]:
    return [
        name
        for name, it in inspect.signature(function).parameters.items()
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]


def _place(artifact: Path) -> tuple[Path, str, str]:
    """The folder, the module and the function. A bundle is told the folder as it starts."""
    if artifact.suffix == ".py":
        return artifact.parent, artifact.stem, "predict"
    where = json.loads(artifact.read_text())
    folder = where.get("folder") or os.environ["SERVEMARK_ORIGIN"]
    return Path(folder), where["module"], where["function"]


def _import(folder: Path, name: str, function_name: str) -> Any:
    file, before = folder / f"{name}.py", Path.cwd()
    sys.path.append(str(folder))
    # A module often opens its weights by a relative path as it is imported.
    os.chdir(folder)
    try:
        # Under a name of ours, since servers have a `model` or a `handler` of their own.
        spec = importlib.util.spec_from_file_location("servemark_function", file)
        if file.is_file() and spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(name)
    finally:
        os.chdir(before)
    function = getattr(module, function_name, None)
    if not callable(function):
        raise ValueError(f"{name} has no function named {function_name}")
    return function

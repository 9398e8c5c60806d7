"""Loads a model into a runtime. Every stack calls this same code, so only the stack differs."""

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.codec import Tensors
from servemark.guest.checks import as_text, checker, numpy_type
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded, as_array

Predict = Callable[[Tensors], Tensors]


def open_artifact(config: Config) -> Loaded:
    module, _, function = config.loader.partition(":")
    loaded: Loaded = getattr(import_module(module), function)(config)
    return loaded


def load(config: Config) -> Predict:
    """A function that checks its inputs, and gives exactly the outputs of the signature."""
    check, call = checker(config), open_artifact(config).call
    if (side := config.options.get("image_side")) and not config.decodes_images:
        call = _decoding(call, side)
    outputs = {spec["name"]: _converter(spec["dtype"]) for spec in config.outputs}

    def predict(tensors: Tensors) -> Tensors:
        result = call(check(tensors))
        if type(result) is not np.ndarray and (named := by_name(result)):
            return {name: convert(named[name]) for name, convert in outputs.items()}
        pairs = zip(outputs.items(), result if isinstance(result, tuple) else [result], strict=True)
        return {name: convert(value) for (name, convert), value in pairs}

    return predict


def by_name(result: Any) -> dict[str, Any] | None:
    """The outputs of a mapping or a data frame."""
    if isinstance(result, Mapping) or hasattr(result, "columns"):
        return {str(name): value for name, value in result.items()}
    return None


def _decoding(call: Callable[[Tensors], Any], side: int) -> Callable[[Tensors], Any]:
    from servemark.codec.images import to_tensor

    return lambda tensors: call({"pixels": to_tensor(tensors["image"], side)})


def _converter(kind: str) -> Callable[[Any], NDArray[Any]]:
    """A scalar becomes an array of one, as the protocols have no other way to carry it."""
    dtype = numpy_type(kind)
    if kind == "str":
        return lambda value: as_text(np.ascontiguousarray(value, dtype))
    return lambda value: np.ascontiguousarray(
        value if type(value) is np.ndarray else as_array(value), dtype
    )

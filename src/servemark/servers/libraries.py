"""How each runtime loads a model and calls it. A library is imported only when it is asked for."""

import contextlib
import importlib.util
import inspect
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .checks import BadInputError, Tensors
from .config import Config


@dataclass(frozen=True)
class Loaded:
    call: Callable[[Tensors], Any]
    """Takes checked inputs. Gives an array, a tuple of them, or a mapping from output names."""
    model: Any = None
    """The library's own object."""


def _sklearn(config: Config) -> Loaded:
    import joblib

    # A pickle names the user's own transformers by their module.
    sys.path.append(str(Path(config.artifact).resolve().parent))
    estimator = joblib.load(config.artifact)
    if not hasattr(estimator, "predict"):
        raise ValueError(f"it holds a {type(estimator).__name__}, which has no predict method")
    _limit_threads(estimator, config.threads, set())
    columns = getattr(estimator, "feature_names_in_", None)
    if columns is None:
        return Loaded(lambda tensors: _predict(estimator, *tensors.values()), estimator)
    import pandas as pd

    index = pd.Index(columns)

    def call(tensors: Tensors) -> Any:
        first = next(iter(tensors.values()))
        if first.ndim == 2:
            return _predict(estimator, pd.DataFrame(first, columns=index))
        return _predict(estimator, pd.DataFrame(dict(zip(columns, tensors.values(), strict=True))))

    return Loaded(call, estimator)


def _predict(estimator: Any, rows: Any) -> Any:
    try:
        return estimator.predict(rows)
    except ValueError as error:  # How scikit-learn refuses NaN or an unknown category.
        raise BadInputError(str(error)) from None


def _limit_threads(part: Any, threads: int, seen: set[int]) -> None:
    """A fitted estimator remembers the thread counts of the machine that trained it."""
    if isinstance(part, list | tuple):
        for item in part:
            _limit_threads(item, threads, seen)
    elif hasattr(part, "get_params") and not isinstance(part, type) and id(part) not in seen:
        seen.add(id(part))
        for name in ("n_jobs", "_n_threads"):
            if getattr(part, name, None) is not None:
                setattr(part, name, threads)
        _limit_threads(list(vars(part).values()), threads, seen)


def _centroids(config: Config) -> Any:
    return json.loads(Path(config.artifact).read_text())["centroids"]


def _linfa(config: Config) -> Loaded:
    from servemark._native import LinfaModel

    predict = LinfaModel(_centroids(config)).predict
    return Loaded(lambda tensors: predict(tensors["features"]))


def _numba(config: Config) -> Loaded:
    from servemark.kmeans.nearest import predictor

    predict = predictor(np.array(_centroids(config), np.float64))
    return Loaded(lambda tensors: predict(tensors["features"]))


def _onnxruntime(config: Config) -> Loaded:
    import onnxruntime
    from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = config.threads
    options.inter_op_num_threads = 1
    provider = f"{config.device.upper()}ExecutionProvider"
    no_gpu = RuntimeError(
        'device is "cuda", but ONNX Runtime cannot use a GPU here. Check nvidia-smi and that '
        'onnxruntime-gpu is installed, or set device = "cpu".'
    )
    if config.device == "cuda":
        if provider not in onnxruntime.get_available_providers():
            raise no_gpu
        onnxruntime.preload_dlls()
    session = onnxruntime.InferenceSession(config.artifact, options, [provider])
    # Both as it loads and as it runs, the library would go over to the CPU with only a warning.
    session.disable_fallback()
    if session.get_providers()[0] != provider:
        raise no_gpu
    names = [output.name for output in session.get_outputs()]

    def call(tensors: Tensors) -> Any:
        try:
            return dict(zip(names, map(_unzipped, session.run(names, tensors)), strict=True))
        except InvalidArgument as error:
            raise BadInputError(str(error)) from None

    return Loaded(call, session)


def _unzipped(output: Any) -> Any:
    """ZipMap gives each row as a mapping from class to probability, which no protocol carries."""
    if isinstance(output, list) and output and isinstance(output[0], dict):
        return np.array([list(row.values()) for row in output], np.float32)
    return output


def _torch(config: Config) -> Loaded:
    import torch

    if config.device == "cuda" and not torch.cuda.is_available():
        raise RuntimeError(
            'device is "cuda", but PyTorch finds no GPU. Check nvidia-smi, or set device = "cpu".'
        )
    torch.set_num_threads(config.threads)
    device = torch.device(config.device)
    module = torch.jit.load(config.artifact, map_location=device).eval()

    def call(tensors: Tensors) -> Any:
        arrays = _writable(tensors).values()
        with torch.inference_mode():
            result = module(*(torch.from_numpy(array).to(device) for array in arrays))
        if isinstance(result, dict):
            return {name: tensor.numpy(force=True) for name, tensor in result.items()}
        if isinstance(result, list | tuple):
            return tuple(tensor.numpy(force=True) for tensor in result)
        return result.numpy(force=True)

    return Loaded(call, module)


def _tensorflow(config: Config) -> Loaded:
    import tensorflow as tf

    tf.config.set_visible_devices([], "GPU")
    tf.config.threading.set_intra_op_parallelism_threads(config.threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    saved = tf.saved_model.load(config.artifact)
    if "serving_default" not in saved.signatures:
        raise ValueError("it has no signature named serving_default; export it with one")
    function = saved.signatures["serving_default"]

    def call(tensors: Tensors) -> Any:
        try:
            result = function(**{name: tf.constant(array) for name, array in tensors.items()})
        except tf.errors.InvalidArgumentError as error:
            raise BadInputError(error.message) from None
        return {name: result[name].numpy() for name in sorted(result)}

    # The variables live only as long as `saved` does.
    call.owner = saved  # type: ignore[attr-defined]
    return Loaded(call, function)


def _python(config: Config) -> Loaded:
    function = _import_function(json.loads(Path(config.artifact).read_text()))
    names, wanted = [spec["name"] for spec in config.inputs], required_parameters(function)
    as_dict = len(names) > 1 and len(wanted) == 1
    by_keyword, reads_only = set(names) == set(wanted), config.options.get("reads_only")

    def call(tensors: Tensors) -> Any:
        tensors = tensors if reads_only else _writable(tensors)
        if as_dict:
            return function(tensors)
        return function(**tensors) if by_keyword and len(names) > 1 else function(*tensors.values())

    return Loaded(call, function)


def _writable(tensors: Tensors) -> Tensors:
    """A model may change its input in place, and a request's buffer is often read-only."""
    return {name: it if it.flags.writeable else it.copy() for name, it in tensors.items()}


def required_parameters(function: Any) -> list[str]:
    return [
        name
        for name, it in inspect.signature(function).parameters.items()
        if it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)
    ]


def _import_function(where: Mapping[str, str]) -> Any:
    folder, name = Path(where["folder"]), where["module"]
    file = folder / f"{name}.py"
    sys.path.append(str(folder))
    # A module often opens its weights by a relative path as it is imported.
    with contextlib.chdir(folder):
        # Under a name of ours, since servers have a `model` or a `handler` of their own.
        spec = importlib.util.spec_from_file_location("servemark_function", file)
        if file.is_file() and spec and spec.loader:
            module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(module)
        else:
            module = importlib.import_module(name)
    function = getattr(module, where["function"], None)
    if not callable(function):
        raise ValueError(f"{name} has no function named {where['function']}")
    return function


LOADERS = {
    "sklearn": _sklearn,
    "linfa": _linfa,
    "numba": _numba,
    "onnxruntime": _onnxruntime,
    "torch": _torch,
    "tensorflow": _tensorflow,
    "python": _python,
}

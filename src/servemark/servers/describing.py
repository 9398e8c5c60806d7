"""What a loaded model of each runtime says of its inputs, as JSON."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .libraries import required_parameters

Description = dict[str, Any]
_MOST_CHOICES = 10_000
_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "str"}


def _onnxruntime(session: Any) -> Description:
    inputs = []
    for it in session.get_inputs():
        kind = it.type.removeprefix("tensor(").removesuffix(")")
        shape = [size if isinstance(size, int) and size > 0 else -1 for size in it.shape]
        inputs.append({"name": it.name, "dtype": _ONNX_TYPES.get(kind, kind), "shape": shape})
    return {"inputs": inputs}


def _tensorflow(function: Any) -> Description:
    inputs = []
    for name, spec in sorted(function.structured_input_signature[1].items()):
        shape = [size or -1 for size in spec.shape.as_list()] if spec.shape.rank else []
        kind = "str" if spec.dtype.name == "string" else spec.dtype.name
        inputs.append({"name": name, "dtype": kind, "shape": shape})
    return {"inputs": inputs}


def _torch(module: Any) -> Description:
    arguments = module.forward.schema.arguments[1:]
    floats = (it.dtype for it in module.state_dict().values() if it.is_floating_point())
    return {
        "parameters": [it.name for it in arguments if not it.has_default_value()],
        "float": str(next(floats, "float32")).removeprefix("torch."),
    }


def _python(function: Any) -> Description:
    return {"parameters": required_parameters(function), "float": None}


def _sklearn(estimator: Any) -> Description:
    from sklearn.utils.validation import check_is_fitted

    if hasattr(estimator, "__sklearn_tags__") or hasattr(estimator, "_get_tags"):
        check_is_fitted(estimator, msg="this %(name)s is not fitted; save it after calling fit")
    names = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
    width = getattr(estimator, "n_features_in_", None)
    hints = _hints(estimator, names, list(range(width or 1)))
    columns = [hints.get(index, {}) for index in range(width or 1)]
    return {"names": names, "width": width and int(width), "hints": columns}


def _hints(step: Any, names: Sequence[str], columns: Sequence[int]) -> dict[int, Description]:
    """What the first step to see each column learned of its values."""
    if hasattr(step, "best_estimator_"):
        return _hints(step.best_estimator_, names, columns)
    if hasattr(step, "steps"):
        # An imputer hands its columns on as they are.
        rest = (it for _, it in step.steps if not hasattr(it, "statistics_"))
        return _hints(next(rest, None), names, columns)
    if hasattr(step, "transformers_"):
        hints: dict[int, Description] = {}
        for _, part, selection in step.transformers_:
            hints = _hints(part, names, _selected(selection, names, columns)) | hints
        return hints
    if hasattr(step, "vocabulary_"):
        words = sorted(map(str, step.vocabulary_))[:_MOST_CHOICES]
        return {column: {"words": words} for column in columns}
    if hasattr(step, "categories_"):
        found = [{"choices": _present(values)} for values in step.categories_]
    elif getattr(step, "mean_", None) is not None and getattr(step, "scale_", None) is not None:
        pairs = zip(step.mean_.tolist(), step.scale_.tolist(), strict=True)
        found = [{"centre": centre, "spread": spread} for centre, spread in pairs]
    else:
        found = []
    return dict(zip(columns, found, strict=False))


def _present(values: Any) -> list[Any]:
    plain = (it.item() if isinstance(it, np.generic) else it for it in values[:_MOST_CHOICES])
    return [it for it in plain if isinstance(it, str | int | float) and it == it]


def _selected(selection: Any, names: Sequence[str], columns: Sequence[int]) -> list[int]:
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
        return [] if by_name else list(columns[selection])
    keys = np.atleast_1d(selection).tolist()
    if keys and isinstance(keys[0], str):
        return [names.index(key) for key in keys if key in names]
    return list(np.array(columns)[keys].tolist()) if keys else []


DESCRIBERS: dict[str, Callable[[Any], Description]] = {
    "onnxruntime": _onnxruntime,
    "tensorflow": _tensorflow,
    "torch": _torch,
    "python": _python,
    "sklearn": _sklearn,
}

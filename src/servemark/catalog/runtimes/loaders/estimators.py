"""The `sklearn` runtime: anything saved with scikit-learn's interface."""

import importlib
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.catalog.runtimes.loaders import boosters, hints
from servemark.codec import METHODS, BadInputError, Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded


def load(config: Config) -> Loaded:
    estimator = read(config)
    if boosters.is_booster(estimator):
        return boosters.loaded(estimator, config)
    method = _method(estimator, config.options.get("method") or "predict")
    _limit_threads(estimator, config.threads)
    fitted = [column for spec in config.inputs for column in spec.get("fitted", ())]
    rows = _as_trained(hints.column_names(estimator), fitted)

    def call(tensors: Tensors) -> Any:
        try:
            result = method(rows(tensors))
        except ValueError as error:  # How scikit-learn refuses NaN or an unknown category.
            raise BadInputError(str(error)) from None
        return result if type(result) is np.ndarray else _as_arrays(result)

    return Loaded(call, lambda: hints.describe(estimator))


def read(config: Config) -> Any:
    path, options = Path(config.artifact), config.options
    # A pickle names the user's own transformers by their module.
    sys.path += [str(path.parent), *options.get("code", ())]
    if wrapper := options.get("xgboost_class"):
        estimator = getattr(importlib.import_module("xgboost"), wrapper)()
        estimator.load_model(bytearray(path.read_bytes()))
        return estimator
    if path.suffix.lower() == ".skops":
        from skops import io

        return io.load(path, trusted=io.get_untrusted_types(file=path))
    import joblib

    return joblib.load(path)


def _method(estimator: Any, name: str) -> Callable[[Any], Any]:
    if hasattr(estimator, name):
        return getattr(estimator, name)  # type: ignore[no-any-return]
    others = " or ".join(other for other in METHODS if hasattr(estimator, other))
    fix = f"use --predict-with {others}" if others else "save the fitted estimator alone"
    raise ValueError(f"it holds a {type(estimator).__name__}, which has no {name} method; {fix}")


def _limit_threads(estimator: Any, threads: int) -> None:
    """A fitted estimator remembers the thread counts and the device that trained it."""
    for part in hints.parts(estimator):
        if boosters.within(part) is not None:
            # Left at None, these take every core.
            part.set_params(n_jobs=threads, **{"device": "cpu"} if hasattr(part, "device") else {})
        for name in ("n_jobs", "_n_threads"):
            if getattr(part, name, None) is not None:
                setattr(part, name, threads)


def _as_arrays(result: Any) -> Any:
    """A transformer may give a sparse matrix, and a classifier of several targets a list."""
    if isinstance(result, list) and result and isinstance(result[0], np.ndarray):
        return tuple(result)
    return result.toarray() if hasattr(result, "toarray") else result


def _as_trained(
    names: Sequence[str], fitted: Sequence[Mapping[str, Any]]
) -> Callable[[Tensors], Any]:
    """A data frame if the estimator was fitted on one, with the types and gaps that it had."""
    special = any(column["held_as"] != "plain" or column["gap"] != "nan" for column in fitted)
    framed = names or any(column["held_as"] in ("category", "date") for column in fitted)
    if not framed and {column["held_as"] for column in fitted} == {"float32"}:
        return lambda tensors: next(iter(tensors.values())).astype(np.float32)
    if not framed and not special:
        return lambda tensors: _with_gaps(next(iter(tensors.values())), np.nan)
    import pandas as pd

    index = pd.Index(names or range(len(fitted)))
    restorers = [_restorer(column) for column in fitted]

    def rows(tensors: Tensors) -> Any:
        first = next(iter(tensors.values()))
        if first.ndim == 2 and not special:
            return pd.DataFrame(_with_gaps(first, np.nan), columns=index)
        given = first.T if first.ndim == 2 else tensors.values()
        columns = [restore(values) for restore, values in zip(restorers, given, strict=True)]
        if not framed:
            return np.stack([np.asarray(it, object) for it in columns], axis=1)
        return pd.DataFrame(dict(zip(index, columns, strict=True)))

    return rows


def _restorer(column: Mapping[str, Any]) -> Callable[[NDArray[Any]], Any]:
    import pandas as pd

    gap = {"nan": np.nan, "none": None, "NA": pd.NA}[column["gap"]]
    match column["held_as"]:
        case "number":
            return lambda values: values.astype(np.float64)
        case "float32":
            return lambda values: values.astype(np.float32)
        case "interval":
            known = {text: _interval(text) for text in column["categories"]}
            return lambda values: np.array([known.get(it, it or gap) for it in values], object)
        case "int64" | "bool" as kind_name:
            return lambda values: _narrowed(values, kind_name)
        case "date":
            return lambda values: pd.to_datetime(values, format="ISO8601")
        case "category":
            kind: Any = pd.CategoricalDtype(column["categories"])
            return lambda values: pd.Categorical.from_codes(
                kind.categories.get_indexer(values), dtype=kind
            )
    as_objects = column["held_as"] == "object"

    def restore(values: NDArray[Any]) -> Any:
        if values.dtype != object:
            return values.astype(object) if as_objects else values
        # Left to infer the type, pandas 3 would turn None and NA into NaN.
        values = _with_gaps(values, gap)
        return values if gap is np.nan else pd.Series(values, dtype=object)

    return restore


def _interval(text: str) -> Any:
    """From such as (0.5, 2.0]. Any other category stays as it is."""
    import pandas as pd

    if not (ends := re.fullmatch(r"([(\[])([-+\w.]+), ([-+\w.]+)([)\]])", text)):
        return text
    closed: Any = {"(]": "right", "[)": "left", "[]": "both", "()": "neither"}[ends[1] + ends[4]]
    return pd.Interval(float(ends[2]), float(ends[3]), closed)


def _narrowed(values: NDArray[Any], kind: str) -> NDArray[Any]:
    """As pandas reads a column: floats only if it has a gap or a fraction."""
    with np.errstate(invalid="ignore"):
        narrow = values.astype(kind)
    return narrow if (narrow == values).all() else values


def _with_gaps(values: NDArray[Any], gap: Any) -> NDArray[Any]:
    if values.dtype != object or gap is None or None not in values:
        return values
    return np.where(np.equal(values, None), gap, values)  # type: ignore[call-overload]

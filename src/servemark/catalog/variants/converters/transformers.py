"""Takes a table through scikit-learn's pipelines, column transformers and their steps."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from servemark.catalog.variants.converters import (
    UnconvertibleError,
    borrowed,
    encoders,
    imputers,
    scalers,
)
from servemark.catalog.variants.converters.frames import Frame
from servemark.catalog.variants.converters.graph import Graph

_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm")


def kind(step: Any) -> str:
    """Its class's name. Empty for the user's own, which may override anything."""
    return type(step).__name__ if type(step).__module__.partition(".")[0] in _LIBRARIES else ""


@contextlib.contextmanager
def naming(name: str) -> Iterator[None]:
    """A failure within says which step it was, from the outermost down."""
    try:
        yield
    except UnconvertibleError as error:
        raise UnconvertibleError(f"step {name!r}: {error}") from None


def transform(graph: Graph, step: Any, frame: Frame) -> Frame:
    if step is None or step == "passthrough":
        return frame
    if kind(step) and hasattr(step, "get_support"):
        return frame.take(step.get_support(indices=True))
    return _STEPS.get(kind(step), borrowed.transform)(graph, step, frame)


def through(graph: Graph, steps: Sequence[tuple[str, Any]], frame: Frame) -> Frame:
    # imbalanced-learn's samplers act only in training.
    for name, step in (it for it in steps if not hasattr(it[1], "fit_resample")):
        with naming(name):
            frame = transform(graph, step, frame)
    return frame


def _side_by_side(graph: Graph, whole: Any, parts: Sequence[tuple[str, Any, Frame]]) -> Frame:
    done = []
    for name, step, frame in parts:
        if step != "drop" and frame.width:
            done.append(through(graph, [(name, step)], frame))
            if (weight := (whole.transformer_weights or {}).get(name)) is not None:
                done[-1] = scalers.computed(graph, done[-1], ("Mul", weight))
    sparse = getattr(whole, "sparse_output_", any(frame.sparse for frame in done))
    return Frame([column for frame in done for column in frame.columns], bool(sparse))


def _by_column(graph: Graph, whole: Any, frame: Frame) -> Frame:
    places = whole._transformer_to_input_indices
    parts = [(name, step, frame.take(places[name])) for name, step, _ in whole.transformers_]
    return _side_by_side(graph, whole, parts)


def _union(graph: Graph, whole: Any, frame: Frame) -> Frame:
    return _side_by_side(graph, whole, [(name, it, frame) for name, it in whole.transformer_list])


_STEPS: dict[str, Callable[[Graph, Any, Frame], Frame]] = {
    "Pipeline": lambda graph, pipeline, frame: through(graph, pipeline.steps, frame),
    "ColumnTransformer": _by_column,
    "FeatureUnion": _union,
    "SimpleImputer": imputers.impute,
    "MissingIndicator": imputers.indicate,
    **scalers.STEPS,
    "OneHotEncoder": encoders.encode,
    "OrdinalEncoder": encoders.encode,
    "TargetEncoder": encoders.encode,
}

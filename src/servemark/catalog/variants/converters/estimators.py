"""A model of tables as one graph: from its signature's inputs, through its steps, to its output."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx

from servemark.catalog.runtimes.loaders import boosters as libraries
from servemark.catalog.variants.converters import (
    UnconvertibleError,
    boosters,
    borrowed,
    forests,
    frames,
    heads,
    transformers,
    wrappers,
)
from servemark.catalog.variants.converters.frames import Frame, checked
from servemark.catalog.variants.converters.graph import Graph
from servemark.catalog.variants.converters.transformers import kind
from servemark.catalog.variants.converters.wrappers import Converter
from servemark.codec import Tensors
from servemark.guest.config import Config

T = TypeVar("T")
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid", "identity": "Identity"}


def write(config: Config, _examples: Sequence[Tensors], target: Path, int8: bool) -> None:
    """The module of the runtime's loader has `read`, which gives the library's own object."""
    model = importlib.import_module(config.loader.partition(":")[0]).read(config)
    onnx.save(convert(model, config, "float32" if int8 else "float64"), target)


def convert(model: Any, config: Config, network_type: str = "float64") -> onnx.ModelProto:
    if len(config.outputs) > 1:
        raise UnconvertibleError(f"{type(model).__name__} gives several outputs")
    if any(spec["name"] == config.outputs[0]["name"] for spec in config.inputs):
        raise UnconvertibleError("a column has the name of the output, which a graph cannot hold")
    graph = Graph(network_type)
    frame = frames.of_inputs(graph, config.inputs)
    result = answer(graph, model, frame, config.options.get("method") or "predict")
    return graph.finish(config.inputs, config.outputs[0], result)


def answer(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    if kind(model) and hasattr(model, "best_estimator_"):
        return answer(graph, model.best_estimator_, frame, method)
    if method == "transform":
        return frames.matrix(graph, transformers.transform(graph, model, frame))
    if kind(model) and (libraries.is_booster(model) or libraries.within(model) is not None):
        return boosters.answer(graph, model, frame, method)
    if kind(model) in _WRAPPERS:
        return _WRAPPERS[kind(model)](answer, graph, model, frame, method)
    linear = type(model).__module__.startswith("sklearn.linear_model") and hasattr(model, "coef_")
    converter = _linear if linear else _CONVERTERS.get(kind(model), borrowed.answer)
    return converter(graph, model, frame, method)


def _one_against_rest(graph: Graph, scores: str) -> str:
    return heads.shares(graph, heads.sigmoid(graph, scores))


def _linear(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    if method == "predict_proba" and getattr(model, "loss", "") == "modified_huber":
        return borrowed.answer(graph, model, frame, method)
    if method == "score_samples" or hasattr(model, "offset_"):  # It detects outliers.
        return borrowed.answer(graph, model, frame, method)
    weights = model.coef_.toarray() if hasattr(model.coef_, "toarray") else model.coef_
    scores = graph.affine(checked(graph, frame, model), np.atleast_2d(weights).T, model.intercept_)
    if not hasattr(model, "classes_"):
        loss = getattr(model, "_base_loss", None)
        return forests.link_of(loss)(graph, scores) if loss else scores
    # scikit-learn before 1.8 lets the user choose.
    chosen = getattr(model, "multi_class", "auto")
    if len(model.classes_) == 2:
        link = heads.scaled(heads.sigmoid, 2.0 if chosen == "multinomial" else 1.0)
    elif chosen == "ovr" or getattr(model, "solver", "liblinear") == "liblinear":
        link = _one_against_rest
    else:
        link = heads.softmax
    return heads.classified(graph, scores, model.classes_, method, link)


def _network(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    values = graph.cast(checked(graph, frame, model), graph.network_type)
    for index, layer in enumerate(zip(model.coefs_, model.intercepts_, strict=True)):
        values = graph.add(_ACTIVATIONS[model.activation], values) if index else values
        values = graph.affine(values, layer[0], layer[1], graph.network_type)
    links = {"logistic": heads.sigmoid, "softmax": heads.softmax, "exp": heads.exp}
    scores, link = graph.cast(values), links.get(model.out_activation_, heads.identity)
    if not hasattr(model, "classes_"):
        return link(graph, scores)
    if model.n_outputs_ > 1 and link is heads.sigmoid:  # Several labels for each row.
        return (
            link(graph, scores) if method == "predict_proba" else graph.add("Greater", scores, 0.0)
        )
    return heads.classified(graph, scores, model.classes_, method, link)


def _both(stem: str, converter: T) -> dict[str, T]:
    return {f"{stem}Classifier": converter, f"{stem}Regressor": converter}


_CONVERTERS: dict[str, Converter] = {
    **dict.fromkeys(("LinearSVC", "LinearSVR", "LinearDiscriminantAnalysis"), _linear),
    **_both("DecisionTree", forests.forest),
    **_both("ExtraTree", forests.forest),
    **_both("RandomForest", forests.forest),
    **_both("ExtraTrees", forests.forest),
    **_both("GradientBoosting", forests.gradient_boosting),
    **_both("HistGradientBoosting", forests.histogram_boosting),
    **_both("MLP", _network),
}
_WRAPPERS = {
    "Pipeline": wrappers.pipeline,
    "FrozenEstimator": wrappers.frozen,
    **_both("Voting", wrappers.voting),
    **_both("Stacking", wrappers.stacking),
    "CalibratedClassifierCV": wrappers.calibrated,
    "FixedThresholdClassifier": wrappers.thresholded,
    "TunedThresholdClassifierCV": wrappers.thresholded,
    "OneVsRestClassifier": wrappers.one_against_rest,
    "MultiOutputRegressor": wrappers.each_target,
    "TransformedTargetRegressor": wrappers.transformed_target,
}

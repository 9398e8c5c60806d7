"""Estimators that hold others. Each is given `answer`, which converts those."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from servemark.catalog.variants.converters import UnconvertibleError, frames, heads
from servemark.catalog.variants.converters.frames import Frame
from servemark.catalog.variants.converters.graph import Graph
from servemark.catalog.variants.converters.transformers import kind, naming, through

Converter = Callable[[Graph, Any, Frame, str], str]
"""Gives labels, or else a float64 matrix, for a method of an estimator."""


def pipeline(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    *steps, (name, last) = model.steps
    frame = through(graph, steps, frame)
    with naming(name):
        return answer(graph, last, frame, method)


def frozen(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    return answer(graph, model.estimator, frame, method)


def _last(graph: Graph, scores: str) -> str:
    """For two classes, the second's score, whether or not the first's stands before it."""
    return graph.add("Gather", scores, [-1], axis=1)


def thresholded(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    inner = getattr(model, "estimator_", model.estimator)
    if method != "predict":
        return answer(graph, inner, frame, method)
    used = model.response_method
    if used == "auto":
        used = "predict_proba" if hasattr(inner, "predict_proba") else "decision_function"
    scores, classes = answer(graph, inner, frame, used), model.classes_
    tuned = hasattr(model, "best_threshold_")
    threshold = model.best_threshold_ if tuned else model.threshold
    if threshold == "auto":
        threshold = 0.5 if used == "predict_proba" else 0
    positive = model._curve_scorer._get_pos_label() if tuned else model.pos_label
    if positive is not None and positive == classes[0]:
        first = graph.add("Gather", scores, [0], axis=1)
        scores, classes = (
            first if used == "predict_proba" else graph.add("Neg", first),
            classes[::-1],
        )
    passed = graph.add("GreaterOrEqual", _last(graph, scores), float(threshold))
    return heads.labels(graph, graph.cast(passed, "int64"), classes)


def one_against_rest(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    margins = method != "predict_proba" and hasattr(model.estimators_[0], "decision_function")
    used, edge = ("decision_function", 0) if margins else ("predict_proba", 0.5)
    scores = graph.joined(
        [_last(graph, answer(graph, it, frame, used)) for it in model.estimators_]
    )
    if model.multilabel_:
        return graph.add("Greater", scores, float(edge)) if method == "predict" else scores
    link = heads.identity if len(model.classes_) == 2 else heads.shares
    return heads.classified(graph, scores, model.classes_, method, link, edge)


def _members(
    answer: Converter, graph: Graph, model: Any, frame: Frame, methods: Sequence[str]
) -> list[str]:
    answers = []
    named = [(name, it) for name, it in model.named_estimators_.items() if it != "drop"]
    for (name, member), method in zip(named, methods, strict=True):
        with naming(name):
            answers.append(answer(graph, member, frame, method))
    return answers


def _mean(graph: Graph, answers: Sequence[str], weights: Any = None) -> str:
    weights = np.ones(len(answers)) if weights is None else np.array(weights, np.float64)
    parts = [graph.add("Mul", *pair) for pair in zip(answers, weights, strict=True)]
    return graph.add("Div", graph.add("Sum", *parts), weights.sum())


def _chosen(graph: Graph, model: Any, probabilities: str, method: str) -> str:
    if method == "predict_proba":
        return probabilities
    return heads.labels(graph, heads.top(graph, probabilities), model.classes_)


def voting(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    voting, count = getattr(model, "voting", None), len(model.estimators_)
    answers = _members(
        answer, graph, model, frame, ["predict_proba" if voting == "soft" else "predict"] * count
    )
    if voting == "hard":  # Its members answer with the number of a class.
        votes = np.eye(len(model.classes_))
        answers = [graph.rows_of(votes, graph.add("Reshape", it, [-1])) for it in answers]
    mean = _mean(graph, answers, model._weights_not_none)
    return _chosen(graph, model, mean, method) if voting else mean


def stacking(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    methods = [it for it in model.stack_method_ if it != "drop"]
    classes = len(getattr(model, "classes_", ()))
    columns: list[frames.Column] = []
    for tensor, used in zip(_members(answer, graph, model, frame, methods), methods, strict=True):
        if used == "predict":
            columns += Frame.of(graph.add("Flatten", graph.cast(tensor)), 1).columns
        elif classes == 2:
            columns += Frame.of(tensor, 2 if used == "predict_proba" else 1).columns[-1:]
        else:
            columns += Frame.of(tensor, classes).columns
    columns += frame.columns if model.passthrough else ()
    with naming("final_estimator"):
        result = answer(graph, model.final_estimator_, Frame(columns), method)
    return (
        heads.labels(graph, result, model.classes_) if classes and method == "predict" else result
    )


def _calibrator(graph: Graph, calibrator: Any, score: str) -> str:
    if hasattr(calibrator, "a_"):
        return heads.sigmoid(graph, graph.affine(score, [[-calibrator.a_]], -calibrator.b_))
    if not hasattr(calibrator, "X_thresholds_"):
        raise UnconvertibleError("CalibratedClassifierCV is neither sigmoid nor isotonic")
    # Isotonic: the first level, and the part of each rise that the score has climbed.
    knots, levels = calibrator.X_thresholds_.astype(np.float64), calibrator.y_thresholds_
    climbed = graph.add("Div", graph.add("Sub", score, knots), np.diff(knots, append=np.inf))
    rises = np.diff(levels, append=levels[-1])[:, None]
    return graph.affine(graph.add("Clip", climbed, 0.0, 1.0), rises, levels[0])


def calibrated(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    answers, two = [], len(model.classes_) == 2
    for fold in model.calibrated_classifiers_:
        inner = fold.estimator
        used = "decision_function" if hasattr(inner, "decision_function") else "predict_proba"
        scores = answer(graph, inner, frame, used)
        columns = [
            _calibrator(graph, it, graph.add("Gather", scores, [-1 if two else index], axis=1))
            for index, it in enumerate(fold.calibrators)
        ]
        answers.append((heads.both if two else heads.shares)(graph, graph.joined(columns)))
    return _chosen(graph, model, _mean(graph, answers), method)


def each_target(answer: Converter, graph: Graph, model: Any, frame: Frame, method: str) -> str:
    return graph.joined([answer(graph, it, frame, method) for it in model.estimators_])


def transformed_target(
    answer: Converter, graph: Graph, model: Any, frame: Frame, method: str
) -> str:
    result, inverse = answer(graph, model.regressor_, frame, method), model.transformer_
    if kind(inverse) == "StandardScaler" and inverse.with_mean and inverse.with_std:
        return graph.add("Add", graph.add("Mul", result, inverse.scale_), inverse.mean_)
    function = getattr(inverse, "inverse_func", None)
    if function not in (np.exp, np.expm1):
        raise UnconvertibleError("TransformedTargetRegressor inverts by neither exp nor scaling")
    return graph.add("Sub", heads.exp(graph, result), float(function is np.expm1))

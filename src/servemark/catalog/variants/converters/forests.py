"""scikit-learn's own trees, forests and boosting."""

from typing import Any

import numpy as np

from servemark.catalog.variants.converters import (
    UnconvertibleError,
    borrowed,
    heads,
    transformers,
    trees,
)
from servemark.catalog.variants.converters.frames import Frame, checked, matrix
from servemark.catalog.variants.converters.graph import Graph
from servemark.catalog.variants.converters.trees import Array, Tree

_LINKS: dict[str, heads.Link] = {
    "IdentityLink": heads.identity,
    "LogLink": heads.exp,
    "LogitLink": heads.sigmoid,
    "HalfLogitLink": heads.scaled(heads.sigmoid, 2.0),
    "MultinomialLogit": heads.softmax,
}


def link_of(loss: Any) -> heads.Link:
    return _LINKS[type(loss.link).__name__]


def _tree(fitted: Any, value: Array, target: int = 0) -> Tree:
    return Tree(
        fitted.feature,
        trees.before_rounding(fitted.threshold),
        fitted.children_left,
        fitted.children_right,
        getattr(fitted, "missing_go_to_left", np.zeros(fitted.node_count)),
        value,
        target,
    )


def forest(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    """Or a single tree."""
    fitted = [it.tree_ for it in getattr(model, "estimators_", [model])]
    classes = getattr(model, "classes_", None)
    if classes is None:
        values = [it.value[:, :, 0] for it in fitted]
    elif model.n_outputs_ > 1:
        return borrowed.answer(graph, model, frame, method)
    else:
        # Before scikit-learn 1.4 these are counts.
        values = [it.value[:, 0] / it.value[:, 0].sum(axis=1, keepdims=True) for it in fitted]
        values = [it[:, 1:] for it in values] if len(classes) == 2 else values
    members = [
        _tree(it, value[:, 0] if value.shape[1] == 1 else value)
        for it, value in zip(fitted, values, strict=True)
    ]
    total = trees.summed(graph, checked(graph, frame, model), members)
    mean = graph.add("Div", total, float(len(members)))
    if classes is None:
        return mean
    return heads.classified(graph, mean, classes, method, heads.identity, edge=0.5)


def gradient_boosting(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    if model.init_ != "zero" and not transformers.kind(model.init_).startswith("Dummy"):
        raise UnconvertibleError(f"{type(model).__name__} starts from an estimator, its init")
    members = [
        _tree(it.tree_, model.learning_rate * it.tree_.value[:, 0, 0], target)
        for stage in model.estimators_
        for target, it in enumerate(stage)
    ]
    base = model._raw_predict_init(np.zeros((1, frame.width), np.float32))[0]
    scores = trees.summed(graph, checked(graph, frame, model), trees.starting_from(members, base))
    if not hasattr(model, "classes_"):
        return scores
    two = heads.scaled(heads.sigmoid, 2.0 if model.loss == "exponential" else 1.0)
    link = two if len(model.classes_) == 2 else heads.softmax
    # A score of exactly zero is the second class.
    return heads.classified(graph, scores, model.classes_, method, link, -np.finfo(float).tiny)


def _histogram_tree(predictor: Any, target: int) -> Tree:
    nodes = predictor.nodes
    leaf = nodes["is_leaf"].astype(bool)
    bitsets = np.asarray(predictor.raw_left_cat_bitsets, "<u4")
    members = {
        int(node): bits(bitsets[nodes["bitset_idx"][node]])
        for node in np.flatnonzero(nodes["is_categorical"] & ~leaf)
    }
    left = np.where(leaf, -1, nodes["left"].astype(np.int64))
    return Tree(
        nodes["feature_idx"],
        nodes["num_threshold"],
        left,
        nodes["right"],
        nodes["missing_go_to_left"],
        nodes["value"],
        target,
        members,
    )


def bits(words: Array) -> list[int]:
    """The members of a set that is kept as little-endian words."""
    return list(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())


def histogram_boosting(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    """It compares in float64. Its own encoder makes an unknown category a gap."""
    frame = transformers.transform(graph, getattr(model, "_preprocessor", None), frame)
    members = [
        _histogram_tree(predictor, target)
        for stage in model._predictors
        for target, predictor in enumerate(stage)
    ]
    members = trees.starting_from(members, np.ravel(model._baseline_prediction))
    scores, link = trees.summed(graph, matrix(graph, frame), members), link_of(model._loss)
    if not hasattr(model, "classes_"):
        return link(graph, scores)
    return heads.classified(graph, scores, model.classes_, method, link)

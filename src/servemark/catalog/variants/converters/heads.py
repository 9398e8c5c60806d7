"""From a model's raw scores to the answer of each of its methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from servemark.catalog.variants.converters.graph import Graph

Link = Callable[[Graph, str], str]


def identity(_graph: Graph, scores: str) -> str:
    return scores


def exp(graph: Graph, scores: str) -> str:
    return graph.add("Exp", scores)


def sigmoid(graph: Graph, scores: str) -> str:
    return graph.add("Sigmoid", scores)


def softmax(graph: Graph, scores: str) -> str:
    return graph.add("Softmax", scores, axis=1)


def shares(graph: Graph, scores: str) -> str:
    return graph.add("Div", scores, graph.add("ReduceSum", scores, [1]))


def scaled(link: Link, factor: float) -> Link:
    return link if factor == 1 else lambda graph, it: link(graph, graph.add("Mul", it, factor))


def both(graph: Graph, second: str) -> str:
    """The probabilities of two classes, from that of the second."""
    return graph.affine(second, [[-1, 1]], [1, 0])


def top(graph: Graph, scores: str) -> str:
    return graph.add("ArgMax", scores, axis=1, keepdims=0)


def labels(graph: Graph, indexes: str, classes: Any) -> str:
    classes = np.asarray(classes)
    names = classes.astype(object) if classes.dtype.kind == "U" else np.array(classes.tolist())
    return graph.rows_of(names.astype(object) if names.dtype.kind == "U" else names, indexes)


def classified(
    graph: Graph, scores: str, classes: Any, method: str, link: Link, edge: float = 0
) -> str:
    """For two classes there is one score, and above `edge` it means the second."""
    two = len(classes) == 2
    if method == "decision_function":
        return scores
    if method == "predict_proba":
        return both(graph, link(graph, scores)) if two else link(graph, scores)
    if two:
        return labels(
            graph, graph.cast(graph.add("Greater", scores, float(edge)), "int64"), classes
        )
    return labels(graph, top(graph, scores), classes)

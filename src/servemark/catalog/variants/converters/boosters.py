"""XGBoost and LightGBM: their own boosters, and those inside scikit-learn's wrappers."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from servemark.catalog.runtimes.loaders import boosters
from servemark.catalog.variants.converters import UnconvertibleError, forests, frames, heads, trees
from servemark.catalog.variants.converters.frames import Column, Frame
from servemark.catalog.variants.converters.graph import Graph
from servemark.catalog.variants.converters.trees import Tree

_LINKS: dict[str, heads.Link] = {
    **dict.fromkeys(("binary:logistic", "reg:logistic"), heads.sigmoid),
    **dict.fromkeys(("binary", "multiclassova", "cross_entropy"), heads.sigmoid),
    **dict.fromkeys(("multi:softprob", "multi:softmax", "multiclass"), heads.softmax),
    **dict.fromkeys(("count:poisson", "reg:gamma", "reg:tweedie"), heads.exp),
    **dict.fromkeys(("survival:cox", "survival:aft", "poisson", "gamma", "tweedie"), heads.exp),
    "binary:hinge": lambda graph, it: graph.cast(graph.add("Greater", it, 0.0)),
    "cross_entropy_lambda": lambda graph, it: graph.add(
        "Log", graph.add("Add", heads.exp(graph, it), 1.0)
    ),
}
"""By objective. Any other answers with its raw score."""
_CATEGORICAL, _DEFAULT_LEFT = 1, 2
_ZERO_IS_GAP, _NAN_IS_GAP = 1, 2
"""In LightGBM's decision_type: its low two bits, and the values of the next two."""
_LIGHTGBM_ZERO = float(np.float32(1e-35))


def answer(graph: Graph, model: Any, frame: Frame, method: str) -> str:
    wrapper = None if boosters.is_booster(model) else model
    booster = boosters.within(model) if wrapper is not None else model
    is_xgboost = type(booster).__module__.startswith("xgboost")
    frame = replace(
        frame, columns=[_coded(graph, it, is_xgboost and wrapper is None) for it in frame.columns]
    )
    if is_xgboost:
        scores, width, objective = _xgboost(graph, booster, frame, wrapper)
        link = _LINKS.get(objective, heads.identity)
    else:
        scores, width, link = _lightgbm(graph, booster, frame)
        objective = ""
    if method == "decision_function":
        return scores
    if method == "predict_proba":
        return heads.both(graph, link(graph, scores)) if width == 1 else link(graph, scores)
    if not hasattr(wrapper, "classes_"):
        return heads.top(graph, scores) if objective == "multi:softmax" else link(graph, scores)
    if width > 1 and not objective.startswith("binary"):
        return heads.labels(graph, heads.top(graph, scores), model.classes_)
    return heads.classified(graph, link(graph, scores), model.classes_, method, link, edge=0.5)


def _coded(graph: Graph, column: Column, known_only: bool) -> Column:
    """A booster sees the codes that pandas gave the categories."""
    if column.categories is None:
        return column
    codes = {category: code for code, category in enumerate(column.categories)}
    keys = frames.keys_for(column, column.categories)
    rows = {key: [codes.get(meaning, np.nan)] for key, meaning in keys.items()}
    return Column(
        frames.look_up(graph, column, rows, None if known_only else [np.nan]), 0, whole=True
    )


def _whole(graph: Graph, frame: Frame, members: Collection[Tree], towards_zero: bool) -> str:
    """Drops the fraction of a number that stands for a category. To LightGBM, -0.5 is 0."""
    split = {int(tree.feature[node]) for tree in members for node in tree.members}
    mask = np.array([i in split and not it.whole for i, it in enumerate(frame.columns)])
    values = frames.matrix(graph, frame)
    if not mask.any():
        return values
    cut = graph.add("Floor", values)
    if towards_zero:
        ceiling = graph.add("Neg", graph.add("Floor", graph.add("Neg", values)))
        cut = graph.add("Where", graph.add("Less", values, 0.0), ceiling, cut)
    return graph.add("Where", mask, cut, values)


def _xgboost(graph: Graph, booster: Any, frame: Frame, wrapper: Any) -> tuple[str, int, str]:
    """It compares and sums in float32, and so does the graph."""
    if booster.attr("best_iteration") and (wrapper is not None or booster.attr("scikit_learn")):
        booster = booster[: int(booster.attr("best_iteration")) + 1]
    learner = json.loads(booster.save_raw("json"))["learner"]
    about = learner["gradient_booster"]
    if about["name"] == "gblinear":
        raise UnconvertibleError("XGBoost's booster is gblinear, and only its trees convert")
    model = about.get("gbtree", about)["model"]
    weights = about.get("weight_drop") or model.get("weight_drop") or [1] * len(model["trees"])
    members = [
        _xgboost_tree(*each)
        for each in zip(model["trees"], model["tree_info"], weights, strict=True)
    ]
    values = graph.cast(_whole(graph, frame, members, towards_zero=False), "float32")
    marker = getattr(wrapper, "missing", None)
    # What a sparse matrix leaves out is a gap, not a zero.
    for gap in [0] * frame.sparse + [marker] * (marker is not None and marker == marker):
        is_gap = graph.add("Equal", values, np.float32(gap))
        values = graph.add("Where", is_gap, np.float32("nan"), values)
    base = _base_margin(booster)
    scores = trees.summed(graph, values, trees.starting_from(members, base), "float32")
    return graph.cast(scores), len(base), learner["objective"]["name"]


def _xgboost_tree(tree: Mapping[str, Any], target: int, weight: float) -> Tree:
    if int(tree["tree_param"].get("size_leaf_vector", 0)) > 1:
        raise UnconvertibleError("XGBoost's trees have several outputs (multi_output_tree)")
    numbers = np.array(tree["split_conditions"], np.float32)
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    gap_goes_left, members = np.array(tree["default_left"], bool), {}
    spans = (tree.get(f"categories_{key}", ()) for key in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*spans, strict=True):
        if left[node] >= 0:
            # The categories that it lists go right.
            members[node] = tree["categories"][start : start + size]
            left[node], right[node] = right[node], left[node]
            gap_goes_left[node] ^= True
    below = np.nextafter(numbers, np.float32(-np.inf))
    features, values = np.array(tree["split_indices"]), numbers * np.float32(weight)
    return Tree(features, below, left, right, gap_goes_left, values, target, members)


def _base_margin(booster: Any) -> trees.Array:
    """Its answer with every leaf at zero. How base_score becomes this varies with the release."""
    whole = json.loads(booster[:1].save_raw("json"))
    about = whole["learner"]["gradient_booster"]
    for tree in about.get("gbtree", about)["model"]["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    emptied = type(booster)(model_file=bytearray(json.dumps(whole).encode()))
    row = np.full((1, booster.num_features()), np.nan)
    return np.ravel(emptied.inplace_predict(row, predict_type="margin", validate_features=False))


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _lightgbm(graph: Graph, booster: Any, frame: Frame) -> tuple[str, int, heads.Link]:
    """Its text holds the rounds up to the best, as it predicts, and float64 thresholds."""
    text = booster.model_to_string().partition("\nend of trees")[0]
    head, *blocks = map(_fields, text.split("\nTree="))
    width = int(head["num_tree_per_iteration"])
    zero_is_gap = np.zeros(frame.width, bool)
    members = [_lightgbm_tree(it, index % width, zero_is_gap) for index, it in enumerate(blocks)]
    values = _whole(graph, frame, members, towards_zero=True)
    if zero_is_gap.any():
        limits = np.where(zero_is_gap, _LIGHTGBM_ZERO, -1)
        zeros = graph.add("LessOrEqual", graph.add("Abs", values), limits)
        values = graph.add("Where", zeros, np.nan, values)
    name, *words = head.get("objective", "custom").split()
    settings = dict(word.partition(":")[::2] for word in words)
    link = _squared if "sqrt" in settings else _LINKS.get(name, heads.identity)
    # A random forest's raw score is a sum, and its answer comes from the mean.
    rounds = len(members) // width if "average_output" in head else 1
    link = heads.scaled(link, float(settings.get("sigmoid", 1)) / rounds)
    return trees.summed(graph, values, members), width, link


def _squared(graph: Graph, scores: str) -> str:
    return graph.add("Mul", scores, graph.add("Abs", scores))


def _lightgbm_tree(block: Mapping[str, str], target: int, zero_is_gap: trees.Array) -> Tree:
    """Marks in `zero_is_gap` the features that it splits so."""
    if block.get("is_linear") == "1":
        raise UnconvertibleError("LightGBM's leaves are linear models (linear_tree)")

    def numbers(key: str, dtype: Any = np.int64) -> trees.Array:
        return np.array(block.get(key, "").split(), dtype)

    kinds, features = numbers("decision_type"), numbers("split_feature")
    thresholds, leaves = numbers("threshold", np.float64), numbers("leaf_value", np.float64)
    categorical, gap_kind = kinds & _CATEGORICAL > 0, kinds >> 2 & 3
    zero_is_gap[features[(gap_kind == _ZERO_IS_GAP) & ~categorical]] = True
    # Where training met no gap, one counts as zero. Among categories it goes right.
    gap_goes_left = np.where(gap_kind, kinds & _DEFAULT_LEFT > 0, thresholds >= 0) & ~categorical
    edges, words = numbers("cat_boundaries"), numbers("cat_threshold", "<u4")
    members = {
        int(node): forests.bits(words[slice(*edges[int(thresholds[node]) :][:2])])
        for node in np.flatnonzero(categorical)
    }

    def splits(values: trees.Array, at_leaves: int = 0) -> trees.Array:
        return np.concatenate([values, np.full(len(leaves), at_leaves)])

    # Leaves follow the splits. It refers to one by the complement of its number.
    left, right = (
        splits(np.where(it < 0, len(kinds) + ~it, it), -1)
        for it in (numbers("left_child"), numbers("right_child"))
    )
    values = np.concatenate([np.zeros(len(kinds)), leaves])
    return Tree(
        splits(features),
        splits(thresholds),
        left,
        right,
        splits(gap_goes_left),
        values,
        target,
        members,
    )

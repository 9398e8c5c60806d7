"""Decision trees of any library, as ONNX's TreeEnsemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.catalog.variants.converters.graph import ML, Graph

Array = NDArray[Any]
_AT_MOST, _AMONG = 0, 6
"""The operator's BRANCH_LEQ and BRANCH_MEMBER."""


@dataclass(frozen=True)
class Tree:
    """Arrays with an item for each node, the root first."""

    feature: Array
    threshold: Array
    """A value at or below it goes left."""
    left: Array
    """Negative for a leaf."""
    right: Array
    gap_goes_left: Array
    value: Array
    target: int = 0
    """The column of the result that it adds to."""
    members: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """For each split on categories, those that go left."""


def before_rounding(thresholds: Array) -> Array:
    """Thresholds that split float64 values as these split the same values cast to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        near = thresholds.astype(np.float32)
        below = np.where(near > thresholds, np.nextafter(near, np.float32(-np.inf)), near)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        rounds_down = middle.astype(np.float32) <= below
    return np.where(rounds_down, middle, np.nextafter(middle, -np.inf))


def starting_from(trees: Sequence[Tree], base: Array) -> list[Tree]:
    """Adds each target's base to its first tree, so that sums are taken in the library's order."""
    firsts = {tree.target: index for index, tree in reversed(list(enumerate(trees)))}
    return [
        replace(tree, value=tree.value + base[tree.target]) if firsts[tree.target] == i else tree
        for i, tree in enumerate(trees)
    ]


def summed(graph: Graph, matrix: str, trees: Sequence[Tree], dtype: str = "float64") -> str:
    """A column for each target. `matrix` is of `dtype`."""
    if trees[0].value.ndim == 2:
        return _summed_rows(graph, matrix, trees)
    trees = [_stump(tree) if tree.left[0] < 0 else tree for tree in trees]
    sizes = [len(tree.left) for tree in trees]
    starts = np.cumsum([0, *sizes[:-1]])

    def every(name: str, dtype: Any = np.int64) -> Array:
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)

    leaf = every("left") < 0
    # Leaves and splits are numbered apart.
    numbers = np.where(leaf, np.cumsum(leaf), np.cumsum(~leaf)).astype(np.int64) - 1
    left, right = ((every(side) + np.repeat(starts, sizes))[~leaf] for side in ("left", "right"))
    for root, size in zip(starts, sizes, strict=True):
        _tell_apart(
            numbers, leaf, left[numbers[root]], right[numbers[root]], range(root, root + size)
        )
    in_order = np.flatnonzero(leaf)[np.argsort(numbers[leaf])]
    thresholds, modes = every("threshold", dtype), np.full(len(leaf), _AT_MOST, np.uint8)
    members: list[float] = []
    for start, tree in zip(starts, trees, strict=True):
        for node, own in sorted(tree.members.items()):
            thresholds[start + node] = 0 if len(own) else -np.inf
            modes[start + node] = _AMONG if len(own) else _AT_MOST
            members += [*own, np.nan] if len(own) else []
    graph.opsets[ML] = 5
    targets = np.repeat([tree.target for tree in trees], sizes).astype(np.int64)
    attributes: dict[str, Any] = {
        "n_targets": int(targets.max()) + 1,
        "tree_roots": numbers[starts],
        "nodes_featureids": every("feature")[~leaf],
        "nodes_modes": modes[~leaf],
        "nodes_splits": thresholds[~leaf],
        "nodes_missing_value_tracks_true": every("gap_goes_left")[~leaf],
        "nodes_truenodeids": numbers[left],
        "nodes_trueleafs": leaf[left].astype(np.int64),
        "nodes_falsenodeids": numbers[right],
        "nodes_falseleafs": leaf[right].astype(np.int64),
        "leaf_targetids": targets[in_order],
        "leaf_weights": every("value", dtype)[in_order],
        **({"membership_values": np.array(members, dtype)} if members else {}),
    }
    return graph.add("TreeEnsemble", matrix, domain=ML, **attributes)


def _tell_apart(numbers: Array, leaf: Array, left: int, right: int, tree: range) -> None:
    """ONNX Runtime 1.21 takes a root for a leaf if a leaf and a split below it share a number."""
    if numbers[left] == numbers[right]:
        own = left if leaf[left] else right
        other = next(node for node in tree if leaf[node] and node != own)
        numbers[[own, other]] = numbers[[other, own]]


def _stump(leaf: Tree) -> Tree:
    """The operator's trees start with a split."""
    zeros, values = np.zeros(3), np.repeat(leaf.value[:1], 3)
    return Tree(
        zeros, zeros, np.array([1, -1, -1]), np.array([2, -1, -1]), zeros, values, leaf.target
    )


def _summed_rows(graph: Graph, matrix: str, trees: Sequence[Tree]) -> str:
    """The operator's leaves hold one number, so each holds the place of its row in a table."""
    values = np.concatenate([tree.value[tree.left < 0] for tree in trees])
    # Most leaves of a fully grown forest are pure, and so alike.
    table, places = np.unique(values, axis=0, return_inverse=True)
    numbered, start = [], 0
    for index, tree in enumerate(trees):
        own, leaves = np.zeros(len(tree.left)), np.flatnonzero(tree.left < 0)
        own[leaves] = places.ravel()[start : start + len(leaves)]
        numbered.append(replace(tree, value=own, target=index))
        start += len(leaves)
    rows = graph.rows_of(table, graph.cast(summed(graph, matrix, numbered), "int64"))
    return graph.add("ReduceSum", rows, [1], keepdims=0)

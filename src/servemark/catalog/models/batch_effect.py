"""Whether a model's answer for a row depends on the other rows of its batch, and by how much."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from servemark.catalog.models import comparison
from servemark.core.tensors import Signature, Tensors, rows
from servemark.core.units import figure

MARGIN = 3
"""A server forms other batches than those that were tried, so it may stray this much further."""
NOTE = (
    "{}'s answers depend on the rest of the batch: {}. A deployment that batches is judged with "
    "that allowed for, and flagged."
)


@dataclass(frozen=True)
class BatchEffect:
    changed: float
    """The share of inputs whose answer was no longer the same."""
    gaps: Mapping[str, float]
    """For each output of floats, the largest difference."""
    labels: Mapping[str, frozenset[object]]
    """For each other output, every value that it took."""

    def __str__(self) -> str:
        worst = max(self.gaps.items(), key=lambda item: item[1], default=None)
        size = f", {worst[0]} by up to {figure(worst[1], 2)}" if worst and worst[1] else ""
        return f"{self.changed:.0%} of those tried changed in a batch{size}"

    def compare(self, inputs: Tensors, expected: Tensors, actual: Tensors) -> str | None:
        """The rule for a server that batches. A label may flip, but only to another label."""
        for name, known in self.labels.items():
            if strange := set(actual[name].ravel().tolist()) - known - set(expected[name].flat):
                return f"{name} holds {strange.pop()!r:.80}, which the model gave for no input"
        floats = {name: expected[name] for name in self.gaps}
        slack = {name: MARGIN * gap for name, gap in self.gaps.items()}
        return comparison.compare(inputs, floats, actual, slack=slack)


def is_batchable(signature: Signature) -> bool:
    specs = (*signature.inputs, *signature.outputs)
    return all(spec.per_row and spec.shape[:1] == (-1,) for spec in specs)


def groups(inputs: Sequence[Tensors], sizes: Sequence[int]) -> list[list[int]]:
    """Which inputs to ask together, for each size. A server joins only those of one shape."""
    alike: dict[object, list[int]] = defaultdict(list)
    for index, tensors in enumerate(inputs):
        alike[tuple(array.shape[1:] for array in tensors.values())].append(index)
    found = (
        indexes[start : start + size]
        for size in sizes
        for indexes in alike.values()
        for start in range(0, len(indexes), size)
    )
    return [group for group in found if len(group) > 1]


def joined(inputs: Sequence[Tensors], group: Sequence[int]) -> Tensors:
    return {name: np.concatenate([inputs[i][name] for i in group]) for name in inputs[0]}


def measure(
    inputs: Sequence[Tensors],
    alone: Sequence[Tensors],
    asked: Sequence[Sequence[int]],
    together: Sequence[Tensors | str],
    rule: comparison.Rule,
) -> BatchEffect | None:
    """None if every answer stayed the same. A batch that fails is served one by one."""
    gaps = {name: 0.0 for name, array in alone[0].items() if array.dtype.kind == "f"}
    changed: set[int] = set()
    for group, answer in zip(asked, together, strict=True):
        edges = np.cumsum([0, *(rows(alone[index]) for index in group)])
        for index, start, end in zip(group, edges, edges[1:], strict=False):
            right = alone[index]
            given = (
                {} if isinstance(answer, str) else {n: it[start:end] for n, it in answer.items()}
            )
            if not given or any(given[name].size != it.size for name, it in right.items()):
                continue
            given = {name: given[name].reshape(it.shape) for name, it in right.items()}
            changed |= {index} if rule(inputs[index], right, given) else set()
            for name in gaps:
                with np.errstate(all="ignore"):
                    apart = abs(given[name].astype(np.float64) - right[name])
                gaps[name] = max(gaps[name], float(apart[np.isfinite(apart)].max(initial=0)))
    tried = {index for group in asked for index in group}
    answers = [*alone, *(it for it in together if not isinstance(it, str))]
    labels = {
        name: frozenset(value for it in answers for value in it[name].ravel().tolist())
        for name in alone[0].keys() - gaps.keys()
    }
    return BatchEffect(len(changed) / len(tried), gaps, labels) if changed else None

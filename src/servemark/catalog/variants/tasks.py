"""What a model's outputs mean, which decides how a change in them is counted and scored."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from servemark.catalog.models.model import Model
from servemark.core.errors import InputError
from servemark.core.tensors import Array, missing
from servemark.records.variants import Measure

NEIGHBOURS = 10
_NARROWEST_EMBEDDING = 16
_EMBEDDING = re.compile(r"embed|hidden|pooler|^features?$", re.IGNORECASE)
_SCORES = re.compile(r"logit|prob|scores", re.IGNORECASE)


@dataclass(frozen=True)
class Task:
    measure: Measure
    classes: Sequence[str] = ()
    """What its columns score, if that is known."""
    scores: bool = False
    """Whether it scores classes, and does not name one."""
    edge: float = 0.5
    """Above this, a lone score means the second class."""

    def top(self, output: Array) -> Array:
        if not self.scores:
            return output
        return output.argmax(axis=1, keepdims=True) if output.shape[1] > 1 else output > self.edge


def of_output(model: Model, name: str, output: Array, labels: Array | None) -> Task:
    """`output` has a row for each answer, or for each of its last axes."""
    method, width = model.options.get("method", "predict"), output.shape[1]
    classes = model.classes if method not in ("transform", "score_samples") else ()
    if output.dtype.kind != "f":
        return Task("top class", classes)
    if classes and width == 1 and method == "predict":
        named = set(map(_key, np.unique(output).tolist())) <= set(map(_key, classes))
        return Task("top class", classes, scores=not named)
    if classes and width in (1, len(classes)):
        return Task("top class", classes, True, 0 if method == "decision_function" else 0.5)
    if width == 1:
        return Task("rms")
    unit = width >= _NARROWEST_EMBEDDING and np.allclose(np.linalg.norm(output, axis=1), 1, 0.01)
    if _EMBEDDING.search(name) or unit:
        return Task("cosine")
    shares = (output >= 0).all() and np.allclose(output.sum(axis=1), 1, atol=0.01)
    indexed = labels is not None and set(map(_key, _present(labels))) <= set(range(width))
    if method != "transform" and (shares or indexed or _SCORES.search(name)):
        return Task("top class", scores=True)
    return Task("rms")


def loss(task: Task, right: Array, given: Array) -> float:
    if task.measure == "top class":
        return float((task.top(right) != task.top(given)).any(axis=1).mean())
    if task.measure == "cosine":
        return float(max(0, 1 - cosines(right, given).mean()))
    right, given = right.astype(np.float64), given.astype(np.float64)
    spread = _spread(right)
    alike = (right == given) | (np.isnan(right) & np.isnan(given))
    with np.errstate(all="ignore"):
        apart = np.where(alike, 0, (given - right) / spread)
    # A number that became NaN or infinite is as wrong as a blind guess.
    return float(np.sqrt(np.mean(np.where(np.isfinite(apart), apart, 1) ** 2)))


def _spread(output: Array) -> float:
    """About each column's own mean: columns that lie far apart must not hide a change."""
    finite = np.ma.masked_invalid(output)
    if not finite.count():
        return 1
    size, within = abs(finite).max(), (finite - finite.mean(axis=0)).std()
    return float(within if within > 1e-12 * size else size or 1)


def _unit(vectors: Array) -> Array:
    vectors = np.nan_to_num(vectors.astype(np.float64), posinf=0, neginf=0)
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30))


def cosines(right: Array, given: Array) -> Array:
    found = (_unit(right) * _unit(given)).sum(axis=1).clip(-1, 1)
    return np.where((right == given).all(axis=1), 1.0, found)


def _nearest(vectors: Array, count: int) -> Array:
    """For each, so many of the others by cosine, in no order."""
    unit, found = _unit(vectors).astype(np.float32), []
    for start in range(0, len(unit), 500):
        apart = -unit[start : start + 500] @ unit.T
        np.fill_diagonal(apart[:, start:], np.inf)
        found.append(np.argpartition(apart, count - 1, axis=1)[:, :count].copy())
    return np.concatenate(found)


def overlap(right: Array, given: Array) -> float | None:
    """Repeated rows are left out, since they tie."""
    distinct = np.unique(right, axis=0, return_index=True)[1]
    if len(distinct) <= NEIGHBOURS + 1:
        return None
    before, after = (_nearest(it[distinct], NEIGHBOURS) for it in (right, given))
    return float((before[:, :, None] == after[:, None, :]).any(axis=2).mean())


def _key(label: object) -> object:
    """So that 1, 1.0, "1" and True are one class."""
    text = (label.decode(errors="replace") if isinstance(label, bytes) else str(label)).strip()
    try:
        return float({"true": "1", "false": "0"}.get(text.lower(), text))
    except ValueError:
        return text.casefold()


def _present(labels: Array) -> list[object]:
    return list(set(labels[~missing(labels)].tolist()))


def _keys(labels: Array) -> Array:
    return np.array(list(map(_key, labels.ravel().tolist())), object)


def _answered(task: Task, output: Array) -> Array:
    top = task.top(output).ravel()
    return _keys(
        np.array(task.classes, object)[top.astype(int)] if task.scores and task.classes else top
    )


def require_fit(task: Task, output: Array, labels: Array) -> None:
    """Labels of another kind would score zero for every variant alike."""
    present = _present(labels)
    if labels.size != len(labels) or len(present) < 2:
        raise InputError("--labels needs one value for each row, and not all the same.")
    if len(output) != len(labels) or (
        output.shape[1] > 1 and not task.scores and task.measure != "cosine"
    ):
        raise InputError("--labels has one value for a row, but the model answers with several.")
    if task.measure == "rms" and labels.dtype.kind not in "biuf":
        raise InputError(f"--labels holds {present[0]!r:.40}, but the model answers with numbers.")
    known = set(map(_key, task.classes)) or set(_answered(task, output))
    if task.measure == "top class" and known.isdisjoint(map(_key, present)):
        listed = ", ".join(
            sorted(f"{it:g}" if isinstance(it, float) else str(it) for it in known)[:8]
        )
        raise InputError(
            f"--labels holds {present[0]!r:.40}, but the model's classes are {listed}. "
            "Write the labels as the model does."
        )


def score(task: Task, output: Array, labels: Array) -> tuple[str, float]:
    """Its name and value, on the rows that have a label."""
    known = ~missing(labels).ravel()
    output, labels = output[known], labels.ravel()[known]
    if task.measure == "top class":
        return "accuracy", float((_answered(task, output) == _keys(labels)).mean())
    if task.measure == "cosine":
        keys = _keys(labels)
        return "nearest-neighbour accuracy", float((keys[_nearest(output, 1)[:, 0]] == keys).mean())
    truth = labels.astype(np.float64)
    answers = np.where(np.isfinite(output.ravel()), output.ravel(), truth.mean())
    return "R²", float(1 - np.mean((answers - truth) ** 2) / truth.var())

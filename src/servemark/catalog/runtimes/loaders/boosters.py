"""XGBoost's and LightGBM's own models, without scikit-learn around them."""

import json
import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servemark.codec import BadInputError, Tensors
from servemark.guest.config import Config
from servemark.guest.loaded import Loaded

Score = Callable[[NDArray[Any]], NDArray[Any]]
_PROBABILITIES = (
    *("binary:logistic", "reg:logistic", "multi:softprob"),
    *("binary", "cross_entropy", "multiclass", "multiclassova"),
)


def load(config: Config) -> Loaded:
    return loaded(read(config), config)


def read(config: Config) -> Any:
    if config.runtime == "xgboost":
        import xgboost

        # From bytes it tells the formats apart by their content, whatever the file is called.
        return xgboost.Booster(model_file=bytearray(Path(config.artifact).read_bytes()))
    import lightgbm

    # As text, since the library's own reader miscounts a file with Windows line ends.
    return lightgbm.Booster(model_str=Path(config.artifact).read_text("utf-8-sig"))


def is_booster(model: Any) -> bool:
    return type(model).__name__ == "Booster" and _library(model) in ("xgboost", "lightgbm")


def within(estimator: Any) -> Any:
    """The booster of a scikit-learn wrapper, or None."""
    booster = getattr(estimator, "_Booster", None)
    return booster if is_booster(booster) else None


def _library(booster: Any) -> str:
    return str(type(booster).__module__).partition(".")[0]


def given_names(names: Sequence[str]) -> list[str]:
    """Without the names that LightGBM makes up for a plain array."""
    return [] if all(name == f"Column_{i}" for i, name in enumerate(names)) else list(names)


def loaded(booster: Any, config: Config) -> Loaded:
    method = config.options.get("method") or "predict"
    if method not in ("predict", "predict_proba", "decision_function"):
        raise ValueError(
            f"a booster has no {method}; use --predict-with predict_proba or decision_function"
        )
    scorer = _xgboost_scorer if _library(booster) == "xgboost" else _lightgbm_scorer
    score, objective = scorer(booster, config.threads, method == "decision_function")
    if method == "predict_proba" and objective not in _PROBABILITIES:
        raise ValueError(f"its objective, {objective}, gives no probabilities; use predict")
    fitted = [column for spec in config.inputs for column in spec.get("fitted", ())]
    codes = {
        index: {category: code for code, category in enumerate(column["categories"])}
        for index, column in enumerate(fitted)
        if column["held_as"] == "category"
    }
    known_only = _library(booster) == "xgboost"

    def call(tensors: Tensors) -> Any:
        matrix = next(iter(tensors.values()))
        if codes or matrix.ndim == 1 or matrix.dtype == object:
            columns = list(matrix.T if matrix.ndim == 2 else tensors.values())
            for index, numbers in codes.items():
                columns[index] = _encoded(columns[index], numbers, known_only)
            matrix = np.array(columns, np.float64).T
        scores = score(np.ascontiguousarray(matrix))
        two_classes = method == "predict_proba" and scores.ndim == 1
        return np.stack([1 - scores, scores], axis=1) if two_classes else scores

    def describe_with_classes() -> dict[str, Any]:
        about, raw_score = describe(booster), scorer(booster, config.threads, True)[0]
        if objective.startswith(("binary", "multi")):
            count = max(2, raw_score(np.zeros((1, about["width"]))).size)
            about["targets"] = list(map(str, range(count)))
        return about

    return Loaded(call, describe_with_classes)


def _encoded(values: NDArray[Any], codes: dict[Any, int], known_only: bool) -> list[float]:
    """Given numbers, a booster takes them for the codes that pandas gave its categories."""
    items = values.tolist()
    if known_only and (
        new := [it for it in items if it not in codes and it == it and it is not None]
    ):
        raise BadInputError(f"the category {new[0]!r} was not in the training data")
    return [codes.get(item, np.nan) for item in items]


def _xgboost_scorer(booster: Any, threads: int, raw: bool) -> tuple[Score, str]:
    from xgboost import DMatrix

    booster.set_param({"nthread": threads, "device": "cpu"})
    learner = json.loads(booster.save_config())["learner"]
    linear, kind = learner["gradient_booster"]["name"] == "gblinear", "margin" if raw else "value"
    trees = (0, _rounds_used(booster) or 0)

    def score(matrix: NDArray[Any]) -> Any:
        if linear:
            rows = DMatrix(matrix, nthread=threads)
            return booster.predict(rows, output_margin=raw, validate_features=False)
        return booster.inplace_predict(
            matrix, iteration_range=trees, predict_type=kind, validate_features=False
        )

    return score, learner["objective"]["name"]


def _rounds_used(booster: Any) -> int | None:
    """After early stopping, a wrapper stops at its best round, and a bare booster does not."""
    best = booster.attr("best_iteration")
    return int(best) + 1 if best is not None and booster.attr("scikit_learn") else None


def _lightgbm_scorer(booster: Any, threads: int, raw: bool) -> tuple[Score, str]:
    objective = re.search(r"^objective=(\w+)", booster.model_to_string(1), re.MULTILINE)
    return (
        lambda matrix: booster.predict(matrix, raw_score=raw, num_threads=threads),
        objective[1] if objective else "a custom one",
    )


def describe(booster: Any) -> dict[str, Any]:
    """`unplaced` are lists of categories, in order, whose columns the model does not name."""
    unplaced: list[list[Any]] = []
    notes = []
    if _library(booster) == "xgboost":
        names, hints = list(booster.feature_names or ()), _xgboost_hints(booster)
        best, rounds = booster.attr("best_iteration"), booster.num_boosted_rounds()
        if best is not None and int(best) + 1 < rounds:
            used = (
                "up to there" if _rounds_used(booster) else "with them all, as a bare booster does"
            )
            notes.append(f"was best after {int(best) + 1} of {rounds} rounds, and predicts {used}.")
    else:
        names, stored = given_names(booster.feature_name()), booster.pandas_categorical or []
        listed = re.search(r"\[categorical_feature: ([\d,]+)\]", booster.model_to_string(1))
        marked = sorted(map(int, listed[1].split(","))) if listed else []
        hints = [{} for _ in range(booster.num_feature())]
        if len(marked) == len(stored):
            for index, categories in zip(marked, stored, strict=True):
                hints[index] = {"choices": categories, "held_as": "category"}
        else:
            unplaced = stored
            spans = re.search(r"^feature_infos=(.*)", booster.model_to_string(1), re.MULTILINE)
            for hint, span in zip(hints, spans[1].split() if spans else (), strict=False):
                if span.startswith("["):
                    hint["span"] = [float(end) for end in span.strip("[]").split(":")]
    return {
        "names": names,
        "width": len(hints),
        "hints": hints,
        "unplaced": unplaced,
        "notes": notes,
    }


def _xgboost_hints(booster: Any) -> list[dict[str, Any]]:
    kinds = booster.feature_types or ["float"] * booster.num_features()
    if "c" not in kinds:
        return [{} for _ in kinds]
    trees = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    # Only since version 3.1 does a model keep its categories.
    stored = trees.get("gbtree", trees)["model"].get("cats", {}).get("enc") or [{}] * len(kinds)
    return [_categories(it) if kind == "c" else {} for kind, it in zip(kinds, stored, strict=True)]


def _categories(stored: dict[str, Any]) -> dict[str, Any]:
    values, offsets = stored.get("values", []), stored.get("offsets")
    if offsets is None:
        return {"choices": values, "held_as": "category"} if values else {"unnamed": None}
    if not all(0 <= byte < 128 for byte in values):
        # It counts such names in characters but stores bytes, and so cuts them short.
        return {"unnamed": len(offsets) - 1}
    names = [bytes(values[start:end]).decode() for start, end in pairwise(offsets)]
    return {"choices": names, "held_as": "category"}

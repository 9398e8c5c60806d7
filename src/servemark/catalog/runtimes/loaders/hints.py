"""What a fitted scikit-learn estimator learned of each of its columns, as JSON."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from servemark.catalog.runtimes.loaders import boosters

Hint = dict[str, Any]
_MOST_WORDS = 10_000
_OF_TREES = {"tree_", "_Booster", "_predictors", "estimators_"}
_WRAPPERS = {
    *("FixedThresholdClassifier", "TunedThresholdClassifierCV", "OneVsRestClassifier"),
    *("MultiOutputClassifier", "MultiOutputRegressor"),
}
"""By name, since a bagging model has the same attributes and gives its members some columns."""


def describe(estimator: Any) -> dict[str, Any]:
    from sklearn.utils.validation import check_is_fitted

    if hasattr(estimator, "__sklearn_tags__") or hasattr(estimator, "_get_tags"):
        check_is_fitted(estimator, msg="this %(name)s is not fitted; save it after calling fit")
    names = column_names(estimator)
    width = getattr(estimator, "n_features_in_", None) or len(names) or None
    hints = _merged(
        [_hints(estimator, names, list(range(width or 1))), _passed_on(estimator, names)]
    )
    encoders = (part for part in parts(estimator) if hasattr(part, "categories_"))
    known = {it for part in encoders for values in part.categories_ for it in _present(values)}
    booster, classes = boosters.within(estimator), getattr(estimator, "classes_", None)
    return {
        "names": names,
        "width": width and int(width),
        "hints": [hints.get(index, {}) for index in range(width or 1)],
        "categories": sorted(it for it in known if isinstance(it, str)),
        # A classifier of several targets has a list of arrays.
        "targets": list(map(str, classes.tolist())) if isinstance(classes, np.ndarray) else [],
        "neural": any(hasattr(part, "coefs_") for part in parts(estimator)),
        "custom": any(map(_is_custom, parts(estimator))),
        "steps_before_trees": any(hasattr(part, "steps") for part in parts(estimator))
        and any(getattr(part, "__dict__", {}).keys() & _OF_TREES for part in parts(estimator)),
        "unplaced": boosters.describe(booster)["unplaced"] if booster else [],
    }


def column_names(estimator: Any) -> list[str]:
    if hasattr(estimator, "get_cat_feature_indices"):  # CatBoost, which numbers unnamed columns.
        own = list(estimator.feature_names_)
        return [] if own == [str(i) for i in range(len(own))] else own
    names = list(map(str, getattr(estimator, "feature_names_in_", ())))
    first = estimator.steps[0][1] if hasattr(estimator, "steps") else estimator
    return names if boosters.within(first) is None else boosters.given_names(names)


def _is_custom(part: Any) -> bool:
    """Whether it runs code that may tell 4 from 4.0."""
    library = type(part).__module__.partition(".")[0]
    return (
        library not in ("sklearn", "xgboost", "lightgbm") or getattr(part, "func", None) is not None
    )


def _passed_on(estimator: Any, names: Sequence[str]) -> dict[int, Hint]:
    """The categories of a booster at the end of a pipeline, for the columns that reach it whole."""
    last = getattr(estimator, "best_estimator_", estimator)
    last = last.steps[-1][1] if hasattr(last, "steps") else None
    if (booster := boosters.within(last)) is None:
        return {}
    about = boosters.describe(booster)
    # A column transformer puts its step's name in front, and LightGBM has no spaces in names.
    pairs = zip(about["names"], about["hints"], strict=False)
    found = {name.replace(" ", "_").split("__", 1)[-1]: hint for name, hint in pairs}
    return {index: found.get(name.replace(" ", "_"), {}) for index, name in enumerate(names)}


def parts(estimator: Any) -> Iterator[Any]:
    """The estimator, and every other that it holds at any depth."""
    waiting, seen = [estimator], set()
    while waiting:
        part = waiting.pop()
        if isinstance(part, list | tuple):
            waiting += part
        elif hasattr(part, "get_params") and not isinstance(part, type) and id(part) not in seen:
            seen.add(id(part))
            waiting += getattr(part, "__dict__", {}).values()
            yield part


def _hints(step: Any, names: Sequence[str], columns: Sequence[int]) -> dict[int, Hint]:
    """What the first step to see each column learned of its values."""
    if hasattr(step, "best_estimator_"):
        return _hints(step.best_estimator_, names, columns)
    if members := _members(step):
        # Their whole numbers are served as floats, which a released signature promises.
        found = _merged([_hints(member, names, columns) for member in members])
        return {column: hint | {"floats": True} for column, hint in found.items()}
    if hasattr(step, "transformers_"):
        chosen = [(part, _selected(keys, names, columns)) for _, part, keys in step.transformers_]
        dropped = {it: {"unused": True} for part, its in chosen if part == "drop" for it in its}
        return _merged([*(_hints(part, names, its) for part, its in chosen), dropped])
    if hasattr(step, "steps"):
        return _of_pipeline(
            [it for _, it in step.steps if it not in (None, "passthrough")], names, columns
        )
    if hasattr(step, "vocabulary_"):
        words = sorted(map(str, step.vocabulary_))[:_MOST_WORDS]
        return {column: {"words": words} for column in columns}
    return dict(zip(columns, _of_step(step), strict=False))


def _members(step: Any) -> list[Any]:
    """The estimators inside an ensemble or a wrapper that see its columns as they come."""
    if hasattr(step, "calibrated_classifiers_"):
        return [getattr(it, "estimator", None) for it in step.calibrated_classifiers_[:1]]
    if hasattr(step, "named_estimators_"):
        return list(step.named_estimators_.values())
    if hasattr(step, "transformer_list"):
        return [member for _, member in step.transformer_list]
    if type(step).__name__ in _WRAPPERS:
        return getattr(step, "estimators_", None) or [getattr(step, "estimator_", step.estimator)]
    inner = (getattr(step, name, None) for name in ("regressor_", "_preprocessor"))
    return [member for member in inner if member is not None]


def _merged(found: Sequence[dict[int, Hint]]) -> dict[int, Hint]:
    return {column: hint for hints in reversed(found) for column, hint in hints.items() if hint}


def _of_pipeline(
    steps: Sequence[Any], names: Sequence[str], columns: Sequence[int]
) -> dict[int, Hint]:
    first = _hints(steps[0], names, columns) if steps else {}
    if not steps or not hasattr(steps[0], "statistics_"):
        return first
    # An imputer hands its columns on as they are, but for those in which it saw no value.
    kept = [it for it in columns if first[it].get("fill") is not None]
    after = _of_pipeline(steps[1:], names, kept)
    hints = {column: after.get(column, {}) | hint for column, hint in first.items()}
    for hint in hints.values():
        if hint.get("fill") == "" and "choices" in hint:
            hint["choices"] = [it for it in hint["choices"] if it != ""]
        if "marker" in hint:
            hint["choices"] = [*hint.get("choices", ()), hint["marker"]]
    return hints


def _of_step(step: Any) -> list[Hint]:
    if (booster := boosters.within(step)) is not None:
        return list(boosters.describe(booster)["hints"])
    if hasattr(step, "get_cat_feature_indices"):
        # It keeps only hashes of its categories, so they must come just as they did in training.
        marked = step.get_cat_feature_indices()
        return [
            {"held_as": "written"} if i in marked else {} for i in range(len(step.feature_names_))
        ]
    if hasattr(step, "statistics_"):
        return [_of_imputer(step, value) for value in step.statistics_]
    if hasattr(step, "categories_"):
        return [
            {
                "choices": _present(values),
                **({"held_as": "object"} if values.dtype == object else {}),
                **({"held_as": "interval"} if any(map(is_interval, values)) else {}),
                **({"gap": "none"} if any(it is None for it in values) else {}),
            }
            for values in step.categories_
        ]
    if getattr(step, "mean_", None) is not None and getattr(step, "scale_", None) is not None:
        pairs = zip(step.mean_.tolist(), step.scale_.tolist(), strict=True)
        return [{"centre": centre, "spread": spread} for centre, spread in pairs]
    return []


def _of_imputer(imputer: Any, fill: Any) -> Hint:
    marker = imputer.missing_values
    hint: Hint = {"fill": next(iter(_present([fill])), None)}
    if isinstance(marker, str):
        hint["marker"] = marker
    elif marker is None or type(marker).__name__ == "NAType":
        hint["gap"] = "none" if marker is None else "NA"
    return hint


def is_interval(value: Any) -> bool:
    """As `pandas.cut` makes them. A file and a request hold one as text."""
    return type(value).__name__ == "Interval"


def _present(values: Any) -> list[Any]:
    plain = (it.item() if isinstance(it, np.generic) else it for it in values)
    plain = (str(it) if is_interval(it) else it for it in plain)
    return [it for it in plain if isinstance(it, str | int | float) and it == it]


def _selected(selection: Any, names: Sequence[str], columns: Sequence[int]) -> list[int]:
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
        return [] if by_name else list(columns[selection])
    keys = np.atleast_1d(selection).tolist()
    if keys and isinstance(keys[0], str):
        return [names.index(key) for key in keys if key in names]
    return list(np.array(columns)[keys].tolist()) if keys else []

"""What servemark and the code inside its servers both need: wire formats and shared terms."""

from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]

METHODS = ("predict", "predict_proba", "decision_function", "transform", "score_samples")
"""Of a scikit-learn estimator, those that can be served."""
POOLINGS = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
"""Of a text model, in the order in which sentence-transformers joins several."""


class BadInputError(ValueError):
    """The caller's fault, which every stack reports as such."""


def spells_numbers(spec: Mapping[str, Any]) -> bool:
    """Whether it is a matrix of text in which some columns stand for numbers."""
    kinds = (column["held_as"] for column in spec.get("fitted", ()))
    return spec["dtype"] == "str" and "number" in kinds

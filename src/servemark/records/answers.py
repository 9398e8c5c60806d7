"""A model's answers to a fixed sample of rows, by which two runs tell whether it changed."""

from dataclasses import dataclass, field
from typing import Any

from servemark.records.variants import ORIGINAL


@dataclass(frozen=True)
class Output:
    dtype: str
    shape: tuple[int, ...]
    values: str
    """Numbers as their bytes in base64; anything else as a JSON list."""


@dataclass(frozen=True)
class Answers:
    rows: dict[str, dict[str, Output]] = field(default_factory=dict)
    """By the fingerprint of the input, then by the name of the output."""
    sameness: dict[str, Any] = field(default_factory=dict)
    """The model's own terms for the rule that tells whether two answers are the same."""
    reason: str | None = None
    """Why there are no rows."""
    variant: str = ORIGINAL
    others: tuple["Answers", ...] = ()
    """Those of the run's further variants."""

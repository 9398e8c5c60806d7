"""How near a variant is to the original model. No server has a part in that."""

from dataclasses import dataclass, field
from typing import Literal

ORIGINAL = "original"

Measure = Literal["top class", "cosine", "rms", "answers"]
"""What a loss is: the share of rows whose top class changes, the mean of 1 - cosine, or the RMS
difference over the output's spread."""


@dataclass(frozen=True)
class Fidelity:
    """A run resumes if each variant has the same status and is the same file."""

    name: str
    status: Literal["exact", "lossy", "failed"]
    reason: str | None = field(default=None, compare=False)
    """Why it failed, or the first answer that differs."""
    loss: float | None = field(default=None, compare=False)
    """Zero if it is exact, and None if it failed. A lossy one's can be zero too."""
    rows: int = field(default=0, compare=False)
    different: int = field(default=0, compare=False)
    """The rows that are not the same answer by the model's rule."""
    generated: bool = field(default=False, compare=False)
    """Whether the rows were made up, for lack of the user's own."""
    measure: Measure | None = field(default=None, compare=False)
    metric: str | None = field(default=None, compare=False)
    """What `score` is, where the rows have labels."""
    score: float | None = field(default=None, compare=False)
    score_change: float | None = field(default=None, compare=False)
    cosine_mean: float | None = field(default=None, compare=False)
    cosine_worst: float | None = field(default=None, compare=False)
    neighbours: float | None = field(default=None, compare=False)
    """The mean share of an embedding's ten nearest that are still among them."""
    variant_digest: str = ""
    options: tuple[str, ...] = field(default=(), compare=False)
    """How to name it to `servemark serve`."""

"""What a model is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from servemark.core.tensors import Signature, Tensors


@dataclass(frozen=True)
class Model:
    name: str
    digest: str
    """Changes whenever the answers could."""
    signature: Signature
    exports: Mapping[str, Callable[[Path], Path]]
    """By artifact format, the model's native one first: writes it into a folder."""
    sample: Callable[[int, int], Tensors]
    """So many rows of input, from a seed."""
    reference: Callable[[Sequence[Tensors]], list[Tensors]]
    """The right answer to each input."""
    compare: Callable[[Tensors, Tensors, Tensors], str | None]
    """Given the input, the right answer and a server's answer of the same shape: what is wrong."""
    finite_only: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Handed as JSON to the runtime that loads an export."""
    requirements: tuple[str, ...] = ()
    """Packages that a server needs for this model, beyond its runtime."""
    as_image: "Model | None" = None
    """The same model taking encoded images, if it can."""
    notice: str | None = None
    """Something to tell the user before the model is used."""
    fixed_batch: int | None = None
    """The only number of rows that it takes in a request, if it has such a limit."""
    prepare: Callable[[], None] = lambda: None
    """Fetches what `reference` and the exports need, with progress on stderr. They would do so
    themselves; calling this first keeps that output clear of a progress bar."""

"""What a model is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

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

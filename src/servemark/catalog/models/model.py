"""What a model is."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from servemark.catalog.models.batch_effect import BatchEffect
from servemark.core.tensors import Signature, Tensors
from servemark.data import Dataset
from servemark.records.variants import ORIGINAL

if TYPE_CHECKING:
    from servemark.catalog.models.given import Given
    from servemark.catalog.models.local import Subject


@dataclass(frozen=True)
class Language:
    """Of a model that writes text."""

    context: int
    """The most tokens that it was trained to hold."""
    chats: bool
    """Whether it has a template for conversations."""


@dataclass(frozen=True)
class Model:
    name: str
    digest: str
    """Changes whenever the answers could."""
    signature: Signature
    exports: Mapping[str, Callable[[Path], Path]]
    """By artifact format, the model's native one first: writes it into a folder."""
    sample: Callable[[int, int], Tensors] = lambda *_: {}
    """So many examples, from a seed."""
    reference: Callable[[Sequence[Tensors]], list[Tensors]] = lambda inputs: [{} for _ in inputs]
    """The right answer to each input."""
    compare: Callable[[Tensors, Tensors, Tensors], str | None] = lambda *_: None
    """Given the input, the right answer and a server's answer of the same shape: what is wrong."""
    finite_only: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """Handed as JSON to the runtime that loads an export. A Path names a part of `files`."""
    files: tuple[Path, ...] = ()
    """All that a user's model is made of or reads. With none, each export stands alone."""
    requirements: tuple[str, ...] = ()
    """Packages that a server needs for this model, beyond its runtime."""
    as_image: "Model | None" = None
    """The same model taking encoded images, if it can."""
    warning: str | None = None
    """Something to tell the user before the model is used."""
    notes: tuple[str, ...] = ()
    """What a reader of its results should know."""
    python: Path | None = None
    """The user's own interpreter, if it is to run there."""
    repeatable: bool = True
    sameness: Mapping[str, Any] = field(default_factory=dict)
    """Arguments for `comparison.compare`, to judge stored answers when the model is not at hand."""
    batch_effect: BatchEffect | None = None
    data: Dataset | None = None
    """The user's data, where opening the model took reading it."""
    fixed_batch: int | None = None
    """The only number of rows that it takes in a request, if it has such a limit."""
    prepare: Callable[[], None] = lambda: None
    """Fetches what `reference` and the exports need, with progress on stderr. They would do so
    themselves; calling this first keeps that output clear of a progress bar."""
    subject: "Subject | None" = None
    """How a user's model is loaded."""
    given: "Given | None" = None
    """What the user said as it was opened."""
    classes: tuple[str, ...] = ()
    """Of a classifier of tables, in the order of its scores."""
    neural: bool = False
    language: Language | None = None
    """With it, the model is sent prompts, and has no tensors or reference answers."""
    variant: str = ORIGINAL
    """Which form of the user's model this is."""
    failure: str | None = None
    """Why that form could not be had. Then this only stands in for it, and nothing serves it."""

    @property
    def notice(self) -> str:
        return "\n".join(f"note: {text}" for text in (self.warning, *self.notes) if text)

"""What the user says about a model, and what its files turn out to be."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from servemark.catalog.models.guesses import Description, Guess
from servemark.catalog.models.local import Subject
from servemark.data.source import Source


@dataclass(frozen=True)
class Given:
    data: Path | None = None
    requirements: tuple[str, ...] = ()
    method: str | None = None
    """`--predict-with`."""
    python: Path | None = None
    labels: str | None = None
    """A column of the data that is no input."""

    def subject(self, path: Path, runtime: str, **options: bool) -> Subject:
        return Subject(path.name, runtime, path.absolute(), self.requirements, options, self.python)


@dataclass(frozen=True)
class Found:
    """A user's model as its files describe it, before it is loaded."""

    subject: Subject
    guess: Callable[[str, Description, Source | None], Iterator[Guess]]
    parts: Sequence[Path]
    """The files whose content is in its digest."""
    notes: tuple[str, ...] = ()
    """What a reader of its results should know."""
    doubts: tuple[str, ...] = ()
    """Notes that may also explain why it does not load."""
    warning: str | None = None
    export: Callable[[Path], Path] | None = None
    """Without one, its own file is its artifact."""
    beside: Sequence[Path] = ()
    """Other files that it is known to read."""

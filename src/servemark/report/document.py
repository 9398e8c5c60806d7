"""The report's content, before any format: plain text in tables, and charts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from servemark.analysis.intervals import Estimate
from servemark.core.units import figure

NONE = "-"

Number = Estimate | float | None
Row = Mapping[str, Number | str]
"""Each value under its column's heading."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """A leading > aligns the column to the right."""
    rows: Sequence[Sequence[str]]
    brief: bool = False
    """Whether the terminal shows it too."""

    @classmethod
    def of(cls, title: str, rows: Iterable[Row], brief: bool = False) -> Self:
        texts = [{heading: _text(value) for heading, value in row.items()} for row in rows]
        return cls(title, list(texts[0]) if texts else [], [list(t.values()) for t in texts], brief)

    @property
    def headings(self) -> list[str]:
        return [column.removeprefix(">") for column in self.columns]

    @property
    def numeric(self) -> list[bool]:
        return [column.startswith(">") for column in self.columns]


@dataclass(frozen=True)
class Chart:
    title: str
    spec: dict[str, Any]
    """Vega-Lite."""


@dataclass(frozen=True)
class Section:
    title: str
    note: str = ""
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    logs: Sequence[tuple[str, str]] = ()
    """A caption and verbatim text."""


@dataclass(frozen=True)
class Tile:
    """A figure of the conclusion, for a page to set large."""

    value: str
    meaning: str
    note: str = ""


@dataclass(frozen=True)
class Document:
    title: str
    byline: str
    conclusion: Sequence[str]
    further: Sequence[str]
    sections: Sequence[Section]
    tiles: Sequence[Tile] = ()


def _text(value: Number | str) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) else centre(as_estimate(value))


def as_estimate(number: Number, scale: float = 1) -> Estimate | None:
    if isinstance(number, Estimate):
        return Estimate(number.value * scale, *(bound * scale for bound in number.bounds or ()))
    return None if number is None else Estimate(number * scale)


def centre(estimate: Estimate | None) -> str:
    return figure(estimate.value) if estimate else NONE


def bounds(estimate: Estimate | None) -> str:
    return "-".join(map(figure, estimate.bounds)) if estimate and estimate.bounds else NONE


def with_interval(heading: str, estimate: Estimate | None, at_least: bool = False) -> Row:
    return {heading: "≥ " * at_least + centre(estimate), ">95% interval": bounds(estimate)}

"""The report's content, before any format: plain text in tables, and charts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from servemark.analysis.intervals import Estimate
from servemark.core.units import figure

NONE = "-"


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """A leading > aligns the column to the right."""
    rows: Sequence[Sequence[str]]
    brief: bool = False
    """Whether the terminal shows it too."""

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
class Document:
    title: str
    byline: str
    conclusion: Sequence[str]
    further: Sequence[str]
    sections: Sequence[Section]


def centre(estimate: Estimate | None, scale: float = 1) -> str:
    return figure(estimate.value * scale) if estimate else NONE


def bounds(estimate: Estimate | None, scale: float = 1) -> str:
    if estimate is None or estimate.low is None or estimate.high is None:
        return NONE
    return f"{figure(estimate.low * scale)}-{figure(estimate.high * scale)}"

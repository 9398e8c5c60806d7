"""A statement computed from trials, and the wording of a ratio."""

from dataclasses import dataclass

from servemark.analysis.intervals import Estimate
from servemark.core.units import figure


@dataclass(frozen=True)
class Finding:
    kind: str
    text: str
    subject: str | None = None
    baseline: str | None = None
    ratio: Estimate | None = None
    headline: bool = False
    """Whether it belongs to the conclusion that opens the report."""


def times(ratio: Estimate) -> str:
    return f"{figure(ratio.value)}x"


def interval(ratio: Estimate) -> str:
    if ratio.low is None or ratio.high is None:
        return "one repetition, so no interval"
    return f"interval {figure(ratio.low)}-{figure(ratio.high)}"


def is_tie(ratio: Estimate) -> bool:
    return ratio.low is not None and not ratio.clear_of(1)


def tie(first: str, second: str, what: str, ratio: Estimate) -> str:
    return (
        f"There is no clear difference {what} between {first} and {second} "
        f"({times(ratio)}, {interval(ratio)})."
    )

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


def interval(found: Estimate) -> str:
    if not found.bounds:
        return "one repetition, so no interval"
    return f"interval {'-'.join(map(figure, found.bounds))}"


def stated(ratio: Estimate, claim: str, first: str, second: str, about: str) -> str:
    """The claim with its interval, unless the interval does not tell the two apart."""
    if not ratio.is_tie:
        return f"{claim}, {interval(ratio)}."
    return (
        f"There is no clear difference {about} between {first} and {second} "
        f"({times(ratio)}, {interval(ratio)})."
    )

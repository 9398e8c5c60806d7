"""Objectives: limits on times and on errors, and floors under rates."""

import re
from dataclasses import dataclass
from typing import Literal, cast, get_args

from servemark.core import limits, units
from servemark.core.errors import InputError, unknown

RESOLUTION = 1.05
"""A search ends when a passing and a failing rate are this close, so closer capacities tie."""
CLEAR_LOSER = 0.5
"""A candidate with less than this share of the leader's capacity per core gets no more time."""
MOST_LIMITS = 16

Metric = Literal["latency", "ttft", "tpot", "gap", "stall"]
Quantity = Literal["throughput", "goodput", "tokens"]
_ALIASES = {"": "latency", "e2e": "latency", "itl": "tpot"}
_LIMIT = re.compile(r"(?:([a-z\d]+)\.)?p(\d{1,5}(?:\.\d+)?)(<|>)=?([\d.]+)([a-zµ/]*)")
_FLOOR = re.compile(r"([a-z]+)>=?(\d{1,12}(?:\.\d+)?)(?:/s)?")


@dataclass(frozen=True)
class Limit:
    metric: Metric
    percentile: float
    limit_ms: float

    @property
    def name(self) -> str:
        return f"{self.metric}.p{self.percentile:g}".removeprefix("latency.")

    @property
    def label(self) -> str:
        return f"{self.name} < {self.limit_ms:g} ms"


@dataclass(frozen=True)
class Floor:
    quantity: Quantity
    per_s: float

    @property
    def label(self) -> str:
        return f"{self.quantity} > {self.per_s:g}/s"


@dataclass(frozen=True)
class Objective:
    """The first limit stands in the fields themselves, as format 1 stored it. Read `limits`."""

    percentile: float = 0.0
    limit_ms: float = 0.0
    error_budget: float = 0.001
    """The share of requests that may fail or go unsent."""
    metric: Metric = "latency"
    also: tuple[Limit, ...] = ()
    floors: tuple[Floor, ...] = ()

    @property
    def limits(self) -> tuple[Limit, ...]:
        first = Limit(self.metric, self.percentile, self.limit_ms)
        return (first, *self.also) if self.limit_ms else ()

    @property
    def waits_ms(self) -> list[float]:
        """The limits that time in a queue counts against."""
        return [limit.limit_ms for limit in self.limits if limit.metric in ("latency", "ttft")]

    @property
    def wait_ms(self) -> float:
        return max(self.waits_ms, default=0.0)

    @property
    def needs_streams(self) -> bool:
        of_events = any(limit.metric != "latency" for limit in self.limits)
        return of_events or any(floor.quantity == "tokens" for floor in self.floors)

    @property
    def label(self) -> str:
        terms = [limit.label for limit in self.limits] + [floor.label for floor in self.floors]
        return " and ".join(terms) or f"errors under {100 * self.error_budget:g}%"


def parse_slo(text: str | None, error_budget: str | float = Objective.error_budget) -> Objective:
    """Without a text, only errors count."""
    budget = units.parse_share(error_budget)
    limits.within("the error budget", budget, 0, 1)
    terms = [] if text is None else [_term(part) for part in text.split(",")]
    limits.within("the number of limits in an objective", len(terms), 0, MOST_LIMITS)
    floors = tuple(term for term in terms if isinstance(term, Floor))
    if not (times := [term for term in terms if isinstance(term, Limit)]):
        return Objective(error_budget=budget, floors=floors)
    first, *also = times
    return Objective(first.percentile, first.limit_ms, budget, first.metric, tuple(also), floors)


def parse_search_slo(text: str, error_budget: str | float = Objective.error_budget) -> Objective:
    if not (goal := parse_slo(text, error_budget)).limits:
        raise InputError(
            f"{text.strip()!r} limits no time, and a capacity is the highest rate at which times "
            "hold. Add a limit, as in 'p99<50ms' or 'ttft.p99<500ms'."
        )
    return goal


def _term(text: str) -> Limit | Floor:
    bare = "".join(text.lower().split())
    if (floor := _FLOOR.fullmatch(bare)) and floor[1] in get_args(Quantity):
        return Floor(cast(Quantity, floor[1]), float(floor[2]))
    name, percent, sign, number, unit = (
        match.groups("") if (match := _LIMIT.fullmatch(bare)) else ("",) * 5
    )
    if (name, sign) == ("speed", ">") and unit in ("", "/s"):
        # Tokens a second for each user is the inverse of the time for each token.
        name, limit_s = "tpot", 1 / (units.parse_duration(number) or 1e-9)
    elif sign == "<" and unit:
        name, limit_s = _ALIASES.get(name, name), units.parse_duration(number + unit)
    else:
        raise InputError(
            f"{text.strip()!r} is not an objective. Write it like 'p99<50ms' or "
            "'ttft.p99<500ms,tpot.p99<50ms', in quotes."
        )
    if name not in get_args(Metric):
        raise InputError(unknown("time in an objective", name, get_args(Metric)))
    # p999 is the usual short form of p99.9.
    percentile = float(re.sub(r"^99(\d+)$", r"99.\1", percent))
    limits.within("the objective's percentile", percentile, 1, 99.999)
    limits.within("the objective's latency (in seconds)", limit_s, 0.000001, 600)
    return Limit(cast(Metric, name), percentile, round(1000 * limit_s, 6))

"""How hard and how long to send."""

import re
import zlib
from dataclasses import dataclass, field
from typing import Literal

from servemark.core import limits, units
from servemark.core.errors import InputError
from servemark.records.objective import Objective

Arrivals = Literal["constant", "poisson"]

DEFAULT_CONCURRENCY = 64
NAMED_STAGES = 5
_FOREVER_S = 1e9
"""Thirty years, which still fits the engine's clock."""


@dataclass(frozen=True)
class Stage:
    """A stretch of time over which the rate of arrivals goes from start to end in a line."""

    start_rps: float
    end_rps: float
    seconds: float

    @property
    def label(self) -> str:
        rates = dict.fromkeys(f"{rps:,.10g}" for rps in (self.start_rps, self.end_rps))
        return f"{' to '.join(rates)} req/s for {units.duration(self.seconds)}"

    @property
    def option(self) -> str:
        """As `--stage` takes it."""
        rates = dict.fromkeys(f"{rps:.10g}" for rps in (self.start_rps, self.end_rps))
        return f"{'..'.join(rates)}:{self.seconds:.10g}s"


def parse_stage(text: str) -> Stage:
    rate = r"\s*(\d{1,12}(?:\.\d{1,9})?|\.\d{1,9})\s*"
    if not (match := re.fullmatch(rf"{rate}(?:\.\.{rate})?:([^:]+)", text)):
        raise InputError(
            f"{text!r} is not a stage. Write a step like 50:10s, or a ramp like 50..200:1m, "
            "and give each its own --stage."
        )
    return Stage(float(match[1]), float(match[2] or match[1]), units.parse_duration(match[3]))


@dataclass(frozen=True)
class Replay:
    """Describes arrivals at the times in a file, after any change of speed."""

    name: str = field(compare=False)
    digest: str
    count: int
    seconds: float
    speed: float
    peak_rps: float
    """In its busiest second."""


@dataclass(frozen=True)
class Load:
    """With a `concurrency` the loop is closed. A `rate`, `stages` or a `replay` makes it open."""

    concurrency: int | None = None
    rate: float | None = None
    arrivals: Arrivals = "constant"
    duration_s: float | None = None
    requests: int | None = None
    warmup_s: float = 0.0
    timeout_s: float = 20.0
    connections: int | None = None
    max_in_flight: int = 1024
    """The cap in an open loop."""
    threads: int = 1
    seed: int = 0
    warm_connections: int = field(default=0, repr=False)
    """What an open loop over HTTP opens beforehand, for a server known to hold so many."""
    drain: bool = True
    """Whether to wait for what is in flight when the time is up."""
    skip: int = 0
    """So many of the first requests go unmeasured."""
    connect_timeout_s: float = 10.0
    max_reply_bytes: int = limits.MESSAGE_BYTES
    max_samples: int = 10_000
    stages: tuple[Stage, ...] = ()
    """In place of a rate and a duration. A warm-up runs at the rate with which they start."""
    replay: Replay | None = None
    """Likewise. A warm-up is its first part."""
    levels: tuple[tuple[float, int], ...] = ()
    """From which second on so many may be in flight, up to the concurrency or the cap."""
    objective: Objective | None = None
    """What each reply is held to, for the goodput."""

    @property
    def shaped(self) -> bool:
        """Whether it is meant to change as it runs."""
        return bool(self.stages or self.replay or self.levels)

    @property
    def window_s(self) -> float | None:
        """None if only a count ends it."""
        planned = sum(stage.seconds for stage in self.stages)
        if self.replay:
            planned = self.replay.seconds - self.warmup_s
        return self.duration_s or planned or None

    @property
    def schedule(self) -> tuple[Stage, ...]:
        """The arrivals after the warm-up. A closed loop has none."""
        if self.replay:
            mean = self.replay.count / self.replay.seconds
            return (Stage(mean, mean, self.replay.seconds),)
        return (Stage(self.rate, self.rate, _FOREVER_S),) if self.rate else self.stages

    @property
    def label(self) -> str:
        if self.replay:
            return f"replay of {self.replay.name}" + f" at {self.replay.speed:g}x" * (
                self.replay.speed != 1
            )
        if self.stages:
            peak = max(max(stage.start_rps, stage.end_rps) for stage in self.stages)
            shape = ", ".join(stage.option for stage in self.stages)
            if len(self.stages) <= NAMED_STAGES:
                return f"stages {shape}"
            # Loads are matched by their labels, so two shapes with one peak must differ in them.
            mark = f"{zlib.crc32(shape.encode()):08x}"
            return f"{len(self.stages)} stages up to {peak:,.10g} req/s ({mark})"
        if self.rate:
            return f"{self.rate:,.10g} req/s"
        return f"concurrency {self.concurrency:,}" if self.concurrency else "a searched rate"

"""Which figures of a load the gate compares, and its verdict on an objective."""

from collections.abc import Iterator
from typing import NamedTuple

from servemark.analysis import attainment, streams
from servemark.analysis.judging import Change
from servemark.records.histogram import Histogram
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.objective import Objective


class Figure(NamedTuple):
    part: str
    """A route or a stage, to follow the trial's name. Empty for the whole load."""
    metric: str


class Percentile(NamedTuple):
    times: Histogram
    percent: float


def rates(seen: Measurement) -> dict[Figure, float]:
    found = {Figure("", "throughput_rps"): seen.throughput_rps}
    if seen.stream:
        found[Figure("", "tokens_per_s")] = streams.tokens_per_s(seen) or 0.0
    return found


def percentiles(seen: Measurement, load: Load) -> dict[Figure, Percentile]:
    """A rare route or a short spike can be far slower without moving the whole."""
    wholes = {"": seen.latency}
    if seen.stream:
        wholes |= {"ttft.": seen.stream.ttft, "tpot.": seen.stream.tpot}
    found = {
        Figure("", f"{name}p{percent}"): Percentile(times, percent)
        for name, times in wholes.items()
        for percent in (50, 99)
    }
    routes = dict(zip(seen.routes, seen.latency_by_group, strict=False))
    stages = {
        f"stage {number} ({planned.label})": stage.latency
        for number, (planned, stage) in enumerate(zip(load.stages, seen.stages, strict=False), 1)
    }
    for parts in (routes, stages):
        if len(parts) > 1:
            found |= {Figure(f", {name}", "p50"): Percentile(it, 50) for name, it in parts.items()}
    return found


def held_to(
    goal: Objective, name: str, before: Measurement | None, after: Measurement
) -> Iterator[Change]:
    """An objective is absolute: a baseline that misses it too is no excuse."""
    earlier = attainment.terms(before or Measurement(), goal)
    for old, new in zip(earlier, attainment.terms(after, goal), strict=True):
        missed = "still fails" if before and not old.met else "now fails"
        verdict = "within threshold" if new.met else missed
        yield Change(
            f"{name}, {new.label}", "objective", old.found or 0, new.found or 0, None, verdict
        )

"""Findings on the three effects that get called caching."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from servemark.analysis import finding
from servemark.analysis.cells import Cell, Reading, of_study
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.core.units import figure, plural

WORTH_NAMING = 1.1
"""A smaller effect on repeats is the CPU's own caches, and no reason to choose a server."""
SETTLED_WITHIN, SETTLING_SPAN = 1.25, 10


def requests_to_settle(latencies_ns: Sequence[int]) -> int:
    """How many requests pass before the median of the next few is near that of the last third."""
    steady = statistics.median(latencies_ns[-max(1, len(latencies_ns) // 3) :])
    for start in range(len(latencies_ns)):
        following = latencies_ns[start : start + SETTLING_SPAN]
        if max(following[0], statistics.median(following)) <= SETTLED_WITHIN * steady:
            return start
    return len(latencies_ns)


def from_the_first(reading: Reading) -> list[int]:
    """A cold start's latencies in order, from the request that showed the server to be ready."""
    first_ns = round(1e6 * (reading.trial.first_ms or 0))
    return [first_ns, *(sample.latency_ns for sample in reading.seen.samples)]


def settling(cell: Cell) -> int:
    return round(statistics.median(requests_to_settle(from_the_first(r)) for r in cell.counted))


def label(cell: Cell) -> str:
    setup = cell.setup
    extra = f", {setup.payload} batch {setup.batch}" * (
        (setup.payload, setup.batch) != ("tensor", 1)
    )
    return f"{cell.name}, {setup.protocol}{extra}"


def repeat_effects(cells: Sequence[Cell]) -> dict[str, tuple[Cell, Estimate]]:
    """Never-seen over repeated latency, paired within each trial, from the most even mix."""
    found: dict[str, tuple[Cell, Estimate]] = {}

    def evenness(cell: Cell) -> int:
        return min(group.count for group in cell.counted[0].seen.latency_by_group)

    for cell in sorted((c for c in of_study(cells, "repeats") if c.ranked), key=evenness):
        figures = [
            r.figures for r in cell.counted if r.figures.keys() >= {"fresh_ms", "repeated_ms"}
        ]
        if figures:
            found[label(cell)] = cell, estimate([f["fresh_ms"] / f["repeated_ms"] for f in figures])
    order = dict.fromkeys(label(cell) for cell in cells)
    return {name: found[name] for name in order if name in found}


def cache_gains(cells: Sequence[Cell]) -> Iterator[tuple[Cell, Estimate]]:
    """Each cell with a response cache on, and its throughput over the same without."""
    pairs: dict[object, dict[bool, Cell]] = defaultdict(dict)
    for cell in of_study(cells, "repeats"):
        deployment = cell.setup.deployment
        if cell.ranked:
            key = replace(cell.setup, deployment=replace(deployment, name="", cache=False))
            pairs[key][deployment.cache] = cell
    for pair in pairs.values():
        if len(pair) == 2:
            yield (
                pair[True],
                ratio(pair[True].values("throughput_rps"), pair[False].values("throughput_rps")),
            )


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    yield from _repeats(cells)
    for cell, gain in cache_gains(cells):
        mix = "a Zipf mix" if cell.setup.repeats == "zipf" else f"{cell.setup.repeats} repeats"
        hits = cell.values("cache_hit_rate")
        rate = f" Its hit rate was {statistics.fmean(hits):.0%}." if hits else ""
        text = (
            f"With {mix}, {label(cell)} serves {finding.times(gain)} the requests that it does "
            f"with its cache off, {finding.interval(gain)}."
        )
        if finding.is_tie(gain):
            text = finding.tie(label(cell), "the same with its cache off", f"with {mix}", gain)
        yield Finding(
            "response-cache", text + rate, cell.name, None, gain, cell.setup.repeats == "zipf"
        )
    started = [cell for cell in of_study(cells, "cold-start") if cell.ranked]
    slowest = max(started, key=lambda cell: cell.centre("ready_s"), default=None)
    for cell in started:
        text = (
            f"From cold, {label(cell)} gives its first correct answer after "
            f"{figure(cell.centre('ready_s'))} s. That request takes "
            f"{figure(cell.centre('first_ms'))} ms, "
            f"against {figure(cell.centre('p50'))} ms later on, and latency settles after "
            f"{plural(settling(cell), 'request')}."
        )
        yield Finding("cold-start", text, cell.name, headline=cell is slowest)


def _repeats(cells: Sequence[Cell]) -> Iterator[Finding]:
    without = []
    for name, (cell, effect) in repeat_effects(cells).items():
        if effect.value >= WORTH_NAMING and not finding.is_tie(effect):
            text = (
                f"{name} answers a repeated input {finding.times(effect)} as fast as one that it "
                f"has never seen, {finding.interval(effect)}."
            )
            yield Finding("repeat-effect", text, cell.name, None, effect, headline=True)
        else:
            without.append(name)
    if without:
        text = (
            f"Repeated inputs are not clearly faster than never-seen ones on: {'; '.join(without)}."
        )
        yield Finding("no-repeat-effect", text, headline=True)

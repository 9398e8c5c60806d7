"""Findings on which deployment serves more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from servemark.analysis import finding
from servemark.analysis.cells import Cell, at_reference_load, by_payload, labels
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import estimate, ratio
from servemark.core.records import Setup
from servemark.core.units import figure

EVERY_PAIR_UP_TO = 4


def merit(cell: Cell) -> tuple[bool, float]:
    """At a set rate every server that copes has the same throughput, so latency decides."""
    if cell.setup.load.rate and "overloaded" not in cell.flags and cell.centre("ok_share") >= 0.99:
        return True, -cell.centre("p99")
    return False, cell.centre("throughput_rps")


def compare(better: Cell, worse: Cell, names: tuple[str, str], where: str) -> Finding:
    """`where` is a phrase such as "at concurrency 64"."""
    first, second = names
    paced = all(merit(cell)[0] and cell.values("p99") for cell in (better, worse))
    if paced:
        found = ratio(worse.values("p99"), better.values("p99"))
        claim = f"{second} has {finding.times(found)} the p99 latency of {first}"
    else:
        found = ratio(better.values("throughput_rps"), worse.values("throughput_rps"))
        bound = [("generator-bound" in cell.flags) for cell in (better, worse)]
        hedge = {(True, False): "at least ", (False, True): "at most "}.get(
            (bound[0], bound[1]), ""
        )
        claim = f"{first} serves {hedge}{finding.times(found)} the requests of {second}"
    text = f"{claim} {where}, {finding.interval(found)}."
    if finding.is_tie(found):
        text = finding.tie(first, second, f"in {'p99' if paced else 'throughput'} {where}", found)
    if all("generator-bound" in cell.flags for cell in (better, worse)):
        text += " The generator limited both, so the true ratio is unknown."
    a, b = better.setup.deployment, worse.setup.deployment
    if a.stack != b.stack and a.runtime != b.runtime:
        text += " Stack and runtime both differ."
    if paced:
        return Finding("latency", text, second, first, found)
    return Finding("throughput", text, first, second, found)


def _alone(cell: Cell, name: str, where: str) -> Finding:
    rate, p99 = estimate(cell.values("throughput_rps")), cell.estimate("p99")
    hedge = "at least " if "generator-bound" in cell.flags else ""
    tail = f", with a p99 latency of {figure(p99.value)} ms" if p99 else ""
    text = f"{name} serves {hedge}{figure(rate.value)} requests a second {where}"
    return Finding("single", f"{text} ({finding.interval(rate)}){tail}.", name, headline=True)


def _contest(cells: Sequence[Cell], names: Mapping[Setup, str], where: str) -> Iterator[Finding]:
    """The best against the worst, then against the runner-up, then the other pairs."""
    order = sorted(cells, key=merit, reverse=True)
    if len(order) == 1:
        yield _alone(order[0], names[order[0].setup], where)
        return
    pairs = [(0, len(order) - 1), *((0, other) for other in range(1, len(order) - 1))]
    if len(order) <= EVERY_PAIR_UP_TO:
        pairs += combinations(range(1, len(order)), 2)
    for a, b in pairs:
        yield compare(order[a], order[b], (names[order[a].setup], names[order[b].setup]), where)


def rankings(cells: Sequence[Cell]) -> Iterator[Finding]:
    """Compared at one load for all. Picking each one's best load would reward noise."""
    names, groups = labels(cells), by_payload([cell for cell in cells if cell.ranked])
    for position, (payload, group) in enumerate(groups.items()):
        alike = at_reference_load(group)
        load = alike[0].setup.load.label
        plain = position == 0 and group[0].setup.batch <= 1
        where = f"at {load}" if plain else f"at {load} with {payload}"
        for index, found in enumerate(_contest(alike, names, where)):
            yield replace(found, headline=position == 0 and index < 2)

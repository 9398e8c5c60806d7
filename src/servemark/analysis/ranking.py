"""Findings on which deployment serves more."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from servemark.analysis.cells import Cell, at_reference_load, by_payload, caveat, labels, ratio_of
from servemark.analysis.finding import Finding, interval, stated, times
from servemark.analysis.intervals import estimate
from servemark.analysis.recommendation import tokens_of
from servemark.core.units import figure
from servemark.records.planned import Setup

EVERY_PAIR_UP_TO = 4


def merit(cell: Cell) -> tuple[bool, float]:
    """At a set rate every server that copes has the same throughput, so latency decides."""
    if (
        cell.setup.load.schedule
        and "overloaded" not in cell.flags
        and cell.centre("ok_share") >= 0.99
    ):
        return True, -cell.centre("p99")
    return False, cell.centre("tokens_per_s") or cell.centre()


def _compare(better: Cell, worse: Cell, names: Mapping[Setup, str], where: str) -> Finding:
    """`where` is a phrase such as "at concurrency 64"."""
    first, second = names[better.setup], names[worse.setup]
    a, b = better.setup.deployment, worse.setup.deployment
    notes = (
        " The generator limited both, so the true ratio is unknown." * better.bound * worse.bound
    )
    notes += " Stack and runtime both differ." * (a.stack != b.stack and a.runtime != b.runtime)
    if better.values("ttft.p50") and worse.values("ttft.p50"):
        one, other = (figure(cell.centre("ttft.p50")) for cell in (better, worse))
        notes += f" The median first token takes {one} ms on {first}, and {other} ms on {second}."
    notes += caveat(better, worse)
    if all(merit(cell)[0] and cell.values("p99") for cell in (better, worse)):
        found = ratio_of(worse, better, "p99")
        claim = f"{second} has {times(found)} the p99 latency of {first} {where}"
        text = stated(found, claim, first, second, f"in p99 {where}")
        return Finding("latency", text + notes, second, first, found)
    # Shorter answers would pass for more requests.
    in_tokens = all(min(cell.values("tokens_per_s"), default=0) for cell in (better, worse))
    found = ratio_of(better, worse, "tokens_per_s" if in_tokens else "throughput_rps")
    what = "output tokens" if in_tokens else "requests"
    hedge = "" if better.bound == worse.bound else "at least " if better.bound else "at most "
    claim = f"{first} serves {hedge}{times(found)} the {what} of {second} {where}"
    text = stated(found, claim, first, second, f"in throughput {where}")
    return Finding("throughput", text + notes, first, second, found)


def _alone(cell: Cell, name: str, where: str) -> Finding:
    rate, p99 = estimate(cell.values()), cell.estimate("p99")
    tail = f", with a p99 latency of {figure(p99.value)} ms" if p99 else ""
    if first := cell.estimate("ttft.p99"):
        tail += f" and a p99 TTFT of {figure(first.value)} ms"
    text = f"{name} serves {'at least ' * cell.bound}{figure(rate.value)} requests a second"
    text += " on average" * cell.setup.load.shaped + f" {where}"
    return Finding(
        "single", f"{text} ({interval(rate)}){tokens_of(cell)}{tail}.{caveat(cell)}", name
    )


def _contest(cells: Sequence[Cell], names: Mapping[Setup, str], where: str) -> Iterator[Finding]:
    """The best against the worst, then against the runner-up, then the other pairs."""
    best, *others = sorted(cells, key=merit, reverse=True)
    if not others:
        yield _alone(best, names[best.setup], where)
    pairs = [(best, other) for other in (*others[-1:], *others[:-1])]
    if len(cells) <= EVERY_PAIR_UP_TO:
        pairs += combinations(others, 2)
    yield from (_compare(*pair, names, where) for pair in pairs)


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

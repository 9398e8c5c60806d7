"""Findings on which deployment serves more, and on what went wrong."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from servemark.analysis import finding
from servemark.analysis.cells import Cell, by_payload, labels
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import estimate, ratio
from servemark.core.records import Setup
from servemark.core.units import figure, plural

EVERY_PAIR_UP_TO = 4


def merit(cell: Cell) -> float:
    """At a set rate every server that copes has the same throughput, so latency decides."""
    if cell.setup.load.rate:
        return (cell.flags.count("overloaded") * -1e12) - estimate(
            cell.values("p99") or [1e9]
        ).value
    return estimate(cell.values("throughput_rps")).value


def compare(better: Cell, worse: Cell, names: tuple[str, str], where: str) -> Finding:
    """`where` is a phrase such as "at concurrency 64"."""
    first, second = names
    paced = better.setup.load.rate is not None and all(c.values("p99") for c in (better, worse))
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
    """Compared at the experiment's first load. Picking each one's best load would reward noise."""
    names, groups = labels(cells), by_payload([cell for cell in cells if cell.ranked])
    for position, (payload, group) in enumerate(groups.items()):
        load = group[0].setup.load.label
        alike = [cell for cell in group if cell.setup.load.label == load]
        plain = position == 0 and group[0].setup.batch <= 1
        where = f"at {load}" if plain else f"at {load} with {payload}"
        for index, found in enumerate(_contest(alike, names, where)):
            yield Finding(**{**vars(found), "headline": position == 0 and index < 2})


def problems(cells: Sequence[Cell]) -> Iterator[Finding]:
    readings = [reading for cell in cells for reading in cell.readings]
    for name in dict.fromkeys(cell.name for cell in cells):
        own = [reading for reading in readings if reading.trial.setup.deployment.name == name]
        failed = [reading for reading in own if reading.trial.status == "failed"]
        wrong = [reading for reading in own if "wrong-answers" in reading.flags]
        if wrong:
            example = (wrong[0].trial.reason or "").removeprefix("wrong answers; ")
            text = f"{name} gave wrong answers and is not ranked ({example})."
            yield Finding("wrong-answers", text, name, headline=True)
        elif failed:
            text = f"{name} failed {len(failed)} of {plural(len(own), 'trial')}: "
            reason = (failed[0].trial.reason or "").rstrip(".")
            yield Finding("failed", f"{text}{reason}.", name, headline=True)
        elif all(reading.trial.status == "skipped" for reading in own):
            yield Finding("skipped", f"{name} was skipped: {own[0].trial.reason}.", name)

    sent = sum(reading.seen.sent for reading in readings)
    kinds = sum((Counter(reading.seen.failed_by_kind) for reading in readings), Counter[str]())
    if kinds:
        named = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        text = f"{kinds.total():,} of {sent:,} requests failed: {named}."
        yield Finding("errors", text, headline=True)
    elif sent and not any("wrong-answers" in reading.flags for reading in readings):
        proven = sum(reading.seen.verified for reading in readings) == sent
        checked = ", and every reply matched the reference" if proven else ""
        yield Finding("errors", f"None of the {sent:,} requests failed{checked}.", headline=True)

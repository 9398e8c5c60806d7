"""Findings on what went wrong, or that nothing did."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, Reading
from servemark.analysis.finding import Finding
from servemark.core.units import plural


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    by_name: dict[str, list[Reading]] = defaultdict(list)
    for cell in cells:
        by_name[cell.name] += cell.readings
    for name, readings in by_name.items():
        yield from _of_deployment(name, readings)
    yield from _of_requests([reading for cell in cells for reading in cell.readings])


def _of_deployment(name: str, readings: Sequence[Reading]) -> Iterator[Finding]:
    failed = [reading.trial for reading in readings if reading.trial.status == "failed"]
    if wrong := [reading.trial for reading in readings if "wrong-answers" in reading.flags]:
        example = (wrong[0].reason or "").removeprefix("wrong answers; ")
        text = f"{name} gave wrong answers and is not ranked ({example})."
        yield Finding("wrong-answers", text, name, headline=True)
    elif failed:
        text = f"{name} failed {len(failed)} of {plural(len(readings), 'trial')}"
        yield Finding(
            "failed", f"{text}: {(failed[0].reason or '').rstrip('.')}.", name, headline=True
        )
    elif all(reading.trial.status == "skipped" for reading in readings):
        yield Finding("skipped", f"{name} was skipped: {readings[0].trial.reason}.", name)
    if exposed := next(
        (reading.trial.exposed for reading in readings if reading.trial.exposed), ()
    ):
        text = (
            f"{name} listened beyond loopback, on {', '.join(exposed)}: other machines could "
            "reach it."
        )
        yield Finding("exposed", text, name, headline=True)


def _of_requests(readings: Sequence[Reading]) -> Iterator[Finding]:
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

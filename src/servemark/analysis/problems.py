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
    if skipped := [
        name for name, own in by_name.items() if all(r.trial.status == "skipped" for r in own)
    ]:
        which = "; ".join(skipped) if len(skipped) <= 3 else plural(len(skipped), "deployment")
        yield Finding(
            "not-run", f"Skipped, for reasons that the report lists: {which}.", headline=True
        )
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
    seen = [reading.seen for reading in readings]
    sent, unsent, retries = (
        sum(getattr(s, key) for s in seen) for key in ("sent", "unsent", "retries")
    )
    kinds = sum((Counter(one.failed_by_kind) for one in seen), Counter[str]())
    if not sent + unsent:
        return
    text = f"None of the {sent:,} requests sent failed"
    if kinds:
        named = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        text = f"{kinds.total():,} of {sent:,} requests failed: {named}"
    elif wrong := sum(one.wrong for one in seen):
        text += f", but {wrong:,} got a wrong answer"
    elif sum(one.verified for one in seen) == sent:
        text += ", and every reply matched the reference"
    text += f". Another {unsent:,} could not be sent" * bool(unsent)
    text += f". {plural(retries, 'request')} went again after the server closed on them" * bool(
        retries
    )
    yield Finding("errors", f"{text}.", headline=True)

"""What went wrong, or that nothing did."""

from collections import Counter
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, Reading, grouped
from servemark.analysis.finding import Finding
from servemark.core.units import plural
from servemark.records.measurement import SHOWN_PER_CODE, merge_failures


def errors(cell: Cell) -> list[tuple[str, int, str | None]]:
    """Each class of request that got no right answer, with its count and an example."""
    seen = [reading.seen for reading in cell.readings]
    failures = merge_failures((it for one in seen for it in one.failures), SHOWN_PER_CODE)
    example = next((one.wrong_example for one in seen if one.wrong_example), None)
    found = [
        *((failure.kind, failure.count, failure.cause) for failure in failures),
        ("wrong", sum(one.wrong for one in seen), example),
        ("unsent", sum(one.unsent for one in seen), "no room to send it in time"),
    ]
    return [error for error in found if error[1]]


def error_shares(cells: Sequence[Cell]) -> Iterator[tuple[str, int, int, float]]:
    """Each class, its count, of how many requests, and that in per cent. With none, a blank one."""
    counts = Counter[str]()
    for kind, count, _ in (error for cell in cells for error in errors(cell)):
        counts[kind] += count
    if asked := sum(r.seen.sent + r.seen.unsent for cell in cells for r in cell.readings):
        for kind, count in (counts or {"": 0}).items():
            yield kind, count, asked, 100 * count / asked


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    readings, skipped = [reading for cell in cells for reading in cell.readings], []
    for name, own in grouped(readings, lambda r: r.trial.setup.deployment.name).items():
        if all(reading.trial.status == "skipped" for reading in own):
            skipped.append(name)
            yield Finding("skipped", f"{name} was skipped: {own[0].trial.reason}.", name)
        for kind, text in _of_deployment(own):
            yield Finding(kind, f"{name} {text}.", name, headline=True)
    if skipped:
        which = "; ".join(skipped) if len(skipped) <= 3 else plural(len(skipped), "deployment")
        text = f"Skipped, for reasons that the report lists: {which}."
        yield Finding("not-run", text, headline=True)
    yield from _of_requests(readings)


def _of_deployment(readings: Sequence[Reading]) -> Iterator[tuple[str, str]]:
    trials = [reading.trial for reading in readings]
    if wrong := [reading.trial for reading in readings if "wrong-answers" in reading.flags]:
        example = (wrong[0].reason or "").removeprefix("wrong answers; ")
        yield "wrong-answers", f"gave wrong answers and is not ranked ({example})"
    elif reasons := [(t.reason or "").rstrip(".") for t in trials if t.status == "failed"]:
        yield "failed", f"failed {len(reasons)} of {plural(len(trials), 'trial')}: {reasons[0]}"
    if effect := next((trial.batch_effect for trial in trials if trial.batch_effect), None):
        yield "batch-dependent", f"may batch, and the model's answers depend on the batch: {effect}"
    if exposed := next((", ".join(trial.exposed) for trial in trials if trial.exposed), None):
        yield "exposed", f"listened beyond loopback, on {exposed}: other machines could reach it"


def _of_requests(readings: Sequence[Reading]) -> Iterator[Finding]:
    sent, unsent, retries, wrong, verified = (
        sum(getattr(reading.seen, key) for reading in readings)
        for key in ("sent", "unsent", "retries", "wrong", "verified")
    )
    text = f"None of the {sent:,} requests sent failed"
    if kinds := sum((Counter(r.seen.failed_by_kind) for r in readings), Counter[str]()):
        named = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
        text = f"{kinds.total():,} of {sent:,} requests failed: {named}"
    elif wrong:
        text += f", but {wrong:,} got a wrong answer"
    elif verified == sent:
        text += ", and every reply matched the reference"
    if unsent:
        text += f". Another {unsent:,} could not be sent"
    if retries:
        text += f". {plural(retries, 'request')} went again after the server closed on them"
    if sent + unsent:
        yield Finding("errors", f"{text}.", headline=True)

"""Whether a trial counts. Some failed requests are a result; these are faults."""

from collections.abc import Sequence

from servemark.analysis import attainment
from servemark.core.errors import ServemarkError
from servemark.records.measured import Trial
from servemark.records.measurement import INTERRUPTED, Measurement, merge, merge_by


def interrupted(parts: Sequence[Measurement]) -> bool:
    return any(part.incomplete == INTERRUPTED for part in parts)


def wrong(*parts: Measurement) -> str | None:
    return next((f"wrong answers; {it.wrong_example}" for it in parts if it.wrong_example), None)


def fault(parts: Sequence[Measurement]) -> str | None:
    """Of the server or the generator, while the load ran."""
    total = merge(parts)
    if total.incomplete not in (None, INTERRUPTED):
        return total.incomplete
    for seen in parts:
        if lost := [failure for failure in seen.failures if failure.kind in ("connect", "tls")]:
            return f"{seen.url} stopped taking connections: {lost[0].message}"
    for seen in (total, *(part for part in merge_by("url", parts).values() if part.sent)):
        if not seen.ok:
            cause = "".join(f"; {failure.cause}" for failure in seen.failures[:1])
            slow = "; none began after the warm-up, so raise the duration" * (not seen.sent)
            return f"no request to {seen.url} succeeded{cause or slow}"
    return None


def exit_status(trial: Trial) -> int:
    """For a command that ran this one trial. Raises the reason of one that failed."""
    if interrupted(trial.measurements):
        return 130
    if trial.reason:
        raise ServemarkError(f"{trial.reason.rstrip('.')}.")
    if trial.capacity:
        return 0 if trial.capacity.rps else 1
    goal = trial.setup.load.objective
    return 1 if goal and not attainment.met(merge(trial.measurements), goal) else 0

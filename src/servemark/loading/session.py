"""Runs a load, or a capacity search, against prepared requests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from servemark.core.measurement import INTERRUPTED, Measurement, merge, merge_by
from servemark.core.records import Capacity, Load, Objective, Probe, Status, Trial, Usage
from servemark.generator import cluster
from servemark.generator.engine import Live, Watcher
from servemark.loading.live import watching
from servemark.loading.recording import recording, setup_of
from servemark.loading.target import Prepared
from servemark.runner import capacity, usage


@dataclass(frozen=True)
class Outcome:
    measurements: tuple[Measurement, ...]
    failure: str | None
    """Why the run counts as failed."""
    usage: tuple[Usage, ...] = ()
    unstored: str | None = None
    """Why it could not be stored."""

    @property
    def interrupted(self) -> bool:
        return any(part.incomplete == INTERRUPTED for part in self.measurements)


def verdict(parts: tuple[Measurement, ...]) -> str | None:
    """Some failed requests are a result. A wrong answer, or a server that went away, is a fault."""
    for seen in parts:
        lost = [failure for failure in seen.failures if failure.kind in ("connect", "tls")]
        if seen.wrong_example:
            return f"wrong answers; {seen.wrong_example}"
        if lost:
            return f"{seen.url} stopped taking connections: {lost[0].message}"
        if seen.incomplete and seen.incomplete != INTERRUPTED:
            return seen.incomplete
    for seen in (merge(parts), *(part for part in merge_by("url", parts).values() if part.sent)):
        if not seen.ok:
            cause = "".join(f"; {f.cause}" for f in seen.failures[:1])
            return f"no request to {seen.url} succeeded{cause}"
    return None


def run_load(
    prepared: Prepared,
    load: Load,
    out: Path | None,
    scheduler: str | None,
    sampler: usage.Sampler | None,
    quiet: bool,
) -> Outcome:
    recorder, setup = usage.Recorder(sampler), setup_of(prepared, load, "load")
    with cluster.generator(scheduler) as generate, recording(out, prepared, setup) as save:
        with watching(load, quiet) as show:

            def watch(live: Live) -> str | None:
                recorder.note(live.elapsed_s)
                return show(live) if show else None

            parts = generate(prepared.job(load), prepared.judge, watch if sampler or show else None)
        failure, used = verdict(parts), tuple(recorder.samples)
        outcome = Outcome(parts, failure, used)
        if outcome.interrupted and failure:
            return outcome
        status: Status = "failed" if failure else "ok"
        trial = Trial(setup, 0, status, failure, measurements=parts, usage=used)
        return replace(outcome, unstored=save(trial))


def find_capacity(
    prepared: Prepared,
    base: Load,
    goal: Objective,
    out: Path | None,
    scheduler: str | None,
    tell: Callable[[Probe], None],
) -> tuple[Capacity, Outcome]:
    """The outcome is that of the probe which confirmed the capacity, if one did."""
    base = replace(base, concurrency=None, arrivals="poisson")
    last: tuple[Measurement, ...] = ()
    setup = setup_of(prepared, base, "capacity")
    with cluster.generator(scheduler) as generate, recording(out, prepared, setup, goal) as save:

        def apply(load: Load, watch: Watcher | None) -> Measurement:
            nonlocal last
            last = generate(prepared.job(load), prepared.judge, watch)
            return merge(last)

        found = capacity.Search(apply, len(prepared.endpoints), base, goal, tell).run()
        parts = last if found.rps else ()
        trial = Trial(setup, 0, "ok", measurements=parts, capacity=found)
        return found, Outcome(parts, None, unstored=save(trial))

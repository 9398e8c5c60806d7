"""Runs a load, or a capacity search, against prepared requests, and stores it if asked."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from servemark.core.errors import InputError
from servemark.core.measurement import Measurement, merge, merge_by
from servemark.core.records import (
    Capacity,
    Deployment,
    Experiment,
    Load,
    Objective,
    Probe,
    Setup,
    Trial,
    Usage,
)
from servemark.generator import cluster
from servemark.generator.engine import INTERRUPTED, Live, Watcher
from servemark.loading.live import watching
from servemark.loading.target import Prepared
from servemark.runner import capacity, usage


@dataclass(frozen=True)
class Outcome:
    measurements: tuple[Measurement, ...]
    failure: str | None
    """Why the run counts as failed."""
    usage: tuple[Usage, ...] = ()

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
            cause = "".join(f"; {f.code}: {f.message}" for f in seen.failures[:1])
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
    recorder = usage.Recorder(sampler)
    with cluster.generator(scheduler) as generate, _storing(prepared, load, None, out) as save:
        with watching(load, quiet) as show:

            def watch(live: Live) -> str | None:
                recorder.note(live.elapsed_s)
                return show(live) if show else None

            parts = generate(prepared.job(load), prepared.judge, watch)
        outcome = Outcome(parts, verdict(parts), tuple(recorder.samples))
        try:
            if not (outcome.interrupted and outcome.failure):
                save(outcome, None)
        except InputError as error:  # The figures are still worth printing.
            return replace(outcome, failure=str(error))
    return outcome


def find_capacity(
    prepared: Prepared,
    base: Load,
    goal: Objective,
    out: Path | None,
    scheduler: str | None,
    tell: Callable[[Probe], None],
) -> Capacity:
    base = replace(base, concurrency=None, arrivals="poisson")
    last: tuple[Measurement, ...] = ()
    with cluster.generator(scheduler) as generate, _storing(prepared, base, goal, out) as save:

        def apply(load: Load, watch: Watcher | None) -> Measurement:
            nonlocal last
            last = generate(prepared.job(load), prepared.judge, watch)
            return merge(last)

        found = capacity.Search(apply, len(prepared.endpoints), base, goal, tell).run()
        save(Outcome(last if found.rps else (), None), found)
    return found


@contextlib.contextmanager
def _storing(
    prepared: Prepared, load: Load, goal: Objective | None, out: Path | None
) -> Iterator[Callable[[Outcome, Capacity | None], None]]:
    """The folder is claimed before the load, so that a refusal wastes no run.
    The same load into the same folder is one more repetition."""
    if out is None:
        yield lambda *_: None
        return
    from servemark import store
    from servemark.core import machine

    urls = " ".join(endpoint.url for endpoint in prepared.endpoints)
    deployment = Deployment(urls, "endpoint", "unknown", url=urls)
    setup = Setup(
        deployment,
        prepared.protocol,
        "tensor",
        prepared.batch,
        load,
        "capacity" if goal else "load",
    )
    experiment = Experiment(
        setup.study, "unknown", data_digest=prepared.digest, setups=(setup,), objective=goal
    )
    with store.writing(out, experiment, machine.describe(), reuse_empty=True) as writer:
        repetition = len(store.read(out).trials)

        def save(outcome: Outcome, found: Capacity | None) -> None:
            settings = {
                "connections": str(sum(part.connections for part in outcome.measurements)),
                "generator threads": str(load.threads),
                "header names": ", ".join(name for name, _ in prepared.endpoints[0].headers),
            }
            trial = Trial(
                setup,
                repetition,
                "failed" if outcome.failure else "ok",
                outcome.failure,
                measurements=outcome.measurements,
                distinct_inputs=len({request.body for request in prepared.requests}),
                usage=outcome.usage,
                capacity=found,
                settings=settings,
            )
            writer.save(trial)

        yield save

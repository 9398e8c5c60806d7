"""Runs one load against prepared requests: shows it live, and stores it if asked."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from servemark.core import units
from servemark.core.errors import InputError, choose
from servemark.core.measurement import Measurement, merge
from servemark.core.records import Arrivals, Deployment, Experiment, Load, Setup, Trial
from servemark.generator import plan
from servemark.generator.engine import INTERRUPTED, measure
from servemark.loading.live import watching
from servemark.loading.target import Prepared

DEFAULT_CONCURRENCY = 64
DEFAULT_DURATION_S = 10.0


@dataclass(frozen=True)
class Outcome:
    measurements: tuple[Measurement, ...]
    failure: str | None
    """Why the run counts as failed."""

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
    total = merge(parts)
    for seen in (total, *(part for part in parts if part.sent)):
        if not seen.ok:
            cause = "".join(f"; {f.code}: {f.message}" for f in seen.failures[:1])
            return f"no request to {seen.url} succeeded{cause}"
    return None


def run_load(prepared: Prepared, load: Load, out: Path | None, quiet: bool) -> Outcome:
    with _storing(prepared, load, out) as save:
        with watching(load, quiet) as watch:
            parts = measure(prepared.job(load), prepared.judge, watch)
        outcome = Outcome(parts, verdict(parts))
        save(outcome)
    return outcome


@contextlib.contextmanager
def _storing(
    prepared: Prepared, load: Load, out: Path | None
) -> Iterator[Callable[[Outcome], None]]:
    """The folder is claimed before the load, so that a refusal wastes no run.
    The same load into the same folder is one more repetition."""
    if out is None:
        yield lambda _: None
        return
    from servemark import store
    from servemark.core import machine

    urls = " ".join(endpoint.url for endpoint in prepared.endpoints)
    deployment = Deployment(urls, "endpoint", "unknown", url=urls)
    setup = Setup(deployment, prepared.protocol, "tensor", prepared.batch, load)
    experiment = Experiment("load", "unknown", data_digest=prepared.digest, setups=(setup,))
    names = ", ".join(name for name, _ in prepared.endpoints[0].headers)
    with store.writing(out, experiment, machine.describe()) as writer:
        repetition = len(store.read(out).trials)

        def save(outcome: Outcome) -> None:
            connections = sum(part.connections for part in outcome.measurements)
            trial = Trial(
                setup,
                repetition,
                "failed" if outcome.failure else "ok",
                outcome.failure,
                measurements=outcome.measurements,
                distinct_inputs=len({request.body for request in prepared.requests}),
                settings={
                    "connections": str(connections),
                    "generator threads": str(load.threads),
                    "header names": names,
                },
            )
            writer.save(trial)

        yield save


def make_load(
    concurrency: int | None,
    rate: float | None,
    arrivals: str | None,
    duration: str | float | None,
    requests: int | None,
    warmup: str | float,
    timeout: str | float,
    connections: int | None,
    threads: int,
    max_in_flight: int | None,
    seed: int,
) -> Load:
    if duration is not None and requests is not None:
        raise InputError("give --duration or --requests, but not both.")
    if rate is None and (arrivals or max_in_flight is not None):
        raise InputError("--arrivals and --max-in-flight need a --rate.")
    patterns: dict[str, Arrivals] = {"constant": "constant", "poisson": "poisson"}
    seconds = DEFAULT_DURATION_S if duration is None else units.parse_duration(duration)
    load = Load(
        DEFAULT_CONCURRENCY if concurrency is None and rate is None else concurrency,
        None if rate is None else float(rate),
        choose("arrivals", arrivals or "constant", patterns),
        seconds if requests is None else None,
        requests,
        units.parse_duration(warmup),
        units.parse_duration(timeout),
        connections,
        Load.max_in_flight if max_in_flight is None else max_in_flight,
        threads,
        seed,
    )
    plan.check(load)
    return load

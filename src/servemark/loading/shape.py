"""From the options of `load` to a checked Load."""

from servemark.core import units
from servemark.core.errors import InputError, choose
from servemark.core.records import DEFAULT_CONCURRENCY, Arrivals, Load
from servemark.generator.job import check

DEFAULT_DURATION_S = 10.0


def make_load(
    *,
    concurrency: int | None = None,
    rate: float | None = None,
    arrivals: str | None = None,
    duration: str | float | None = None,
    requests: int | None = None,
    max_in_flight: int | None = None,
    warmup: str | float,
    timeout: str | float,
    connections: int | None,
    threads: int,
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
    check(load)
    return load

"""The public Python functions. Their arguments are the command line's options."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from pandas import DataFrame

T = TypeVar("T")
File = str | PathLike[str]
Duration = str | float
"""Seconds, or text such as "250ms"."""


def _empty() -> "DataFrame":
    from pandas import DataFrame

    return DataFrame()


@dataclass(frozen=True, eq=False)
class Results:
    """A results folder as data frames, with the columns of `servemark report --format csv`."""

    path: Path
    trials: "DataFrame"
    training: "DataFrame"
    findings: "DataFrame"
    candidates: "DataFrame" = field(default_factory=_empty)


def _path(file: File | None) -> Path | None:
    return None if file is None else Path(file)


def _many(values: T | Sequence[T] | None) -> list[T]:
    if isinstance(values, Sequence) and not isinstance(values, str | bytes):
        return list(values)
    return [] if values is None else [values]


def open_results(folder: File) -> Results:
    """Opens the results that `run` or `load` stored in a folder."""
    from pandas import DataFrame

    from servemark import results
    from servemark.report import export, tabular

    data = export.as_json(results.overview(Path(folder)))
    parts = ("trials", "training", "findings", "candidates")
    tables = ([tabular.flat(row) for row in data[part]] for part in parts)
    return Results(Path(folder), *map(DataFrame, tables))


def run(
    experiment: File | None = None,
    *,
    out: File | None = None,
    quick: bool = False,
    model: File | None = None,
    requirements: str | Sequence[str] = (),
    data: File | None = None,
    stack: str | Sequence[str] = (),
    protocol: str | Sequence[str] = (),
    concurrency: int | Sequence[int] = (),
    batch: int | Sequence[int] = (),
    duration: Duration | None = None,
    repeat: int | None = None,
    slo: str | None = None,
    target_rate: float | None = None,
    core_hour_price: float | None = None,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Results:
    """Runs an experiment, built in or from a TOML file, and writes its report into `out`.

    A deployment that fails does not raise: its trials have the status "failed".
    """
    from servemark import results
    from servemark.experiment.plan import Options, make_plan
    from servemark.runner.experiment import run_experiment

    options = Options(
        quick=quick,
        model=None if model is None else str(model),
        data=_path(data),
        stacks=_many(stack),
        protocols=_many(protocol),
        concurrency=_many(concurrency),
        duration=duration,
        repeat=repeat,
        slo=slo,
        target_rate=target_rate,
        core_hour_price=core_hour_price,
        requirements=_many(requirements),
        batch=_many(batch),
    )
    plan = make_plan(None if experiment is None else str(experiment), options)
    folder = _path(out) or results.new_folder(plan.experiment.name)
    run_experiment(plan, folder, quiet, scheduler)
    results.write_html(folder, results.overview(folder))
    return open_results(folder)


def load(
    url: str | Sequence[str],
    *,
    body: File | bytes | Sequence[File | bytes] | None = None,
    expect: File | None = None,
    method: str | None = None,
    headers: Mapping[str, str] | Sequence[str] = (),
    protocol: str | None = None,
    model_name: str | None = None,
    model: File | None = None,
    data: File | None = None,
    batch: int = 1,
    concurrency: int | None = None,
    rate: float | None = None,
    arrivals: str | None = None,
    duration: Duration | None = None,
    requests: int | None = None,
    warmup: Duration = 0,
    timeout: Duration = 20,
    connections: int | None = None,
    threads: int = 1,
    max_in_flight: int | None = None,
    seed: int = 0,
    cacert: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    insecure: bool = False,
    pid: int | None = None,
    prometheus: str | None = None,
    scheduler: str | None = None,
    out: File | None = None,
    quiet: bool = True,
) -> dict[str, Any]:
    """Loads a running endpoint and returns the summary that `servemark load --json` prints.

    Raises ServemarkError if no connection can be made. Failed requests are only counted.
    If `out` fills up, the summary is still returned, with a warning.
    """
    from servemark.analysis.summary import summarise
    from servemark.core.wire import Tls
    from servemark.loading import session
    from servemark.loading.shape import make_load
    from servemark.loading.target import Target, prepare
    from servemark.runner import usage

    shape = make_load(
        concurrency=concurrency,
        rate=rate,
        arrivals=arrivals,
        duration=duration,
        requests=requests,
        warmup=warmup,
        timeout=timeout,
        connections=connections,
        threads=threads,
        max_in_flight=max_in_flight,
        seed=seed,
    )
    bodies: list[File | bytes] = _many(body)
    target = Target(
        _many(url),
        [item if isinstance(item, bytes) else Path(item) for item in bodies],
        _path(expect),
        method,
        headers,
        Tls(_path(cacert), _path(cert), _path(key), verify=not insecure),
        protocol,
        model_name,
        None if model is None else str(model),
        _path(data),
        batch,
    )
    sampler = usage.of_running(pid, prometheus, target.tls)
    outcome = session.run_load(prepare(target), shape, _path(out), scheduler, sampler, quiet)
    if outcome.unstored:
        warnings.warn(f"this load was not stored: {outcome.unstored}", stacklevel=2)
    return summarise(outcome.measurements, shape, outcome.usage)

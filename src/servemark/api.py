"""The public Python functions. Their arguments are the command line's options."""

import time
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from servemark.experiment.options import EndpointOptions, Options, TuneOptions

if TYPE_CHECKING:
    from pandas import DataFrame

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
    variants: "DataFrame" = field(default_factory=_empty)
    recommendation: dict[str, Any] | None = None


def open_results(folder: File) -> Results:
    """Opens the results that `run` or `load` stored in a folder."""
    from pandas import DataFrame

    from servemark import results
    from servemark.report import tabular
    from servemark.report.export import as_json

    data = as_json(results.overview(Path(folder)))
    parts = ("trials", "training", "findings", "candidates", "variants")
    tables = ([tabular.flat(row) for row in data[part]] for part in parts)
    frames = dict(zip(parts, map(DataFrame, tables), strict=True))
    return Results(Path(folder), **frames, recommendation=data["recommendation"])


def run(
    experiment: File | None = None,
    *,
    out: File | None = None,
    quick: bool = False,
    model: File | None = None,
    predict_with: str | None = None,
    requirements: str | Sequence[str] = (),
    python: File | None = None,
    data: File | None = None,
    variant: str | Sequence[str] = (),
    labels: str | None = None,
    stack: str | Sequence[str] = (),
    protocol: str | Sequence[str] = (),
    concurrency: int | Sequence[int] = (),
    batch: int | Sequence[int] = (),
    prompt_tokens: int | str | None = None,
    output_tokens: int | str | None = None,
    shared_prefix: int | None = None,
    turns: int | None = None,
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
    options = Options.of(locals())
    from servemark import results
    from servemark.experiment.plan import make_plan
    from servemark.experiment.running import run_experiment

    plan = make_plan(None if experiment is None else str(experiment), options)
    folder = Path(out or results.new_folder(plan.experiment.name))
    run_experiment(plan, folder, quiet, scheduler)
    return open_results(folder)


def tune(
    model: File,
    *,
    data: File | None = None,
    slo: str | None = None,
    target_rate: float | None = None,
    core_hour_price: float | None = None,
    budget: Duration = TuneOptions.budget,
    predict_with: str | None = None,
    max_loss: str | float | None = None,
    labels: str | None = None,
    variant: str | Sequence[str] = (),
    stack: str | Sequence[str] = (),
    batch: int = 1,
    prompt_tokens: int | str | None = None,
    output_tokens: int | str | None = None,
    shared_prefix: int | None = None,
    turns: int | None = None,
    trace: File | None = None,
    speed: float | None = None,
    requirements: str | Sequence[str] = (),
    python: File | None = None,
    out: File | None = None,
    quiet: bool = False,
) -> Results:
    """Races the ways to serve a model, and writes the report into `out`.

    The results' `recommendation` is None if no candidate can be recommended.
    """
    options, began = TuneOptions.of(locals()), time.monotonic()
    from servemark import results
    from servemark.experiment import racing, tuning

    plan = tuning.plan_race(options)
    folder = Path(out or results.new_folder(plan.experiment.name))
    racing.run_race(plan, folder, began, quiet)
    return open_results(folder)


def export(folder: File, to: File, *, deployment: str | None = None) -> dict[str, Any]:
    """Writes a measured server from a results folder as a folder that runs without servemark.

    Returns the summary that `servemark export --json` prints. If the server fails its check,
    raises ServemarkError and writes nothing.
    """
    from servemark.shipping import exporting

    return exporting.export(Path(folder), Path(to), deployment)


def load(
    url: str | Sequence[str],
    *,
    body: File | bytes | Sequence[File | bytes] | None = None,
    bodies: File | None = None,
    form: str | Sequence[str] = (),
    expect: File | None = None,
    ignore: str | Sequence[str] = (),
    tolerance: float | None = None,
    method: str | None = None,
    headers: Mapping[str, str] | Sequence[str] = (),
    protocol: str | None = None,
    model_name: str | None = None,
    model: File | None = None,
    predict_with: str | None = None,
    requirements: str | Sequence[str] = (),
    python: File | None = None,
    data: File | None = None,
    batch: int = 1,
    stream: bool | None = None,
    silence: Duration | None = None,
    prompt_tokens: int | str | None = None,
    output_tokens: int | str | None = None,
    shared_prefix: int | None = None,
    turns: int | None = None,
    extra: str | Mapping[str, Any] | None = None,
    check_answers: int | None = None,
    verbatim: bool = False,
    concurrency: int | None = None,
    rate: float | None = None,
    stage: str | Sequence[str] = (),
    trace: File | None = None,
    speed: float | None = None,
    slo: str | None = None,
    error_budget: str | float | None = None,
    arrivals: str | None = None,
    duration: Duration | None = None,
    requests: int | None = None,
    warmup: Duration = 0,
    timeout: Duration | None = None,
    connections: int | None = None,
    http2: bool = False,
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

    Raises ServemarkError if no connection can be made. Failed requests are only counted,
    and a missed objective shows under `objective`.
    If `out` fills up, the summary is still returned, with a warning.
    """
    options = EndpointOptions.of(locals())
    from servemark.analysis import summary
    from servemark.experiment import endpoint

    trial, unstored = endpoint.carry_out(options, quiet=quiet)
    if unstored:
        warnings.warn(f"this load was not stored: {unstored}", stacklevel=2)
    return summary.of_trial(trial)


def ab(
    url_a: str,
    url_b: str,
    *,
    fail_over: str | float = "10%",
    error_budget: str | float = "0.1%",
    max_loss: str | float | None = None,
    strict: bool = False,
    rounds: int | None = None,
    body: File | bytes | Sequence[File | bytes] | None = None,
    bodies: File | None = None,
    form: str | Sequence[str] = (),
    expect: File | None = None,
    ignore: str | Sequence[str] = (),
    tolerance: float | None = None,
    method: str | None = None,
    headers: Mapping[str, str] | Sequence[str] = (),
    protocol: str | None = None,
    model_name: str | None = None,
    model: File | None = None,
    predict_with: str | None = None,
    requirements: str | Sequence[str] = (),
    python: File | None = None,
    data: File | None = None,
    batch: int = 1,
    stream: bool | None = None,
    silence: Duration | None = None,
    prompt_tokens: int | str | None = None,
    output_tokens: int | str | None = None,
    shared_prefix: int | None = None,
    turns: int | None = None,
    extra: str | Mapping[str, Any] | None = None,
    check_answers: int | None = None,
    verbatim: bool = False,
    concurrency: int | None = None,
    rate: float | None = None,
    stage: str | Sequence[str] = (),
    trace: File | None = None,
    speed: float | None = None,
    slo: str | None = None,
    arrivals: str | None = None,
    duration: Duration | None = None,
    requests: int | None = None,
    warmup: Duration = 0,
    timeout: Duration | None = None,
    connections: int | None = None,
    http2: bool = False,
    threads: int = 1,
    max_in_flight: int | None = None,
    seed: int = 0,
    cacert: File | None = None,
    cert: File | None = None,
    key: File | None = None,
    insecure: bool = False,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Sends two endpoints the same requests in turn, and returns what `servemark ab --json` prints.

    Raises ServemarkError if either cannot be reached. A worse B only makes `passed` false.
    """
    options = EndpointOptions.of(locals() | {"url": [url_a, url_b]})
    from servemark.analysis.judging import Limits
    from servemark.experiment.ab import carry_out
    from servemark.report.comparison import as_json

    limits = Limits.parse(fail_over, error_budget, max_loss, strict)
    return as_json(carry_out(options, limits, rounds))

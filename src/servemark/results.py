"""From a results folder to its report."""

import itertools
import re
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from servemark import store
from servemark.analysis.overview import Overview, analyse
from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.report import html
from servemark.report.compose import compose


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60]}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in candidates if not folder.exists())


def overview(
    folder: Path, target_rate: float | None = None, core_hour_price: float | None = None
) -> Overview:
    """The rate and the price change no measurement, so a report may be asked for with others."""
    run = store.read(folder)
    sizing = run.experiment.sizing
    if (target_rate, core_hour_price) != (None, None) and not run.experiment.objective:
        raise InputError("a target rate or a price needs a run that was made with --slo.")
    if target_rate is not None:
        limits.within("--target-rate", target_rate, 0.001, limits.RATE)
        sizing = replace(sizing, target_rate=target_rate)
    if core_hour_price is not None:
        limits.within("--core-hour-price", core_hour_price, 0, 1e9)
        sizing = replace(sizing, core_hour_price=core_hour_price)
    return analyse(replace(run, experiment=replace(run.experiment, sizing=sizing)))


def write_html(folder: Path, analysed: Overview) -> Path:
    page = folder / "report.html"
    files.write_atomically(page, html.render(compose(analysed)).encode())
    return page

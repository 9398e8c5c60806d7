"""From a results folder to its report."""

import itertools
import re
import shlex
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from servemark.analysis.cells import Wire
from servemark.analysis.overview import Overview, analyse
from servemark.analysis.recommendation import RESULTS
from servemark.catalog.protocols import PROTOCOLS
from servemark.catalog.stacks import STACKS
from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.kmeans.bench import findings, sections
from servemark.records import store
from servemark.records.measured import Run
from servemark.records.planned import Setup
from servemark.records.traffic import Traffic
from servemark.report import html
from servemark.report.compose import compose
from servemark.report.document import Document


def new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:60]}-{datetime.now():%Y%m%d-%H%M%S}"
    candidates = (Path("results", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
    return next(folder for folder in candidates if not folder.exists())


def overview(
    folder: Path,
    target_rate: float | None = None,
    core_hour_price: float | None = None,
    traffic: Traffic | None = None,
) -> Overview:
    """A rate, a price and a trace change no measurement, so a report may be given others."""
    run = store.read(folder)
    sizing, sizable = run.experiment.sizing, run.experiment.objective or run.experiment.race
    streamed = any(seen.stream for trial in run.trials for seen in trial.measurements)
    if not sizable and (target_rate is not None or (core_hour_price is not None and not streamed)):
        raise InputError(
            "a target rate or a price needs a run that was made with --slo, or by tune."
        )
    if traffic:
        if not sizable:
            raise InputError(
                "sizing a fleet for a trace needs a capacity: a folder from capacity, from tune, "
                "or from run with --slo. To replay the trace, give it to servemark load."
            )
        sizing = replace(sizing, traffic=traffic)
    if target_rate is not None:
        limits.within("--target-rate", target_rate, 0.001, limits.RATE)
        sizing = replace(sizing, target_rate=target_rate)
    if core_hour_price is not None:
        limits.within("--core-hour-price", core_hour_price, 0, 1e9)
        sizing = replace(sizing, core_hour_price=core_hour_price)
    found = overview_of(replace(run, experiment=replace(run.experiment, sizing=sizing)))
    named = [
        replace(it, text=it.text.replace(RESULTS, shlex.quote(str(folder))))
        if it.kind == "export"
        else it
        for it in found.findings
    ]
    return replace(found, findings=named)


def wire(setup: Setup) -> Wire:
    protocol, stack = PROTOCOLS.get(setup.protocol), STACKS.get(setup.deployment.stack)
    form = (protocol.transport, protocol.encoding) if protocol else ("", "")
    return Wire(*form, stack.server if stack else "")


def overview_of(run: Run) -> Overview:
    return analyse(run, wire, findings.trained(run))


def document(analysed: Overview) -> Document:
    return compose(analysed, sections.sections(findings.cells_of(analysed.run)))


def write_html(folder: Path, analysed: Overview) -> Path:
    page = folder / "report.html"
    files.write_atomically(page, html.render(document(analysed)).encode())
    return page

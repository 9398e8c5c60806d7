"""Puts the report together from its sections."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from servemark.analysis.cells import of_study
from servemark.analysis.overview import Overview
from servemark.core.units import plural
from servemark.report.document import Document, Section
from servemark.report.sections import (
    caching,
    capacity,
    context,
    errors,
    fleet,
    latest,
    payloads,
    race,
    scaling,
    serving,
    streams,
    traffic,
    variants,
)


def compose(overview: Overview, of_training: Iterable[Section] = ()) -> Document:
    run, findings = overview.run, overview.findings
    started = datetime.fromisoformat(run.started)
    setups = run.experiment.setups
    remote = setups and not run.training and all(setup.deployment.url for setup in setups)
    where = "from a machine with" if remote else "on"
    experiment, decision = run.experiment, overview.decision
    return Document(
        f"How to serve {experiment.model}"
        if experiment.race
        else f"Servemark report: {experiment.name}",
        f"Measured on {started.day} {started:%B %Y at %H:%M} UTC, {where} "
        f"{plural(run.machine.cores, 'core')} of {run.machine.cpu}.",
        [finding.text for finding in findings if finding.headline] or ["Nothing was measured."],
        [finding.text for finding in findings if not finding.headline],
        _of_race(overview) if experiment.race else _of_studies(overview, of_training),
        list(race.tiles(decision, experiment)) if decision else [],
    )


def _of_race(overview: Overview) -> list[Section]:
    """Flags and settings are those of the final, from which the conclusion comes."""
    final = [cell for cell in overview.cells if not cell.setup.stage]
    return [
        *race.sections(overview.decision, overview.cells, overview.run.experiment),
        *fleet.sections(overview),
        *streams.sections(overview),
        *errors.sections([cell for cell in final if cell.errors]),
        *context.sections(replace(overview, cells=final)),
    ]


def _of_studies(overview: Overview, of_training: Iterable[Section]) -> list[Section]:
    run, loaded = overview.run, of_study(overview.cells, "load")
    return [
        *capacity.sections(overview.cells, run.experiment),
        *fleet.sections(overview),
        *streams.sections(overview),
        *traffic.sections(overview),
        *variants.sections(run.experiment.variants),
        *of_training,
        *caching.sections(overview.cells),
        *scaling.sections(overview.cells),
        *serving.sections(loaded),
        *latest.sections(overview.cells),
        *errors.sections(overview.cells),
        *serving.resources(loaded),
        *payloads.sections(loaded),
        *context.sections(overview),
    ]

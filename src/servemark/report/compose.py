"""Puts the report together from its sections."""

from datetime import datetime

from servemark.analysis.cells import of_study
from servemark.analysis.overview import Overview
from servemark.core.units import plural
from servemark.report.document import Document
from servemark.report.sections import (
    caching,
    capacity,
    context,
    errors,
    payloads,
    scaling,
    serving,
    shares,
    timeline,
    training,
)


def compose(overview: Overview) -> Document:
    run, findings = overview.run, overview.findings
    loaded = of_study(overview.cells, "load")
    started = datetime.fromisoformat(run.started)
    setups = run.experiment.setups
    remote = setups and not run.training and all(setup.deployment.url for setup in setups)
    where = "from a machine with" if remote else "on"
    return Document(
        f"Servemark report: {run.experiment.name}",
        f"Measured on {started.day} {started:%B %Y at %H:%M} UTC, {where} "
        f"{plural(run.machine.cores, 'core')} of {run.machine.cpu}.",
        [finding.text for finding in findings if finding.headline] or ["Nothing was measured."],
        [finding.text for finding in findings if not finding.headline],
        [
            *capacity.sections(overview.cells, run.experiment),
            *training.sections(overview.training),
            *caching.sections(overview.cells),
            *scaling.sections(overview.cells),
            *serving.sections(loaded),
            *timeline.sections(loaded),
            *shares.sections(overview.cells),
            *errors.sections(overview.cells),
            *serving.resources(loaded),
            *payloads.sections(loaded),
            *context.sections(overview),
        ],
    )

"""Puts the report together from its sections."""

from datetime import datetime

from servemark.analysis.overview import Overview
from servemark.core.units import plural
from servemark.report.document import Document
from servemark.report.sections import context, serving, timeline, training


def compose(overview: Overview) -> Document:
    run, findings = overview.run, overview.findings
    started = datetime.fromisoformat(run.started)
    return Document(
        f"Servemark report: {run.experiment.name}",
        f"Measured on {started.day} {started:%B %Y at %H:%M} UTC, on "
        f"{plural(run.machine.cores, 'core')} of {run.machine.cpu}.",
        [finding.text for finding in findings if finding.headline] or ["Nothing was measured."],
        [finding.text for finding in findings if not finding.headline],
        [
            *training.sections(overview.training),
            *serving.sections(overview.cells),
            *timeline.sections(overview.cells),
            *context.sections(overview),
        ],
    )

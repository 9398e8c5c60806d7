"""Everything that is computed from a run, in one record for the report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.analysis import (
    caching,
    problems,
    protocols,
    ranking,
    recommendation,
    scaling,
    training,
)
from servemark.analysis.cells import Cell, TrainingCell, of_study, serving_cells, training_cells
from servemark.analysis.finding import Finding
from servemark.core.records import Run


@dataclass(frozen=True)
class Overview:
    run: Run
    cells: list[Cell]
    training: list[TrainingCell]
    findings: list[Finding]

    @property
    def passed(self) -> bool:
        """Something was measured, nothing failed, and the objective, if any, can be met."""
        statuses = {result.status for result in self.run.results}
        missed = any(found.kind == "no-capacity" and found.headline for found in self.findings)
        return "ok" in statuses and "failed" not in statuses and not missed


def _serving(run: Run, cells: Sequence[Cell]) -> Iterator[Finding]:
    """The most specific question that the run can answer opens the report."""
    loaded = of_study(cells, "load")
    # Where the payload is what varies on our own stacks, the wire is the subject.
    about_wire = len({c.setup.batch for c in loaded}) > 1 and len({c.name for c in loaded}) <= 2
    answers = [
        list(recommendation.findings(cells, run.experiment)),
        list(caching.findings(cells)),
        list(scaling.findings(cells)),
        list(protocols.findings(loaded, lead=about_wire)),
        list(ranking.rankings(loaded)),
    ]
    leader = next((found for found in answers if any(f.headline for f in found)), None)
    for found in answers:
        yield from (f if found is leader else replace(f, headline=False) for f in found)


def analyse(run: Run) -> Overview:
    cells, fits, experiment = serving_cells(run), training_cells(run), run.experiment
    findings = [*_serving(run, cells), *training.findings(fits), *problems.findings(cells)]
    planned = len(experiment.setups) * experiment.repeat
    planned += len(experiment.training) * experiment.training_repeat
    if (done := len(run.results)) < planned:
        text = f"This run is unfinished: {done} of {planned} results. Run it again to resume."
        findings.append(Finding("unfinished", text, headline=True))
    return Overview(run, cells, fits, findings)

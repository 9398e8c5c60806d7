"""Everything that is computed from a run, in one record for the report."""

from dataclasses import dataclass

from servemark.analysis import ranking, training
from servemark.analysis.cells import Cell, TrainingCell, serving_cells, training_cells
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
        """Something was measured, and nothing failed."""
        statuses = {result.status for result in (*self.run.trials, *self.run.training)}
        return "ok" in statuses and "failed" not in statuses


def analyse(run: Run) -> Overview:
    cells, fits = serving_cells(run), training_cells(run)
    findings = [*ranking.rankings(cells), *training.findings(fits), *ranking.problems(cells)]
    experiment = run.experiment
    planned = len(experiment.setups) * experiment.repeat
    planned += len(experiment.training) * experiment.training_repeat
    if (done := len(run.trials) + len(run.training)) < planned:
        text = f"This run is unfinished: {done} of {planned} results. Run it again to resume."
        findings.append(Finding("unfinished", text, headline=True))
    return Overview(run, cells, fits, findings)

"""Everything that is computed from a run, in one record for the report."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from servemark.analysis import (
    attainment,
    breaches,
    caching,
    fleet,
    problems,
    proposal,
    protocols,
    ranking,
    recommendation,
    scaling,
)
from servemark.analysis.cells import Cell, Wire, caveat, cells_of, of_study
from servemark.analysis.decision import Decision, decide
from servemark.analysis.finding import Finding
from servemark.records.measured import Run
from servemark.records.planned import Setup


class Fits(NamedTuple):
    seconds: Sequence[float]
    failed: bool
    unfinished: bool


class Trained(NamedTuple):
    """What the training benchmark, which lies above, adds to a run."""

    findings: Sequence[Finding]
    rows: Sequence[dict[str, Any]]
    """Its part of the public JSON."""
    fits: Mapping[str, Fits]
    """Of each planned setup, under the name by which the gate matches it."""


@dataclass(frozen=True)
class Overview:
    run: Run
    cells: list[Cell]
    trained: Trained
    findings: list[Finding]
    decision: Decision | None = None
    """Of a race."""
    fleets: Sequence[fleet.Sized] = ()
    """For a trace."""

    @property
    def passed(self) -> bool:
        """Something was measured, nothing failed, and the objective, if any, can be met.

        A race passes once a winner has been put to the objective, whatever became of the others.
        """
        if self.run.experiment.race:
            tested = self.decision and (self.decision.after.searched or self.decision.after.held)
            return bool(tested if self.run.experiment.objective else self.decision)
        statuses = {result.status for result in self.run.results}
        missed = any(found.kind == "no-capacity" and found.headline for found in self.findings)
        missed = missed or any(_missed(cell) for cell in of_study(self.cells, "load"))
        return "ok" in statuses and "failed" not in statuses and not missed


def _missed(cell: Cell) -> int:
    """In how many of its trials a load missed its own objective."""
    goal = cell.setup.load.objective
    return sum(not attainment.met(it.seen, goal) for it in cell.counted) if goal else 0


def _over_time(cells: Sequence[Cell]) -> Iterator[Finding]:
    for cell in cells:
        load, count = cell.setup.load, len(cell.counted)
        if load.objective and (missed := _missed(cell)):
            trials = f" in {missed} of {count} trials" * (count > 1)
            text = f"{cell.name} missed {load.objective.label} at {load.label}{trials}."
            yield Finding("objective", text + caveat(cell), cell.name, headline=True)
        if len(cells) == count == 1:
            for text in breaches.in_words(cell.counted[0].seen, load):
                yield Finding("over-time", text, cell.name, headline=True)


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


def analyse(run: Run, wire_of: Callable[[Setup], Wire], trained: Trained) -> Overview:
    cells, experiment = cells_of(run, wire_of), run.experiment
    notes = [Finding("model", note) for note in experiment.notes]
    decision = decide(cells, experiment) if experiment.race else None
    fleets = fleet.size(cells, experiment, decision)
    sized = fleet.findings(fleets, experiment.sizing)
    if experiment.race:
        aside = (replace(it, headline=it.kind == "exposed") for it in problems.findings(cells))
        findings = [*proposal.findings(decision, cells, experiment), *sized, *aside, *notes]
        return Overview(run, cells, trained, findings, decision, fleets)
    findings = [*_serving(run, cells), *sized]
    # Of one load alone, the question is how it went.
    at = 0 if len(cells) == 1 else len(findings)
    findings[at:at] = _over_time(of_study(cells, "load"))
    findings += [*trained.findings, *problems.findings(cells), *notes]
    planned = len(experiment.setups) * experiment.repeat
    planned += len(experiment.training) * experiment.training_repeat
    if (done := len(run.results)) < planned:
        text = f"This run is unfinished: {done} of {planned} results. Run it again to resume."
        findings.append(Finding("unfinished", text, headline=True))
    return Overview(run, cells, trained, findings, fleets=fleets)

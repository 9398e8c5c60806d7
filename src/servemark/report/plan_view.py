"""What `--dry-run` shows: the trials of a run, and how long it should take."""

from collections.abc import Mapping

from rich.console import Console

from servemark.core import units
from servemark.records.load import Load
from servemark.records.planned import Experiment, Setup
from servemark.report.console import show_table
from servemark.report.document import Row, Table
from servemark.report.sections import variants


def _length(load: Load) -> str:
    return f"{load.requests:,} requests" if load.requests else units.duration(load.duration_s or 0)


def show(
    experiment: Experiment, skipped: Mapping[Setup, str], expected_s: float, console: Console
) -> None:
    training: list[Row] = [
        {
            "Implementation": s.implementation,
            "Task": f"{s.shape}, {s.dtype}",
            "Data": s.source,
            "Until": s.stop,
            ">Threads": s.threads,
            ">Repeat": experiment.training_repeat,
        }
        for s in experiment.training
    ]
    serving: list[Row] = [
        {
            "Deployment": s.deployment.name,
            "Protocol": s.protocol,
            "Payload": s.payload,
            ">Batch": str(s.batch),
            "Load": s.label,
            ">Duration": _length(s.load),
            ">Repeat": experiment.repeat,
            "Skipped": skipped.get(s, ""),
        }
        for s in experiment.setups
    ]
    for table in (
        it for section in variants.sections(experiment.variants) for it in section.tables
    ):
        show_table(console, table)
    show_table(console, Table.of("Training", training))
    show_table(console, Table.of("Serving", serving))
    trials = (len(experiment.setups) - len(skipped)) * experiment.repeat
    fits = len(experiment.training) * experiment.training_repeat
    counts = f"{units.plural(trials, 'trial')} and {units.plural(fits, 'training run')}"
    console.print(f"\n{counts}. Expected duration: about {units.duration(round(expected_s))}.")

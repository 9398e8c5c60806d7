"""What `--dry-run` shows: the trials of a run, and how long it should take."""

from collections.abc import Mapping

from rich.console import Console

from servemark.core import units
from servemark.core.records import Experiment, Setup
from servemark.report.console import show_table


def show(
    experiment: Experiment, skipped: Mapping[Setup, str], expected_s: float, console: Console
) -> None:
    if experiment.training:
        columns = ["Implementation", "Task", "Data", "Until", ">Threads", ">Repeat"]
        rows = [
            [
                s.implementation,
                f"{s.shape}, {s.dtype}",
                s.source,
                s.stop,
                str(s.threads),
                str(experiment.training_repeat),
            ]
            for s in experiment.training
        ]
        show_table(console, "Training", columns, rows)
    if experiment.setups:
        columns = [
            "Deployment",
            "Protocol",
            "Payload",
            ">Batch",
            "Load",
            ">Duration",
            ">Repeat",
            "Skipped",
        ]
        rows = [
            [
                *(setup.deployment.name, setup.protocol, setup.payload, str(setup.batch)),
                setup.label,
                f"{setup.load.requests:,} requests"
                if setup.load.requests
                else units.duration(setup.load.duration_s or 0),
                str(experiment.repeat),
                skipped.get(setup, ""),
            ]
            for setup in experiment.setups
        ]
        show_table(console, "Serving", columns, rows)
    trials = (len(experiment.setups) - len(skipped)) * experiment.repeat
    fits = len(experiment.training) * experiment.training_repeat
    counts = f"{units.plural(trials, 'trial')} and {units.plural(fits, 'training run')}"
    console.print(f"\n{counts}. Expected duration: about {units.duration(round(expected_s))}.")

"""Runs whatever a results folder still lacks of an experiment."""

import tempfile
from pathlib import Path

from servemark import store
from servemark.core import machine, units
from servemark.core.records import Trial
from servemark.experiment.plan import Plan
from servemark.experiment.training import training_s
from servemark.runner import serving, training
from servemark.runner.progress import Progress


def run_experiment(plan: Plan, out: Path, quiet: bool = False) -> None:
    experiment, logs = plan.experiment, out / "logs"
    with store.writing(out, experiment, machine.describe()) as writer:
        past = store.read(out)
        # What was skipped holds no measurement, and may be possible by now.
        done = {
            (r.setup, r.repetition) for r in (*past.trials, *past.training) if r.status != "skipped"
        }
        fits = [(n, setup) for n, setup in training.schedule(experiment) if (setup, n) not in done]
        servers = []
        for repetition, setups in serving.schedule(experiment):
            missing = [setup for setup in setups if (setup, repetition) not in done]
            for setup in missing:
                if reason := plan.skipped.get(setup):
                    writer.save(Trial(setup, repetition, "skipped", reason))
            servers.append((repetition, [setup for setup in missing if setup not in plan.skipped]))
        costs = [training_s(setup) for _, setup in fits]
        costs += [plan.trial_s(setup) for _, setups in servers for setup in setups]

        with (
            Progress(len(costs), sum(costs), quiet) as progress,
            tempfile.TemporaryDirectory(prefix="servemark-") as work,
        ):
            if done:
                progress.say(f"Resuming {out}: {units.plural(len(done), 'result')} kept.")

            def save(trial: Trial) -> None:
                writer.save(trial)
                progress.finish(plan.trial_s(trial.setup))
                if trial.status == "failed":
                    what = progress.describe(trial.setup, trial.repetition)
                    progress.say(f"failed: {what}: {trial.reason}")

            for repetition, fit in fits:
                progress.begin(f"training with {fit.implementation}, repetition {repetition + 1}")
                writer.save(training.train(fit, repetition, experiment.seed, Path(work), logs))
                progress.finish(training_s(fit))
            runner = serving.Serving(plan, Path(work), logs, progress)
            for repetition, setups in servers:
                runner.run(setups, repetition, save)

"""Runs whatever a results folder still lacks of an experiment."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from servemark import store
from servemark.analysis import recommendation
from servemark.core import machine, units
from servemark.core.errors import InputError, ServemarkError
from servemark.core.records import Setup, Trial
from servemark.experiment.plan import Plan
from servemark.experiment.training import training_s
from servemark.generator import cluster
from servemark.generator.engine import allow_files
from servemark.generator.lanes import connection_counts
from servemark.protocols import PROTOCOLS
from servemark.runner import provisioning, serving, training, usage
from servemark.runner.progress import Progress
from servemark.runner.supplies import Supplies


def _check(plan: Plan, scheduler: str | None) -> None:
    """Refuses what would otherwise fail halfway."""
    for deployment in {setup.deployment for setup in plan.trial_s}:
        usage.of_deployment(deployment, (), plan.tls(deployment))
        if scheduler and not deployment.url:
            raise InputError(
                f"{deployment.name} would listen on this machine's loopback, which Dask workers "
                'cannot reach. With --scheduler, every deployment must have stack = "endpoint".'
            )
    for setup in () if scheduler else plan.trial_s:
        transport = PROTOCOLS[setup.protocol].transport
        # A search chooses its own connections as it goes.
        if setup.study != "capacity":
            allow_files(sum(connection_counts(setup.load, transport, setup.deployment.replicas)))


def _install(plan: Plan, setups: Sequence[Setup], supplies: Supplies) -> Plan:
    """Downloads and exports, before the progress bar. What cannot be had is skipped."""
    skipped = dict(plan.skipped)
    for form in {setup.payload for setup in setups}:
        plan.payloads[form].model.prepare()
    for deployment, form in dict.fromkeys((setup.deployment, setup.payload) for setup in setups):
        try:
            provisioning.install(deployment, plan.payloads[form].model)
            if not deployment.url:
                supplies.artifacts[form].for_runtime(deployment.runtime)
        except ServemarkError as error:
            alike = (s for s in setups if (s.deployment, s.payload) == (deployment, form))
            skipped |= dict.fromkeys(alike, str(error).rstrip("."))
    return replace(plan, skipped=skipped)


def run_experiment(
    plan: Plan, out: Path, quiet: bool = False, scheduler: str | None = None
) -> None:
    experiment, logs = plan.experiment, out / "logs"
    _check(plan, scheduler)
    with (
        cluster.generator(scheduler) as generate,
        store.writing(out, experiment, machine.describe()) as writer,
        tempfile.TemporaryDirectory(prefix="servemark-") as work,
    ):
        past = store.read(out)
        searched = [trial for trial in past.trials if trial.capacity]
        # What was skipped holds no measurement, and may be possible by now.
        done = {(r.setup, r.repetition) for r in past.results if r.status != "skipped"}
        fits = [(n, setup) for n, setup in training.schedule(experiment) if (setup, n) not in done]
        servers = [
            (n, [s for s in setups if (s, n) not in done]) for n, setups in serving.schedule(plan)
        ]
        supplies = Supplies(plan, Path(work))
        plan = _install(
            plan, [s for _, setups in servers for s in setups if s in plan.trial_s], supplies
        )
        costs = [training_s(setup) for _, setup in fits]
        costs += [plan.trial_s[s] for _, setups in servers for s in setups if s in plan.trial_s]

        with Progress(len(costs), sum(costs), quiet) as progress:
            if done:
                progress.say(f"Resuming {out}: {units.plural(len(done), 'result')} kept.")

            def save(trial: Trial) -> None:
                writer.save(trial)
                if trial.capacity:
                    searched.append(trial)
                if trial.setup in plan.trial_s:
                    progress.finish(plan.trial_s[trial.setup])
                if trial.status == "failed":
                    what = progress.describe(trial.setup, trial.repetition)
                    progress.say(f"failed: {what}: {trial.reason}")

            for repetition, fit in fits:
                progress.begin(
                    f"training {fit.shape} with {fit.implementation}, repetition {repetition + 1}"
                )
                writer.save(training.train(fit, repetition, experiment.seed, Path(work), logs))
                progress.finish(training_s(fit))
            runner = serving.Serving(plan, supplies, logs, progress, generate)
            for repetition, setups in servers:
                reasons = {
                    **(recommendation.clear_losers(searched) if repetition else {}),
                    **plan.skipped,
                }
                for setup in filter(reasons.__contains__, setups):
                    save(Trial(setup, repetition, "skipped", reasons[setup]))
                runner.run([setup for setup in setups if setup not in reasons], repetition, save)

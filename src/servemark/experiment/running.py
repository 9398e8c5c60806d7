"""Runs whatever a results folder still lacks of an experiment."""

import contextlib
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from servemark import results
from servemark.analysis import recommendation
from servemark.analysis.overview import Overview
from servemark.catalog.protocols import TRANSPORTS
from servemark.core import units
from servemark.core.errors import InputError, ServemarkError
from servemark.experiment import answers, pooling, provisioning, serving
from servemark.experiment.plan import Plan
from servemark.experiment.progress import Progress
from servemark.experiment.resuming import as_begun
from servemark.experiment.starting import Starter
from servemark.experiment.supplies import Supplies
from servemark.hosting import machine
from servemark.kmeans.bench import training
from servemark.kmeans.bench.setups import training_s
from servemark.measure import generator, usage
from servemark.measure.trial import check
from servemark.records import store
from servemark.records.measured import Run, Trial
from servemark.records.planned import Setup


def _check(plan: Plan, scheduler: str | None) -> None:
    """Refuses what would otherwise fail halfway."""
    for deployment in {setup.deployment for setup in plan.trial_s}:
        running = plan.endpoints.get(deployment.name)
        usage.of_deployment(deployment, (), running.tls if running else None)
        if scheduler and not deployment.url:
            raise InputError(
                f"{deployment.name} would listen on this machine's loopback, which Dask workers "
                'cannot reach. With --scheduler, every deployment must have stack = "endpoint".'
            )
    for setup in () if scheduler else plan.trial_s:
        transport = TRANSPORTS[setup.protocol]
        # A search chooses its own connections as it goes.
        if setup.study != "capacity":
            check(setup.load, transport, setup.deployment.replicas)


def install(plan: Plan, setups: Collection[Setup], supplies: Supplies) -> Plan:
    """Downloads and exports, before the progress bar. What cannot be had is skipped."""
    skipped = dict(plan.skipped)
    for variant in set(map(plan.variant, setups)):
        variant.model.prepare()
    for alike in plan.servers:
        wanted = [setup for setup in alike if setup in setups]
        try:
            for setup in wanted[:1]:
                provisioning.install(setup.deployment, plan.variant(setup).model)
                if not setup.deployment.url:
                    supplies.artifacts(setup).for_runtime(setup.deployment.runtime)
        except ServemarkError as error:
            skipped |= dict.fromkeys(wanted, str(error).rstrip("."))
    return replace(plan, skipped=skipped)


@contextlib.contextmanager
def opened(
    plan: Plan, out: Path, scheduler: str | None = None
) -> Iterator[tuple[store.Writer, Run, Supplies]]:
    """The results folder, what it holds so far, and what the trials will share."""
    held, here = pooling.conditions_of(plan, scheduler), machine.describe()
    with (
        store.writing(out, plan.experiment, here, reuse_empty=True, conditions=held) as writer,
        tempfile.TemporaryDirectory(prefix="servemark-") as work,
    ):
        yield writer, store.read(out), Supplies(plan, Path(work))


def keep_answers(plan: Plan, past: Run, writer: store.Writer) -> None:
    """For a later `compare`."""
    of_tensors = not all(map(plan.asking, plan.trial_s))
    if of_tensors and not (past.answers and past.answers.rows):
        writer.save_answers(answers.of_variants(plan.variants, plan.experiment.inputs))


def run_experiment(
    plan: Plan, out: Path, quiet: bool = False, scheduler: str | None = None
) -> Overview:
    """Measures, and writes the report."""
    _measure_the_rest(as_begun(plan, out), out, quiet, scheduler)
    results.write_html(out, overview := results.overview(out))
    return overview


def _measure_the_rest(plan: Plan, out: Path, quiet: bool, scheduler: str | None) -> None:
    experiment, logs = plan.experiment, out / "logs"
    _check(plan, scheduler)
    with generator(scheduler) as generate, opened(plan, out, scheduler) as (writer, past, supplies):
        searched = [trial for trial in past.trials if trial.capacity]
        # What was skipped holds no measurement, and may be possible by now.
        done = {(r.setup, r.repetition) for r in past.results if r.status != "skipped"}
        fits = [(n, setup) for n, setup in training.schedule(experiment) if (setup, n) not in done]
        servers = [
            (n, [s for s in setups if (s, n) not in done]) for n, setups in serving.schedule(plan)
        ]
        wanted = dict.fromkeys(s for _, setups in servers for s in setups if s in plan.trial_s)
        plan = install(plan, wanted, supplies)
        obstacles = {it: supplies.obstacle(it) for it in wanted if it not in plan.skipped}
        plan = replace(plan, skipped={**plan.skipped, **{k: v for k, v in obstacles.items() if v}})
        keep_answers(plan, past, writer)
        costs: dict[str, float] = defaultdict(float, training=sum(training_s(it) for _, it in fits))
        for _, setups in servers:
            for kind, seconds in plan.costs_s(setups).items():
                costs[kind] += seconds
        trials = sum(setup in plan.trial_s for _, setups in servers for setup in setups)

        with Progress(len(fits) + trials, costs, quiet) as progress:
            if done:
                progress.say(f"Resuming {out}: {units.plural(len(done), 'result')} kept.")

            def save(trial: Trial) -> None:
                writer.save(trial)
                if trial.capacity:
                    searched.append(trial)
                if trial.setup in plan.trial_s:
                    progress.count()
                if trial.status == "failed":
                    what = progress.describe(trial.setup, trial.repetition)
                    progress.say(f"failed: {what}: {trial.reason}")

            for repetition, fit in fits:
                what = f"{fit.shape} with {fit.implementation}, repetition {repetition + 1}"
                with progress.step(f"training {what}", "training", training_s(fit)):
                    writer.save(
                        training.train(fit, repetition, experiment.seed, supplies.work, logs)
                    )
                progress.count()
            runner = serving.Serving(Starter(plan, supplies, logs, progress, generate, save))
            for repetition in range(experiment.repeat):
                losers = (
                    recommendation.clear_losers(searched, experiment.too_lossy)
                    if repetition
                    else {}
                )
                reasons, groups = {**losers, **plan.skipped}, []
                for setups in (setups for n, setups in servers if n == repetition):
                    for setup in filter(reasons.__contains__, setups):
                        save(Trial(setup, repetition, "skipped", reasons[setup]))
                        progress.drop(setup.study, plan.trial_s.get(setup, 0))
                    groups.append([setup for setup in setups if setup not in reasons])
                runner.run(groups, repetition)

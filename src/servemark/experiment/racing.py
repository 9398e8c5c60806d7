"""Runs a race heat by heat, within its budget, and stores every trial as `run` does."""

import functools
import time
from dataclasses import replace
from pathlib import Path

from servemark import results
from servemark.analysis.cells import cells_of, grouped
from servemark.analysis.overview import Overview
from servemark.analysis.standings import untuned
from servemark.core import units
from servemark.experiment import race, running, slow_race
from servemark.experiment.plan import Plan
from servemark.experiment.progress import Progress
from servemark.experiment.screening import UNKNOWN_RPS
from servemark.experiment.serving import SPARE_SHARE, Serving
from servemark.experiment.starting import Starter
from servemark.hosting import cores
from servemark.measure import generator
from servemark.records.measured import Trial
from servemark.records.planned import Setup
from servemark.report.sections.race import leaders

PREPARING_SHARE = 0.2
"""Preparing counts against the budget up to this share of it. The rest is taken for downloads."""


def run_race(plan: Plan, out: Path, began: float, quiet: bool = False) -> Overview:
    """`began` is when the model was first opened, on the monotonic clock."""
    experiment, logs = plan.experiment, out / "logs"
    assert experiment.race
    budget_s = experiment.race.budget_s
    with generator(None) as generate, running.opened(plan, out) as (writer, run, supplies):
        plan = running.install(plan, list(plan.trial_s), supplies)
        running.keep_answers(plan, run, writer)
        preparing_s = 0 if run.trials else time.monotonic() - began
        if not plan.variants[0].model.language:
            preparing_s = min(preparing_s, PREPARING_SHARE * budget_s)
        saved_at = time.monotonic() - preparing_s
        deadline = saved_at + budget_s - sum(trial.spent_s for trial in run.trials)

        def save(trial: Trial) -> None:
            nonlocal run, saved_at
            trial = replace(trial, spent_s=round(time.monotonic() - saved_at, 3))
            writer.save(trial)
            run, saved_at = replace(run, trials=(*run.trials, trial)), saved_at + trial.spent_s
            progress.count()
            if trial.status == "failed":
                what = progress.describe(trial.setup, trial.repetition)
                progress.say(f"failed: {what}: {trial.reason}")

        @functools.cache
        def rate_of(setup: Setup) -> float:
            ms = supplies.time_model(setup, cores.place(1).server, logs / "in-process.log")
            return 1000 / ms if ms else UNKNOWN_RPS

        with Progress(0, {}, quiet, deadline) as progress:
            if run.trials:
                progress.say(f"Resuming {out}: {units.plural(len(run.trials), 'result')} kept.")
            slow = plan.variants[0].model.language
            starter = Starter(plan, supplies, logs, progress, generate, save)
            # A slow race has no heat to spare for a second try.
            serving = Serving(starter, 0 if slow else SPARE_SHARE)
            stored = {trial.setup for trial in run.trials}
            for setup in (it for it in plan.skipped if untuned(it) and it not in stored):
                progress.expect(1)
                save(Trial(setup, 0, "skipped", plan.skipped[setup]))
            planned, cells = list(plan.trial_s), cells_of(run, results.wire)
            referee = (
                slow_race.next_heat if slow else functools.partial(race.next_heat, rate_of=rate_of)
            )
            while heat := referee(experiment, planned, cells, deadline - time.monotonic()):
                progress.expect(len(heat.setups))
                able = []
                for setup in heat.setups:
                    if reason := supplies.obstacle(setup):
                        save(Trial(setup, heat.repetition, "skipped", reason))
                    else:
                        able.append(setup)
                servers = list(grouped(able, lambda setup: setup.deployment).values())
                serving.run(servers, heat.repetition, heat.allowance_s, heat.proving)
                cells = cells_of(run, results.wire)
                if heat.setups[0].stage:
                    progress.show(leaders(cells, experiment))
    results.write_html(out, overview := results.overview(out))
    return overview

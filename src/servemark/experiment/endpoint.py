"""`load` and `capacity`: one trial of a running endpoint, stored if asked."""

import contextlib
from dataclasses import replace

from servemark.core.errors import InputError
from servemark.experiment import asked, conditions
from servemark.experiment.live import watching
from servemark.experiment.options import EndpointOptions
from servemark.measure import capacity, generator, usage, verdict
from servemark.measure.server import nameless, running_at
from servemark.measure.trial import measure, setup_of
from servemark.records.measured import Trial
from servemark.records.objective import Objective
from servemark.records.planned import Experiment


def carry_out(
    options: EndpointOptions,
    goal: Objective | None = None,
    quiet: bool = True,
    tell: capacity.Tell = lambda _: None,
) -> tuple[Trial, str | None]:
    """The trial, and why it could not be stored: its figures are still worth showing."""
    endpoints, workload, load = asked.prepare(options)
    if (options.ignore or options.tolerance is not None) and not workload.judge:
        raise InputError(
            "--ignore and --tolerance need a reply to compare with. Give --expect, or `expect` in "
            "the lines of --bodies."
        )
    if goal:
        asked.check_objective(goal, workload)
        load = replace(load, concurrency=None, arrivals="poisson")
    if not options.out:
        # Only a stored run needs the unfitted requests, as its identity. A trace has many.
        workload = workload.fitted_to(endpoints[0], load.timeout_s)
    sampler = usage.of_running(options.pid, options.prometheus, asked.tls_of(options))
    with generator(options.scheduler) as generate, contextlib.ExitStack() as stack:
        server = running_at(
            endpoints, replace(nameless(endpoints, workload), pid=options.pid), sampler, generate
        )
        writer = None
        if options.out:
            from servemark.hosting import machine
            from servemark.records import store

            setup = setup_of(server, workload, load, goal)
            planned = Experiment(
                setup.study, "unknown", data_digest=workload.digest, setups=(setup,), objective=goal
            )
            # Claimed before the load, so that a refusal wastes no run.
            held = conditions.of_load(options, endpoints, workload)
            writing = store.writing(
                options.out, planned, machine.describe(), reuse_empty=True, conditions=held
            )
            writer = stack.enter_context(writing)
        # The same load into the same folder is one more repetition.
        repetition = writer.count_trials() if writer else 0
        with watching(load, quiet) as watch:
            trial = measure(
                server, workload, load, goal, repetition=repetition, watch=watch, tell=tell
            )
        try:
            if writer and not (trial.reason and verdict.interrupted(trial.measurements)):
                writer.save(trial)
        except InputError as error:
            return trial, str(error)
    return trial, None

"""One measurement of one running deployment."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from servemark.core import measurement
from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.records import Load, Objective, Trial, Usage
from servemark.deploy import cores
from servemark.generator.cluster import ClusterError
from servemark.generator.engine import Generate, Live, Watcher
from servemark.generator.job import Job
from servemark.generator.lanes import connection_counts
from servemark.runner import capacity, usage, verify
from servemark.runner.hosting import Hosted
from servemark.runner.workload import Workload


@dataclass(frozen=True)
class Bench:
    """A deployment that is up, and what loads and observes it."""

    hosted: Hosted
    placement: cores.Placement
    generate: Generate
    sampler: usage.Sampler | None
    tick: Callable[[], None]
    """Called now and then, for the progress display."""


def _apply(
    bench: Bench, workload: Workload, load: Load, also: Watcher | None = None
) -> tuple[tuple[Measurement, ...], tuple[Usage, ...]]:
    hosted, recorder = bench.hosted, usage.Recorder(bench.sampler)

    def watch(live: Live) -> str | None:
        recorder.note(live.elapsed_s)
        bench.tick()
        return hosted.ended() or (also(live) if also else None)

    endpoints = [workload.at(server) for server in hosted.endpoints[workload.protocol.transport]]
    job = Job(endpoints, workload.requests, load, workload.order)
    with cores.pinned(bench.placement.generator):
        return bench.generate(job, workload.judge, watch), tuple(recorder.samples)


def _measure(bench: Bench, workload: Workload, load: Load, trial: Trial) -> Trial:
    before = bench.hosted.cache_counts()
    measured, used = _apply(bench, workload, load)
    trial = replace(trial, measurements=measured, usage=used)
    if before and (after := bench.hosted.cache_counts()) and sum(after) > sum(before):
        return replace(trial, cache_hit_rate=(after[0] - before[0]) / (sum(after) - sum(before)))
    return trial


def _search(bench: Bench, workload: Workload, load: Load, trial: Trial, goal: Objective) -> Trial:
    """The trial's measurement is that of the probe which confirmed the capacity."""
    last = trial

    def apply(probe: Load, watch: Watcher | None) -> Measurement:
        nonlocal last
        measured, used = _apply(bench, workload, probe, watch)
        last = replace(trial, measurements=measured, usage=used)
        if ended := bench.hosted.ended():
            raise verify.DeploymentError(ended)
        return measurement.merge(measured)

    try:
        found = capacity.Search(
            apply, trial.setup.deployment.replicas, load, goal, lambda _: bench.tick()
        ).run()
    except ServemarkError:
        if measurement.merge(last.measurements).wrong_example:
            return last
        raise
    return replace(last if found.rps else trial, capacity=found)


def _settings(bench: Bench, workload: Workload, load: Load) -> dict[str, str]:
    hosted, placement = bench.hosted, bench.placement
    transport = workload.protocol.transport
    opened, spare = connection_counts(load, transport, len(hosted.endpoints[transport]))
    settings = {
        **hosted.settings,
        "generator threads": str(load.threads),
        "connections": f"{opened} to {opened + spare}" if spare else str(opened),
    }
    if hosted.processes:
        settings["server CPUs"] = ",".join(map(str, placement.server)) or "not pinned"
        settings["generator CPUs"] = ",".join(map(str, placement.generator)) or "not pinned"
    return settings


def run_trial(
    bench: Bench, workload: Workload, trial: Trial, wrong_before: str | None, goal: Objective | None
) -> tuple[Trial, bool]:
    """Fills in the trial's measurements, and says whether the server is fit for another."""
    hosted, setup = bench.hosted, trial.setup
    load = replace(setup.load, seed=setup.load.seed + trial.repetition)
    if workload.order:
        load = replace(load, requests=len(workload.order))
    trial = replace(
        trial,
        distinct_inputs=workload.distinct,
        shared_cores=bool(hosted.processes) and not bench.placement.apart,
        hyperthreads=bench.placement.hyperthreads,
        settings=_settings(bench, workload, load),
    )
    try:
        if goal and setup.study == "capacity":
            trial = _search(bench, workload, load, trial, goal)
        else:
            trial = _measure(bench, workload, load, trial)
        trial = replace(trial, codec=workload.codec())
        verify.await_idle(hosted, workload, load.timeout_s)
    except ClusterError:
        raise
    except ServemarkError as error:
        time.sleep(0.1)  # Lets the server's last words reach its log.
        return replace(trial, status="failed", reason=str(error), log_tail=hosted.log_tail()), False
    total = measurement.merge(trial.measurements)
    if example := wrong_before or total.wrong_example:
        trial = replace(trial, status="failed", reason=f"wrong answers; {example}")
    elif total.incomplete:
        trial = replace(trial, status="failed", reason=total.incomplete)
    elif not total.ok_in_window and not trial.capacity:
        cause = "".join(f"; {f.cause}" for f in total.failures[:1])
        cause = cause or "; each took longer than the trial, so raise its duration"
        reason = f"no request succeeded within the window{cause}"
        trial = replace(trial, status="failed", reason=reason, log_tail=hosted.log_tail())
    # A server may still be working through calls that we gave up on.
    return trial, "timeout" not in total.failed_by_kind

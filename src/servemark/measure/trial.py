"""`measure`: the one way in which anything is measured, for every command."""

import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

from servemark.core.errors import ServemarkError
from servemark.core.wire import Transport
from servemark.engine import job
from servemark.engine.lanes import connection_counts
from servemark.engine.run import Watcher, allow_files
from servemark.measure import alone, capacity, rounds, verdict, verify
from servemark.measure.sending import Sender
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.measurement import Measurement, merge
from servemark.records.objective import Objective
from servemark.records.planned import Setup
from servemark.records.streams import Lengths

Turns = Generator[float, None, Trial]
"""A trial under way. Between loads it yields how far it has come, so that a rival has a turn."""


def measure(
    server: Server,
    workload: Workload,
    load: Load,
    goal: Objective | None = None,
    *,
    repetition: int = 0,
    watch: Watcher | None = None,
    tell: capacity.Tell = lambda _: None,
) -> Trial:
    """Verifies, warms up, sends, watches, judges, and gives a verdict.

    With a `goal` it searches for the capacity, and the trial's figures are those of the probe that
    confirmed it. Raises ServemarkError if no load could begin.
    """
    [outcome] = in_turns([turns(server, workload, load, goal, repetition, watch, tell)])
    if isinstance(outcome, ServemarkError):
        raise outcome
    return outcome


def in_turns(rivals: Sequence[Turns]) -> list[Trial | ServemarkError]:
    """Measures them all. The one that has come the least far always goes next."""
    come, outcomes = dict.fromkeys(range(len(rivals)), -1.0), {}
    while come:
        index = min(come, key=come.__getitem__)
        try:
            come[index] = next(rivals[index])
        except (StopIteration, ServemarkError) as end:
            outcomes[index] = end.value if isinstance(end, StopIteration) else end
            del come[index]
    return [outcomes[index] for index in range(len(rivals))]


def turns(
    server: Server,
    workload: Workload,
    load: Load,
    goal: Objective | None,
    repetition: int,
    watch: Watcher | None,
    tell: capacity.Tell = lambda _: None,
    heat: str | None = None,
    stakes: capacity.Stakes | None = None,
) -> Turns:
    """`measure`, step by step. In a `heat` of rivals, the load is cut into rounds if it can be."""
    trial = Trial(setup_of(server, workload, load, goal), repetition, "ok")
    # Repetitions that replayed the same arrivals would hide that source of variance.
    load = replace(load, seed=(load.seed + repetition) % 2**32)
    if workload.order and not load.replay:
        load = replace(load, requests=len(workload.order))
    workload = workload.fitted_to(server.endpoints[workload.transport][0], load.timeout_s)
    before = verify.before_load(server, workload, load)
    sender = Sender(server, workload, trial, watch)
    if goal:
        search = capacity.Search(
            len(server.endpoints[workload.transport]), load, goal, tell, stakes
        )
        try:
            trial = replace((yield from _search(search, sender)), heat=heat)
        except capacity.DroppedError as dropped:
            return replace(trial, status="skipped", reason=str(dropped))
    elif heat and (cut := (yield from rounds.in_rounds(load, sender, before))):
        trial = replace(cut, heat=heat)
    else:
        trial = sender.send(load)
    parts, placement = trial.measurements, server.placement
    wrong = verdict.wrong(before, *parts)
    fault = verify.after_load(server, workload, load) or (
        None if trial.capacity else verdict.fault(parts)
    )
    if workload.recheck and not (fault or verdict.interrupted(parts)):
        trial = replace(trial, agreement=alone.compared(server, workload, load, sender.transcripts))
    if fault and server.launched_at:
        time.sleep(0.1)  # Lets the server's last words reach its log.
    return replace(
        trial,
        status="failed" if wrong or fault else "ok",
        reason=wrong or fault,
        log_tail=server.log_tail() if fault and not wrong else None,
        wrong_before_load=before.wrong,
        repeat_speedup=verify.repeat_speedup(before),
        batch_effect=workload.batch_effect,
        distinct_inputs=workload.distinct,
        codec=workload.codec(),
        lengths=_lengths(workload, merge(parts)),
        shared_cores=bool(server.launched_at) and not placement.apart,
        hyperthreads=placement.hyperthreads,
        settings=_settings(server, load, trial),
    )


def setup_of(server: Server, workload: Workload, load: Load, goal: Objective | None) -> Setup:
    about = workload.protocol, workload.payload, workload.batch
    return Setup(server.deployment, *about, load, "capacity" if goal else "load")


def check(load: Load, transport: Transport | None = None, urls: int = 1) -> None:
    """Refuses now what the engine would refuse as the load begins."""
    job.check(load)
    if transport:
        allow_files(sum(connection_counts(load, transport == "grpc", urls)))


def _search(search: capacity.Search, sender: Sender) -> Turns:
    """A wrong answer or a load cut short ends the search, with no capacity."""
    steps = search.run()
    step = next(steps)
    while True:
        # Only before a probe: until then the server may be working off a queue, on a rival's core.
        if step[0].rate:
            yield search.progress(step[0])
            search.check(step[0])
        trial = sender.send(*step)
        seen = merge(trial.measurements)
        if seen.wrong_example or seen.incomplete not in (None, capacity.HOPELESS):
            return trial
        try:
            step = steps.send((seen, trial.contention))
        except StopIteration as end:
            kept = trial if end.value.rps else replace(trial, measurements=(), usage=())
            return replace(kept, capacity=end.value, contention=search.contention)


def _lengths(workload: Workload, seen: Measurement) -> Lengths | None:
    """Of the very requests that succeeded, since a short load sees little of a distribution."""
    if not workload.lengths:
        return None
    sent = [workload.lengths[it.request] for it in seen.samples if not it.failure_code]
    if len(sent) < seen.accepted:
        sent = [workload.lengths[it] for it in workload.order or range(len(workload.lengths))]
    columns: list[Any] = list(zip(*sent, strict=True))
    return Lengths(*(None if None in it else sum(it) / len(it) for it in columns))


def _settings(server: Server, load: Load, trial: Trial) -> dict[str, str]:
    seen = merge(trial.measurements)
    settings = {
        **server.settings,
        "generator threads": str(load.threads),
        "connections": str(seen.connections or ""),
        "rounds": str(trial.rounds) * (trial.rounds > 1),
    }
    if server.launched_at:
        placement = server.placement
        settings["server CPUs"] = ",".join(map(str, placement.server)) or "not pinned"
        settings["generator CPUs"] = ",".join(map(str, placement.generator)) or "not pinned"
    return settings

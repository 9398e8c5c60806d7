"""Shares a load among the workers of an existing Dask cluster."""

import contextlib
import logging
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

from servemark.core.errors import InputError, ServemarkError
from servemark.core.wire import Request
from servemark.engine import remote, tally
from servemark.engine import run as engine
from servemark.engine.job import Job, check
from servemark.engine.lanes import lanes as divide
from servemark.engine.run import Generate, Watcher
from servemark.engine.tally import Judge
from servemark.records.measurement import Measurement

CALL_LIMIT_S, TRANSFER_LIMIT_S = 10, 300
POLL_EVERY_S = 0.2
CLOCK_READINGS = 5
MOST_WORKERS = 4096
"""That are called at once. A thread starts only when it is needed."""


class ClusterError(ServemarkError):
    """No load could be measured, through no fault of the server's."""


@contextlib.contextmanager
def generator(scheduler: str | None) -> Iterator[Generate]:
    """This process's own engine, or the cluster's if there is a scheduler."""
    if scheduler is None:
        yield engine.send
        return
    try:
        from distributed import Client
        from distributed.comm.addressing import resolve_address
    except ImportError:
        raise InputError(
            '--scheduler needs the extra `distributed`: pip install ".[distributed]"'
        ) from None
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    try:
        # A client that is given an unknown scheme fails again, and slowly, as it is collected.
        resolve_address(scheduler)
        client: Any = Client(scheduler, timeout=CALL_LIMIT_S, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ServemarkError(
            f"no Dask scheduler answers at {scheduler}: {error}. Give it as tcp://HOST:PORT."
        ) from None
    with client, contextlib.closing(Cluster(client, scheduler)) as cluster:
        cluster.muster()
        yield cluster.send


class Cluster:
    def __init__(self, client: Any, scheduler: str) -> None:
        self._client, self._scheduler, self._key = client, scheduler, uuid.uuid4().hex
        self._workers: list[str] = []
        self._silent: set[str] = set()
        """The scheduler can take minutes to give up on a worker that hangs."""
        self._held: dict[str, Sequence[Request]] = {}
        self._threads = ThreadPoolExecutor(MOST_WORKERS)

    def _each(
        self,
        function: Callable[..., Any],
        arguments: Mapping[str, Sequence[Any]],
        limit_s: int = CALL_LIMIT_S,
    ) -> dict[str, Any]:
        """Calls the workers named in `arguments` at once. Each gives a result, or an exception."""
        run = partial(self._client.run, function, callback_timeout=limit_s)
        calls = {w: self._threads.submit(run, *own, workers=[w]) for w, own in arguments.items()}
        return {worker: call.exception() or call.result()[worker] for worker, call in calls.items()}

    def _keyed(self, workers: Sequence[str], *arguments: Any) -> dict[str, Sequence[Any]]:
        return dict.fromkeys(workers, (self._key, *arguments))

    def close(self) -> None:
        self._each(remote.close, self._keyed(self._workers), limit_s=2)
        self._threads.shutdown(wait=False)

    def muster(self) -> None:
        """Finds the workers that answer now."""
        try:
            listed = set(self._client.nthreads(callback_timeout=CALL_LIMIT_S))
        except Exception as error:  # Dask has many ways to say that a scheduler is gone.
            raise ClusterError(
                f"the Dask scheduler at {self._scheduler} stopped answering ({error!r})."
            ) from None
        self._silent &= listed
        # The standard library's function: it works even where servemark is missing.
        asked = dict.fromkeys(sorted(listed - self._silent), ("servemark",))
        found, ours = self._each(metadata.version, asked), metadata.version("servemark")
        for worker, theirs in found.items():
            if isinstance(theirs, ImportError):
                raise InputError(f"worker {worker} has no servemark. Install {ours} there.")
            if isinstance(theirs, Exception):
                self._silent.add(worker)
            elif theirs != ours:
                raise InputError(
                    f"worker {worker} has servemark {theirs}, and this is {ours}. "
                    f"Install {ours} there."
                )
        self._workers = [worker for worker in found if worker not in self._silent]
        if not self._workers:
            raise ClusterError("the Dask cluster has no workers. Start some with dask worker.")

    def send(self, job: Job, judge: Judge | None, watch: Watcher | None) -> tuple[Measurement, ...]:
        if self._held:
            self.muster()  # Since the last load, some may have left or joined.
        lanes = self._divide(job)
        self._connect(job, judge is not None, lanes)
        self._start_together(list(lanes))
        alive, stopped = self._follow(job, list(lanes), watch)
        ended = self._each(remote.finish, self._keyed(alive), TRANSFER_LIMIT_S)
        tallies = {worker: raw for worker, raw in ended.items() if not isinstance(raw, Exception)}
        lost = [worker for worker in lanes if worker not in tallies]
        self._workers = [worker for worker in self._workers if worker not in lost]
        if not tallies:
            raise ClusterError(
                f"the Dask scheduler at {self._scheduler}, or else every worker, was lost during "
                "the load. Check the cluster."
            )
        generators = [list(zip(lanes[w], own, strict=True)) for w, own in tallies.items()]
        measured = zip(tallies, tally.measurements(job, generators, stopped, judge), strict=True)
        parts = [replace(part, worker=worker) for worker, own in measured for part in own]
        why = "worker {} was lost, and its share of the load is missing from the figures"
        gaps = [Measurement(parts[0].url, worker, incomplete=why.format(worker)) for worker in lost]
        return (*gaps, *parts)

    def _divide(self, job: Job) -> dict[str, list[dict[str, Any]]]:
        """The lanes of one generator that has every worker's threads, dealt out in turn."""
        check(job.load)
        count, shares = len(self._workers), defaultdict(list)
        for lane in divide(replace(job, load=replace(job.load, threads=job.load.threads * count))):
            thread, worker = divmod(lane["thread"], count)
            shares[self._workers[worker]].append(lane | {"thread": thread})
        return shares

    def _connect(self, job: Job, judged: bool, lanes: Mapping[str, list[dict[str, Any]]]) -> None:
        # A nanny can restart a worker, empty, at its old address.
        known = _require(self._each(remote.knows, self._keyed(list(lanes))))
        lacking = [w for w in lanes if not known[w] or self._held.get(w) is not job.requests]
        _require(self._each(remote.hold, self._keyed(lacking, job.requests), TRANSFER_LIMIT_S))
        self._held |= dict.fromkeys(lacking, job.requests)
        bare = replace(job, requests=())
        shares = {worker: (self._key, bare, judged, own) for worker, own in lanes.items()}
        _require(self._each(remote.connect, shares, TRANSFER_LIMIT_S))
        while True:
            states = _require(self._each(remote.status, self._keyed(list(lanes))))
            if any(state["finished"] for state in states.values()):
                _require(self._each(remote.finish, self._keyed(list(lanes))))
            if all(state["connected"] for state in states.values()):
                return
            time.sleep(0.02)

    def _clock_offset(self, worker: str) -> tuple[float, float]:
        """The round trip of the quickest reading, and how far the worker's clock is ahead by it."""
        readings = []
        for _ in range(CLOCK_READINGS):
            asked = time.monotonic()
            theirs = _require(self._each(remote.clock, {worker: ()}))[worker]
            answered = time.monotonic()
            readings.append((answered - asked, theirs - (asked + answered) / 2))
        return min(readings)

    def _start_together(self, workers: Sequence[str]) -> None:
        """Each is told the same moment on its own clock, right to within half a round trip."""
        offsets = {worker: self._clock_offset(worker) for worker in workers}
        slowest = max(round_trip for round_trip, _ in offsets.values())
        moment = time.monotonic() + 0.2 + 2 * slowest * len(workers)
        moments = {worker: (self._key, moment + ahead) for worker, (_, ahead) in offsets.items()}
        _require(self._each(remote.start_at, moments))

    def _follow(
        self, job: Job, alive: list[str], watch: Watcher | None
    ) -> tuple[list[str], str | None]:
        while True:
            time.sleep(POLL_EVERY_S)
            answers = self._each(remote.status, self._keyed(alive))
            states = {worker: state for worker, state in answers.items() if isinstance(state, dict)}
            alive = list(states)
            if all(state["finished"] for state in states.values()):
                return alive, None
            elapsed = [s["elapsed_ns"] for s in states.values() if s["elapsed_ns"] is not None]
            lanes = [lane for state in states.values() for lane in state["lanes"]]
            if watch and elapsed and (stopped := watch(engine.live(job, max(elapsed), lanes))):
                return alive, stopped


def _require(results: dict[str, Any]) -> dict[str, Any]:
    """Before the load begins, any worker's failure is the run's."""
    for worker, result in results.items():
        if isinstance(result, ServemarkError):
            raise result
        if isinstance(result, Exception):
            raise ClusterError(f"Dask worker {worker} failed before the load began: {result!r}.")
    return results

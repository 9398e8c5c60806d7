"""Puts loads on a server, and watches the server and the machine meanwhile."""

import functools
import time
from dataclasses import replace

from servemark.core.errors import ServemarkError
from servemark.engine.job import UnreachableError
from servemark.engine.run import Live, Watcher
from servemark.measure import contention, usage
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.measurement import Measurement
from servemark.records.streams import Transcript, untimed


def _untimed(part: Measurement) -> Measurement:
    stages = tuple(replace(stage, stream=None) for stage in part.stages)
    return replace(part, stream=untimed(part.stream), stages=stages)


class Sender:
    """For the loads of one trial."""

    def __init__(
        self, server: Server, workload: Workload, trial: Trial, watch: Watcher | None
    ) -> None:
        self._server, self._workload, self._trial, self._watch = server, workload, trial, watch
        judge = workload.judge_in_batches or workload.judge
        # Each round and each probe gets the same replies again.
        self._judge = judge and functools.lru_cache(len(workload.requests))(judge)
        self._sent = 0
        self.transcripts: list[Transcript] = []
        """Of the latest load. They hold the user's prompts, so no trial has them."""

    def send(self, load: Load, also: Watcher | None = None) -> Trial:
        server, workload = self._server, self._workload
        recorder, cached = usage.Recorder(server.usage), server.cache_counts()
        gauge = contention.Gauge(server.pids, server.placement, load.threads)

        def watch(live: Live) -> str | None:
            with gauge.looking():
                recorder.note(live.elapsed_s)
                reasons = [it(live) for it in (self._watch, also) if it]
                return server.ended() or next(filter(None, reasons), None)

        if self._sent and not workload.order:
            workload = workload.resumed_after(self._sent)
        try:
            parts = server.send(workload, load, self._judge, watch)
        except UnreachableError as error:
            # It may have died between two rounds, which its guardian takes a moment to report.
            time.sleep(0.3 if server.launched_at else 0)
            raise ServemarkError(ended) if (ended := server.ended()) else error from None
        self._sent += sum(part.exchanges for part in parts)
        self.transcripts = [it for part in parts for it in part.transcripts]
        parts = tuple(replace(part, transcripts=()) for part in parts)
        if workload.whole:
            parts = tuple(map(_untimed, parts))
        # A Dask worker's machine is not this one.
        lost = None if any(part.worker for part in parts) else gauge.read()
        trial = replace(
            self._trial, measurements=parts, usage=tuple(recorder.samples), contention=lost
        )
        if cached and (now := server.cache_counts()) and sum(now) > sum(cached):
            return replace(trial, cache_hit_rate=(now[0] - cached[0]) / (sum(now) - sum(cached)))
        return trial

"""The half of a distributed load that runs on each Dask worker.

These functions are called directly on a worker, never as tasks: Dask would run a lost worker's
task again elsewhere, and so replay its load.
"""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from servemark import _native
from servemark.core.wire import Request
from servemark.engine import run as engine
from servemark.engine.job import Job
from servemark.engine.plan import engine_plan

ABANDONED_AFTER_S = 30.0
"""Without word from the coordinator for this long, the load stops and its memory is freed."""


@dataclass
class _Session:
    requests: Sequence[Request] = ()
    job: Job | None = None
    run: _native.Run | None = None
    heard_at: float = field(default_factory=time.monotonic)


_sessions: dict[str, _Session] = {}


def _watch_over(key: str) -> None:
    while (session := _sessions.get(key)) is not None:
        running = session.run and not session.run.finished()
        # Between loads the coordinator may be busy for long, verifying or encoding.
        if time.monotonic() - session.heard_at > ABANDONED_AFTER_S * (1 if running else 60):
            close(key)
        time.sleep(0.5)


def knows(key: str) -> bool:
    return key in _sessions


def hold(key: str, requests: Sequence[Request]) -> None:
    known = knows(key)
    _sessions[key] = _Session(requests)
    if not known:
        threading.Thread(target=_watch_over, args=[key], daemon=True).start()


def connect(key: str, job: Job, judged: bool, lanes: list[dict[str, Any]]) -> None:
    session = _sessions[key]
    session.job = replace(job, requests=session.requests)
    session.heard_at = time.monotonic()
    session.run = engine.start(engine_plan(session.job, judged) | {"lanes": lanes, "hold": True})


def _run(key: str) -> _native.Run:
    session = _sessions[key]
    session.heard_at = time.monotonic()
    assert session.run is not None
    return session.run


def status(key: str) -> dict[str, Any]:
    run = _run(key)
    return {
        "connected": run.connected(),
        "finished": run.finished(),
        "elapsed_ns": run.elapsed_ns(),
        "lanes": run.progress(),
    }


def start_at(key: str, moment: float) -> None:
    """`moment` is on this worker's own monotonic clock."""
    threading.Timer(moment - time.monotonic(), _run(key).release).start()


def finish(key: str) -> list[dict[str, Any]]:
    run, job = _run(key), _sessions[key].job
    assert job is not None
    run.stop()
    return engine.finish(run, job)


def close(key: str) -> None:
    if (session := _sessions.pop(key, None)) and session.run:
        session.run.stop()


def clock() -> float:
    return time.monotonic()

"""Asks a server some of a workload's requests, and keeps what it says."""

import time
from collections.abc import Sequence
from dataclasses import replace

from servemark.engine import run
from servemark.engine.job import Job
from servemark.engine.redaction import secrets_of
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.measurement import Measurement, merge

AT_ONCE, TRIES = 4, 3


def secrets(servers: Sequence[Server], workload: Workload) -> list[str]:
    endpoints = (it for server in servers for it in server.endpoints[workload.transport])
    return secrets_of(endpoints, workload.requests)


def to_each(
    server: Server, workload: Workload, indexes: Sequence[int], load: Load, deadline: float
) -> dict[int, bytes | str]:
    """Each one's reply, or else why it failed every time. Those cut off by the deadline, which
    is on the monotonic clock, have neither."""
    replies: dict[int, bytes] = {}
    causes: dict[int, str] = {}

    def keep(index: int, reply: bytes) -> None:
        replies[index] = reply

    keeping = replace(workload, judge=keep, kept_reply_bytes=Job.kept_reply_bytes)
    # A server that batches may answer otherwise in company.
    slots = 1 if workload.batch_effect else min(AT_ONCE, load.concurrency or AT_ONCE)
    for _ in range(TRIES):
        if not (left := [index for index in indexes if index not in replies]):
            break
        asked = keeping.arranged([(index, 0) for index in left])
        # Only the replies to judged requests are kept.
        asked = replace(asked, requests=[replace(it, judged=True) for it in asked.requests])
        seen = _send(
            server, asked, Load(slots, requests=len(left), timeout_s=load.timeout_s), deadline
        )
        if seen.incomplete:
            return dict(replies)
        failed = (it for it in seen.samples if it.failure_code)
        causes = {left[it.request]: f"{it.failure_code}: {it.failure_message}" for it in failed}
    return {**causes, **replies}


def to_prompts(
    server: Server, workload: Workload, indexes: Sequence[int], load: Load, deadline: float
) -> dict[bytes, bytes]:
    """By each request as it was sent. One at a time, since batching changes an LLM's arithmetic."""
    asked = workload.arranged([(index, 0) for index in indexes])
    asked = replace(asked, delivery=replace(asked.delivery, transcripts=len(indexes)))
    alone = Load(1, requests=len(indexes), timeout_s=load.timeout_s)
    return {it.body: it.reply for it in _send(server, asked, alone, deadline).transcripts}


def _send(server: Server, workload: Workload, load: Load, deadline: float) -> Measurement:
    def watch(_: run.Live) -> str | None:
        return "out of time" if time.monotonic() > deadline else None

    # From this machine, as when a server is verified.
    return merge(replace(server, generate=run.send).send(workload, load, workload.judge, watch))

"""Asks an LLM again, with no other load, what it was asked under load."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from servemark.analysis.agreement import agreement
from servemark.engine import run
from servemark.engine.job import UnreachableError
from servemark.engine.redaction import secrets_of
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load
from servemark.records.streams import Agreement, Transcript


def compared(
    server: Server, workload: Workload, load: Load, loaded: Sequence[Transcript]
) -> Agreement:
    """What differs is asked once more, to tell a load's effect from a server that never repeats."""
    first = _answers(server, workload, load, loaded)
    pairs = [(loaded[index].reply, reply) for index, reply in first.items()]
    found = agreement(pairs, secrets_of(server.endpoints[workload.transport], ()))
    odd = [index for index, it in first.items() if agreement([(loaded[index].reply, it)]).different]
    second = _answers(server, workload, load, [loaded[index] for index in odd])
    again = agreement([(first[odd[index]], reply) for index, reply in second.items()])
    return replace(found, unanswered=len(loaded) - len(first), unsteady=again.different)


def _answers(
    server: Server, workload: Workload, load: Load, asked: Sequence[Transcript]
) -> dict[int, bytes]:
    """By their index in `asked`, from the first endpoint. A timeout ends the asking."""
    answers: dict[int, bytes] = {}
    if not asked:
        return answers
    requests = [
        replace(workload.requests[it.request], body=it.body, script=None, next=None) for it in asked
    ]
    delivery = replace(workload.delivery, transcripts=0, times=b"")
    endpoints = {workload.transport: server.endpoints[workload.transport][:1]}
    with contextlib.suppress(UnreachableError):
        replace(server, endpoints=endpoints, generate=run.send).send(
            replace(workload, requests=requests, order=None, delivery=delivery),
            Load(1, requests=len(requests), timeout_s=load.timeout_s),
            answers.__setitem__,
            lambda it: "failed" if any(f.kind == "timeout" for f in it.failures) else None,
        )
    return answers

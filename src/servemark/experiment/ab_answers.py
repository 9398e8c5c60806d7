"""Asks two running servers the same things, and tells how many of their answers differ."""

import random
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from servemark.analysis.agreement import agreement
from servemark.analysis.gate import AnswerChange
from servemark.core.wire import Request, openers
from servemark.experiment.ab_rules import RESCORED, Differ, rule
from servemark.experiment.options import EndpointOptions
from servemark.measure import printable, prompts, replies
from servemark.measure.server import Server
from servemark.measure.workload import Workload
from servemark.records.load import Load

MOST_REQUESTS, MOST_SECONDS, AT_A_TIME = 10_000, 120.0, 100
PROMPTS = 20
EXAMPLES, MOST_FIELDS, EXCERPT = 5, 20, 80


class Answered(NamedTuple):
    number: int
    request: Request
    a: bytes
    b: bytes | str
    """Or why it failed."""
    a_again: bytes
    """Asked after B, so that a clock which ticked between A and B has ticked for it too."""


def change(
    servers: Sequence[Server], workload: Workload, load: Load, options: EndpointOptions
) -> AnswerChange:
    if options.check_answers == 0:
        return AnswerChange(obstacle="--check-answers is 0")
    hidden, differ = replies.secrets(servers, workload), rule(workload, options)
    if options.protocol in prompts.PROTOCOLS:
        order = _some_prompts(workload, options.check_answers or PROMPTS)
        answered = list(_to_prompts(servers, workload, order, load))
        # Only embeddings have a judge.
        found = (
            _of_values(answered, differ, hidden) if workload.judge else _of_text(answered, hidden)
        )
    else:
        distinct = {replace(it, group=0): n for n, it in [*enumerate(workload.requests)][::-1]}
        # Shuffled, so that those that there is time for are from all over a sorted file.
        order = random.Random(0).sample(sorted(distinct.values()), len(distinct))
        each = _to_requests(servers, workload, order[:MOST_REQUESTS], load, differ)
        found = _of_values(each, differ, hidden)
    if not found.compared:
        return AnswerChange(obstacle="no request got an answer from both")
    return found._replace(left_out=len(order) - found.compared)


def _some_prompts(workload: Workload, count: int) -> list[int]:
    every = openers(workload.requests)
    random.Random(0).shuffle(every)
    drawn = [every[n % len(every)] for n in range(count)]
    # A request with blanks is another prompt each time.
    return drawn if workload.requests[every[0]].script else drawn[: len(every)]


def _to_prompts(
    servers: Sequence[Server], workload: Workload, order: Sequence[int], load: Load
) -> Iterator[Answered]:
    (a, b), alone = servers, Load(1, timeout_s=load.timeout_s)

    def deadline() -> float:
        return time.monotonic() + MOST_SECONDS * max(1, len(order) / PROMPTS)

    bodies = replies.to_prompts(a, workload, order, load, deadline())
    sent = [replace(workload.requests[0], body=body, script=None) for body in bodies]
    same, old = replace(workload, requests=sent, lengths=()), list(bodies.values())
    new = replies.to_each(b, same, range(len(sent)), alone, deadline())
    odd = [n for n, it in new.items() if isinstance(it, bytes) and it != old[n]]
    again = replies.to_each(a, same, odd, alone, deadline())
    for n, reply in sorted(new.items()):
        a_again = it if isinstance(it := again.get(n), bytes) else old[n]
        yield Answered(n, sent[n], old[n], reply, a_again)


def _to_requests(
    servers: Sequence[Server], workload: Workload, order: Sequence[int], load: Load, differ: Differ
) -> Iterator[Answered]:
    (a, b), deadline, begin = servers, time.monotonic() + MOST_SECONDS, 0

    def ask(server: Server, indexes: Sequence[int]) -> Mapping[int, bytes | str]:
        return replies.to_each(server, workload, indexes, load, deadline)

    while begin < len(order) and time.monotonic() < deadline:
        # The batches grow, so that a slow server's first ones end in time.
        batch = order[begin : begin + min(AT_A_TIME, replies.AT_ONCE + begin)]
        begin += len(batch)
        old = {n: it for n, it in ask(a, batch).items() if isinstance(it, bytes)}
        new = ask(b, list(old))
        odd = [n for n, it in new.items() if isinstance(it, bytes) and differ(old[n], it, ())]
        again = {n: it for n, it in ask(a, odd).items() if isinstance(it, bytes)}
        for n, reply in new.items():
            yield Answered(n, workload.requests[n], old[n], reply, again.get(n, old[n]))


def _of_text(answered: Sequence[Answered], hidden: Sequence[str]) -> AnswerChange:
    """An LLM goes its own way after one other token, so where that happens counts too."""
    found = agreement([(it.a, it.b) for it in answered if isinstance(it.b, bytes)], hidden)
    failed = [
        (f"Prompt {it.number + 1}", printable(f"B fails with {it.b}", hidden))
        for it in answered
        if isinstance(it.b, str)
    ]
    parted = [
        (
            f"The {it.part} parts after {it.at:,} characters",
            f"after '{it.before}', B says '{it.second}', not '{it.first}'",
        )
        for it in found.examples
    ]
    return AnswerChange(
        found.compared + len(failed),
        found.different + len(failed),
        examples=[*parted, *failed][:EXAMPLES],
        unsteady=sum(it.b != it.a != it.a_again for it in answered),
        agreement=found,
    )


def _of_values(answered: Iterable[Answered], differ: Differ, hidden: Sequence[str]) -> AnswerChange:
    compared, rescored, fields = 0, 0, list[str]()
    real, unsteady = list[tuple[int, Request, str]](), list[tuple[int, Request, str]]()
    for number, request, a, b, a_again in answered:
        compared += 1
        if isinstance(b, str):
            real.append((number, request, f"B fails with {b}"))
        elif (how := differ(a, b, ())) == RESCORED:
            rescored += 1
        elif how:
            named = _name_varying(a, a_again, differ, fields)
            beyond = differ(a, b, fields) if named else f"{how}; A's own replies vary too"
            if beyond and beyond != RESCORED:
                real.append((number, request, beyond))
            else:
                unsteady.append((number, request, how))
    shown = [*sorted(real, key=lambda it: it[0]), *unsteady[:1]][:EXAMPLES]
    return AnswerChange(
        compared,
        len(real) + len(unsteady),
        rescored,
        examples=[
            (_named(n, request, hidden), printable(how, hidden)) for n, request, how in shown
        ],
        unsteady=len(unsteady),
        unsteady_fields=[printable(field.removeprefix("."), hidden) for field in fields],
    )


def _name_varying(first: bytes, second: bytes, differ: Differ, fields: list[str]) -> bool:
    """Adds the fields in which one server's two replies differ. False if those are not all."""
    while (how := differ(first, second, fields)) and how != RESCORED:
        place = re.match(r"reply((?:\.[^.\[\]]+?|\[\d+\])+) (?:is|has) ", how)
        field = re.sub(r"\[\d+\]", "[*]", place[1]) if place else None
        if not field or field in fields or len(fields) == MOST_FIELDS:
            return False
        fields.append(field)
    return True


def _named(number: int, request: Request, hidden: Sequence[str]) -> str:
    route = f"{request.method} {request.path.partition('?')[0]}" * bool(request.path)
    is_json = "json" in dict(request.headers).get("content-type", "")
    body = printable(request.body.decode(errors="replace"), hidden) if is_json else ""
    excerpt = body if len(body) <= EXCERPT else f"{body[:EXCERPT]}…"
    return printable(f"Request {number + 1} {route} {excerpt}", hidden)

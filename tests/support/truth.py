"""Servers whose behaviour is known, and the true value of each figure that servemark prints.

`make truth` prints the table in docs/method.md; tests/test_truth.py holds each row to its bound.
"""

import asyncio
import contextlib
import heapq
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import servemark
from support import cli, http_server, queues, simple_server
from support.http_server import after, reply, slots

ATTEMPTS = 3
MB = 10**6


class Truth(NamedTuple):
    value: float
    share: float = 0.05
    """By how much a figure may miss it."""
    margin: float = 0
    """Or by so much, where a busy machine's timers are a fair part of it."""

    def holds(self, found):
        allowed = max(self.share * self.value, self.margin)
        return found is not None and abs(found - self.value) <= allowed


def exactly(value):
    return Truth(value, 0)


@dataclass(frozen=True)
class Case:
    server: str
    start: Callable
    """Gives a context of the server's URL and any further options."""
    options: dict
    truths: dict[str, Truth]
    """By the path to the figure in the JSON."""
    raised: tuple = ()
    not_raised: tuple = ("short-run",)
    command: Callable = field(default=servemark.load)
    quick: bool = False
    """Whether it works the machine hard, and so must not run with all the others."""

    @property
    def load(self):
        words = (f"--{name} {value}" for name, value in self.options.items())
        return " ".join(words).replace("--concurrency", "-c").replace("--requests", "-n")


class Outcome(NamedTuple):
    figures: dict
    faults: list


def http(make_handler, **options):
    @contextlib.contextmanager
    def start():
        with http_server.serve(make_handler()) as server:
            yield server.url, options

    return start


def takes(seconds):
    return http(lambda: after(seconds))


def with_slots(count, seconds):
    return http(lambda: slots(count, seconds))


def batching(size, seconds):
    def make():
        done_at = queues.batches(size, lambda: seconds)

        async def handler(request, writer):
            await asyncio.sleep(done_at(time.monotonic()) - time.monotonic())
            return reply()

        return handler

    return http(make)


def scripted(answer, **options):
    """`answer` gives the nth request's delay and reply."""

    def make():
        numbers = itertools.count()

        async def handler(request, writer):
            seconds, content = answer(next(numbers))
            await asyncio.sleep(seconds)
            return content

        return handler

    return http(make, **options)


def stalling(after_s, for_s):
    def make():
        first = cache(time.monotonic)

        async def handler(request, writer):
            into = -first() + time.monotonic() - after_s
            await asyncio.sleep(for_s - into if into >= 0 else 0)
            return reply()

        return handler

    return http(make)


def limited_to(rate):
    """A token bucket that holds a tenth of a second's worth."""

    def make():
        full_at = 0.0

        async def handler(request, writer):
            nonlocal full_at
            if full_at > time.monotonic() + 0.1:
                return reply(b"slow down", 429)
            full_at = max(full_at, time.monotonic()) + 1 / rate
            return reply()

        return handler

    return http(make)


@contextlib.contextmanager
def sometimes_wrong():
    answers = {0: reply(b"out of memory", 500), 1: reply(b'{"ok": false}')}
    with tempfile.TemporaryDirectory() as folder:
        (expected := Path(folder) / "reply.json").write_text('{"ok": true}')
        with scripted(lambda n: (0.05, answers.get(n % 10, reply())), expect=expected)() as it:
            yield it


@contextlib.contextmanager
def one_connection_at_a_time():
    with simple_server.serve(0.1) as server:
        yield server.url, {}


BURNER = """
import asyncio, sys, time, psutil
from support import http_server

async def burn(request, writer):
    global until
    await asyncio.sleep(2)
    # Reading and answering the request are part of it.
    until = max(until, time.process_time() - 0.01) + 0.05
    while time.process_time() < until:
        pass
    return http_server.reply()

with http_server.serve(burn) as server:
    ballast = b"x" * (200_000_000 - psutil.Process().memory_info().rss)
    until = time.process_time()
    print(server.url, flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def burning():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, "-c", BURNER], cwd=Path(__file__).parents[1], **pipes
    ) as it:
        yield it.stdout.readline().strip(), {"pid": it.pid}


def capacity(url, **options):
    flags = (f"--{name}={value}" for name, value in options.items())
    done = subprocess.run([*cli.SERVEMARK, "capacity", url, "--json", *flags], capture_output=True)
    return json.loads(done.stdout)


def simulated_capacity(count, service_s, percentile, limit_s):
    """The Poisson rate at which that percentile of a queue with so many slots is the limit."""
    rng = random.Random(0)
    places = list(itertools.accumulate(rng.expovariate(1) for _ in range(50_000)))
    low, high = 0, count / service_s
    while high - low > 0.01 * high:
        rate, free_at, late = (low + high) / 2, [0.0] * count, 0
        for place in places:
            heapq.heapreplace(free_at, done := max(place / rate, free_at[0]) + service_s)
            late += done - place / rate > limit_s
        low, high = (rate, high) if late < len(places) * (1 - percentile / 100) else (low, rate)
    return low


def rate_of(server, start, truth, raised=(), quick=False, **options):
    others = tuple({"short-run", "overloaded"} - set(raised))
    truths = {"throughput_rps": Truth(truth)}
    return Case(server, start, options, truths, raised, others, quick=quick)


BEHIND = ("overloaded",)
LADDER = {"min": 1, "p50": 500, "p90": 900, "p95": 950, "p99": 990, "p999": 999, "max": 1000}
CASES = (
    rate_of("1 slot of 1 ms", with_slots(1, 0.001), 1000, quick=True, concurrency=200, duration=2),
    rate_of(
        "1 slot of 1 ms", with_slots(1, 0.001), 1000, quick=True, concurrency=200, requests=2000
    ),
    rate_of("1 slot of 1 ms", with_slots(1, 0.001), 500, quick=True, rate=500, duration=2),
    rate_of("1 slot of 1 ms", with_slots(1, 0.001), 1000, BEHIND, True, rate=1300, requests=2000),
    rate_of("4 slots of 100 ms", with_slots(4, 0.1), 40, concurrency=64, threads=2),
    rate_of("4 slots of 100 ms", with_slots(4, 0.1), 40, BEHIND, rate=60, threads=2),
    rate_of("8 slots of 2 s", with_slots(8, 2), 4, concurrency=16),
    rate_of("8 slots of 2 s", with_slots(8, 2), 4, BEHIND, rate=6),
    rate_of("Batches of 24 in 1 s", batching(24, 1), 24, concurrency=64),
    rate_of("Batches of 24 in 1 s", batching(24, 1), 24, BEHIND, rate=36),
    Case(
        "3.5 s for any number",
        takes(3.5),
        {"concurrency": 200},
        {
            "throughput_rps": Truth(200 / 3.5),
            "in_flight.mean": Truth(200),
            "in_flight.peak": exactly(200),
        },
    ),
    rate_of("3.5 s for any number", takes(3.5), 64 / 3.5, concurrency=64, requests=200, threads=2),
    Case(
        "3.5 s for any number",
        takes(3.5),
        {"rate": 160, "requests": 480},
        {"throughput_rps": Truth(160), "offered_rps": exactly(160), "duration_s": Truth(3)},
    ),
    rate_of("10 s for any number", takes(10), 6.4, ("short-run",), concurrency=64),
    rate_of("10 s for any number", takes(10), 20, rate=20, duration=5),
    Case(
        "Each of 1.002, 1.004 ... 3 s once",
        scripted(lambda n: (1 + 0.002 * (1 + n * 617 % 1000), reply())),
        {"rate": 100, "requests": 1000},
        {f"latency_ms.{name}": Truth(1000 + 2 * rank, 0.02) for name, rank in LADDER.items()}
        | {"latency_ms.mean": Truth(2001, 0.02), "throughput_rps": Truth(100)},
    ),
    Case(
        "Stalls once for 2 s",
        stalling(4, 2),
        {"rate": 50},
        {"latency_ms.p95": Truth(1500), "latency_ms.p99": Truth(1900), "throughput_rps": Truth(50)},
        not_raised=("overloaded",),
    ),
    Case(
        "One in 10 fails, one is wrong",
        sometimes_wrong,
        {"rate": 50, "requests": 500},
        {
            "sent": exactly(500),
            "ok": exactly(400),
            "verified": exactly(400),
            "wrong": exactly(50),
            "failed.server-error": exactly(50),
            "throughput_rps": Truth(40),
        },
        raised=("wrong-answers",),
    ),
    Case(
        "429 above 50 req/s",
        limited_to(50),
        {"rate": 100},
        {"throughput_rps": Truth(50), "failed.rejected": Truth(500)},
        raised=BEHIND,
    ),
    Case(
        "Answers 5,000 bytes to 2,000",
        scripted(lambda _: (0, reply(b"x" * 4960)), body=b"x" * 1896),
        {"concurrency": 4, "requests": 40},
        {
            "bytes_per_request.in": exactly(5000),
            "bytes_per_request.out": exactly(2000),
            "connections": exactly(4),
        },
        not_raised=(),
    ),
    Case(
        "One connection at a time, 100 ms",
        one_connection_at_a_time,
        {"rate": 5, "threads": 2, "duration": 15},
        {"latency_ms.p90": Truth(100, margin=15), "throughput_rps": Truth(5)},
    ),
    Case(
        "2 s, then 50 ms of CPU, in 200 MB",
        burning,
        {"concurrency": 4, "duration": 7},
        {"server.cpu_ms_per_request": Truth(50), "server.peak_rss_bytes": Truth(200 * MB)},
        not_raised=(),
    ),
    Case(
        "2 s, then 50 ms of CPU, in 200 MB",
        burning,
        {"rate": 4, "warmup": 3},
        {"server.cpu_cores": Truth(0.2), "server.cpu_ms_per_request": Truth(50)},
        not_raised=(),
    ),
    Case(
        "8 slots of 40 ms",
        with_slots(8, 0.04),
        {"slo": "p90<100ms", "duration": 2, "warmup": 0},
        {"capacity_rps": Truth(simulated_capacity(8, 0.04, 90, 0.1), 0.15)},
        not_raised=(),
        command=capacity,
    ),
)


def attempt(case, wait_s=0):
    time.sleep(wait_s)
    with case.start() as (url, more):
        shown = case.command(url, **case.options, **more)
    figures = {
        path: reduce(lambda it, key: it and it.get(key), path.split("."), shown)
        for path in case.truths
    }
    faults = [
        f"{path} is {figures[path]}, not {truth.value}"
        for path, truth in case.truths.items()
        if not truth.holds(figures[path])
    ]
    faults += [f"no {flag}" for flag in case.raised if flag not in shown["flags"]]
    faults += [f"{flag} was raised" for flag in case.not_raised if flag in shown["flags"]]
    return Outcome(figures, faults)


def outcomes():
    """Sleeping servers cost little, so they run at once. A stall of the machine makes a server
    untrue to its description, so a case that misses is tried again; a wrong rule misses always."""
    found = {}
    with http_server.serve() as server:
        servemark.load(server.url, requests=1)  # Its imports would stall the servers.
    with ThreadPoolExecutor(len(CASES)) as together:
        for _ in range(ATTEMPTS):
            due = [n for n in range(len(CASES)) if n not in found or found[n].faults]
            # Opening bursts that came together would delay each other.
            started = {
                n: together.submit(attempt, CASES[n], (len(CASES) - n) / 8)
                for n in due
                if not CASES[n].quick
            }
            found |= {n: it.result() for n, it in started.items()}
            found |= {n: attempt(CASES[n]) for n in due if CASES[n].quick}
    return [found[n] for n in range(len(CASES))]


def _number(value):
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def table(measured):
    yield "| Server | Load | Figure | Truth | Found | Error |"
    yield "|---|---|---|--:|--:|--:|"
    for case, outcome in zip(CASES, measured, strict=True):
        flags = "".join(f", flagged `{flag}`" for flag in case.raised)
        about = f"{case.server} | `{case.load}`{flags}"
        for path, truth in case.truths.items():
            found = outcome.figures[path] or 0
            numbers = f"{_number(truth.value)} | {_number(found)} | {found / truth.value - 1:+z.1%}"
            yield f"| {about} | `{path}` | {numbers} |"
            about = "|"


if __name__ == "__main__":
    measured = outcomes()
    print(*table(measured), sep="\n")
    faults = [
        f"{c.server}, {c.load}: {it.faults}"
        for c, it in zip(CASES, measured, strict=True)
        if it.faults
    ]
    sys.exit("\n".join(faults) or None)

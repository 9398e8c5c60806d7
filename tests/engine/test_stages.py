"""Arrivals over time. A sample's start is when it was due, so a busy machine cannot move it."""

import asyncio

import numpy as np
import pytest
from support import http_server

import servemark
from servemark.core.errors import InputError
from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job, check
from servemark.engine.run import send
from servemark.records.load import Load, Stage
from servemark.records.measurement import merge

STAGES = (Stage(400, 400, 0.25), Stage(0, 0, 0.25), Stage(0, 2000, 0.25), Stage(1000, 200, 0.25))


def expected_by(times):
    """The integral of the rate, by the trapezium rule, which is exact for straight lines."""
    total = 0
    for index, stage in enumerate(STAGES):
        into = np.clip(times - index / 4, 0, 0.25)
        reached = stage.start_rps + (stage.end_rps - stage.start_rps) * into / 0.25
        total += into * (stage.start_rps + reached) / 2
    return total


def arrivals(**options):
    with http_server.serve() as server:
        load = Load(stages=STAGES, **options)
        seen = merge(send(Job([parse_url(server.url)] * 2, [Request(b"")], load)))
    assert seen.ok == seen.sent
    return seen, server, np.array([sample.start_ns for sample in seen.samples]) / 1e9


@pytest.mark.parametrize(("threads", "warmup_s"), [(1, 0), (3, 0.1)])
def test_steps_pauses_and_ramps_arrive_as_planned(threads, warmup_s):
    seen, server, starts = arrivals(threads=threads, warmup_s=warmup_s)
    assert expected_by(starts) == pytest.approx(np.arange(500), abs=1e-4)
    assert len(server.requests) == 500 + 400 * warmup_s
    assert server.requests[-1].at - server.requests[0].at > 0.8
    assert (seen.window_s, seen.offered_rps) == (1, pytest.approx(500))


@pytest.mark.parametrize("requests", [None, 350])
def test_poisson_arrivals_follow_the_stages(requests):
    seen, _, starts = arrivals(arrivals="poisson", threads=2, requests=requests)
    places, total = expected_by(starts), requests or 500
    assert seen.sent == (requests or pytest.approx(500, abs=70))
    assert not any((starts > 0.25) & (starts < 0.5))
    # Kolmogorov's bound at 1%, and the spread of exponential gaps.
    assert abs(places / total - np.arange(seen.sent) / seen.sent).max() < 1.63 / total**0.5
    assert np.diff(places).std() == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize(
    "options", [{"rate": 5}, {"concurrency": 5}, {"duration_s": 5}, {"stages": (Stage(-1, 1, 1),)}]
)
def test_stages_that_make_no_sense_are_refused(options):
    with pytest.raises(InputError):
        check(Load(**{"stages": STAGES, **options}))


def test_rounding_moves_no_request_into_a_pause():
    with http_server.serve() as server:
        found = servemark.load(server.url, stage=["100:1.1s", "0:0.2s", "10:0.2s"])
    assert [stage["sent"] for stage in found["stages"]] == [110, 0, 2]


def test_one_straggler_does_not_dilute_the_throughput():
    async def once_slow(request, writer):
        await asyncio.sleep(3 if len(server.requests) == 45 else 0)
        return http_server.reply()

    with http_server.serve(once_slow) as server:
        found = servemark.load(server.url, stage="50:1s")
    assert found["throughput_rps"] > 30

"""However a load is divided among threads and URLs, the server gets the same load."""

import asyncio
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import http_server
from support.http_server import after, reply

import servemark
from servemark.core.wire import Endpoint, Request, parse_url
from servemark.engine.job import Job
from servemark.engine.lanes import lanes
from servemark.engine.run import send
from servemark.records.load import Load


async def sleep_as_told(request, writer):
    await asyncio.sleep(float(request.body))
    return reply()


@pytest.mark.parametrize(("urls", "threads"), [(1, 2), (2, 1), (2, 4)])
def test_cheap_requests_do_not_crowd_out_dear_ones(urls, threads):
    with http_server.serve(sleep_as_told) as server:
        targets = [f"{server.url}/{number}" for number in range(urls)]
        servemark.load(targets, body=[b"0", b"0.05"], concurrency=8, threads=threads, duration=0.5)
    sent = Counter((request.path, request.body) for request in server.requests)
    for number in range(urls):
        assert abs(sent[f"/{number}", b"0"] - sent[f"/{number}", b"0.05"]) <= threads


@given(
    st.integers(1, 300),
    st.integers(1, 40),
    st.integers(1, 3),
    st.integers(1, 9),
    st.sampled_from([{"concurrency": 3}, {"concurrency": 13}, {"rate": 70, "warmup_s": 0.1}]),
    st.booleans(),
)
def test_a_count_sends_what_one_lane_would(count, inputs, urls, threads, pace, ordered):
    order = [index % inputs for index in range(count)] if ordered else None
    load = Load(requests=count, threads=threads, **pace)
    job = Job([Endpoint("http", "127.0.0.1", 1)] * urls, [Request(b"")] * inputs, load, order)
    cycle = order or range(inputs)
    sent = [
        cycle[(lane["first"] + step * lane["stride"]) % len(cycle)]
        for lane in lanes(job)
        for step in range(lane["count"])
    ]
    assert sorted(sent) == sorted(index % inputs for index in range(count))


def test_threads_with_unequal_slots_finish_a_count_together():
    with http_server.serve(after(0.02)) as server:
        summary = servemark.load(server.url, concurrency=6, requests=300, threads=4)
    assert summary["ok"] == 300
    assert summary["in_flight"]["mean"] > 5


def test_a_quick_url_is_not_charged_with_a_slow_ones_time():
    with http_server.serve() as quick, http_server.serve(after(0.05)) as slow:
        summary = servemark.load([quick.url, slow.url], concurrency=4, requests=80)
    first, second = (part["throughput_rps"] for part in summary["urls"])
    assert first > 4 * second
    assert summary["throughput_rps"] == pytest.approx(2 * second, rel=0.1)
    assert "limited-concurrency" in summary["flags"]


@pytest.mark.parametrize(
    ("limit", "count"), [({"max_in_flight": 6}, 1), ({"connections": 40}, 2), ({}, 32)]
)
def test_an_open_loop_is_not_divided_into_lanes_too_narrow_for_their_share(limit, count):
    job = Job([Endpoint("http", "127.0.0.1", 1)], [Request(b"")], Load(rate=9, threads=32, **limit))
    assert len(lanes(job)) == count


@given(
    st.integers(3, 500),
    st.integers(1, 9),
    st.integers(1, 3),
    st.integers(1, 10**6),
    st.sampled_from(["http", "grpc"]),
)
def test_lanes_add_up_to_the_load(concurrency, threads, urls, count, scheme):
    load = Load(concurrency, requests=count, threads=threads)
    shares = lanes(Job([parse_url(f"{scheme}://h/a/b")] * urls, [Request(b"")], load))
    assert sum(lane["max_in_flight"] for lane in shares) == concurrency
    assert sum(lane["count"] for lane in shares) == count
    assert all(1 <= lane["connections"] <= lane["max_in_flight"] for lane in shares)
    assert {lane["target"] for lane in shares} == set(range(urls))


def test_the_poisson_arrivals_of_two_lanes_are_independent():
    load = Load(rate=2000, arrivals="poisson", duration_s=2.0)
    with http_server.serve() as server:
        job = Job([parse_url(server.url)] * 2, [Request(b"")], load)
        gaps = [np.diff(sorted(s.start_ns for s in part.samples)) for part in send(job)]
    shared = min(map(len, gaps))
    assert abs(np.corrcoef(gaps[0][:shared], gaps[1][:shared])[0, 1]) < 0.1

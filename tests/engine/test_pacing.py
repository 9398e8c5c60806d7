"""Closed and open loops against servers whose true behaviour is known."""

import asyncio
import re
import signal
import statistics
import time
from itertools import pairwise

import pytest
from support import cli, grpc_server, h2_server, http_server
from support.http_server import after, reply

import servemark


def accounted(summary):
    return summary["sent"] == summary["ok"] + summary["wrong"] + sum(summary["failed"].values())


def test_calls_in_flight_at_the_end_are_awaited_not_failed():
    with http_server.serve(after(0.2)) as server:
        summary = servemark.load(server.url, concurrency=50, duration=1)
    assert summary["failed"] == {}
    assert summary["ok"] == summary["sent"] == len(server.requests) >= 150
    littles_law = 50_000 / summary["latency_ms"]["mean"]
    assert summary["throughput_rps"] == pytest.approx(littles_law, rel=0.1)
    assert summary["latency_ms"]["min"] >= 199


def test_grpc_calls_in_flight_at_the_end_are_awaited_too():
    with grpc_server.serve(lambda body, context: time.sleep(0.2) or body) as address:
        summary = servemark.load(f"grpc://{address}/a.B/C", concurrency=50, duration=1)
    assert (summary["failed"], summary["ok"]) == ({}, summary["sent"])


def test_replies_to_warm_up_requests_count_as_throughput_but_not_as_sent():
    with http_server.serve(after(0.4)) as server:
        summary = servemark.load(server.url, concurrency=10, warmup=0.2, duration=0.8)
    assert (len(server.requests), summary["sent"]) == (30, 20)
    assert summary["throughput_rps"] == pytest.approx(10 / 0.4, rel=0.1)


@pytest.mark.parametrize("connections", [1, None])
def test_one_freeze_shows_in_the_tail(connections):
    async def freezes_once(request, writer):
        if len(server.requests) == 300:
            time.sleep(1)
        return reply()

    with http_server.serve(freezes_once) as server:
        summary = servemark.load(server.url, rate=100, duration=10, connections=connections)
    assert (summary["ok"], summary["unsent"]) == (1000, 0)
    assert 850 < summary["latency_ms"]["p99"] < 1100
    assert summary["latency_ms"]["p50"] < 100
    assert summary["generator"]["lag_p99_ms"] < 200, "waiting for the server is not our lag"


@pytest.mark.parametrize(("connections", "threads"), [(1, 1), (50, 1), (500, 1), (50, 3)])
def test_the_server_sees_the_rate_asked_whatever_the_connections(connections, threads):
    with http_server.serve() as server:
        summary = servemark.load(
            server.url, rate=100, duration=2, connections=connections, threads=threads
        )
    assert len(server.requests) == summary["ok"] == 200
    assert server.connections == connections
    gaps = [b.at - a.at for a, b in pairwise(server.requests)]
    assert statistics.median(gaps) == pytest.approx(0.01, rel=0.2)


def test_a_slow_handshake_causes_no_opening_burst():
    with h2_server.serve() as backend:

        async def slow_proxy(reader, writer):
            await asyncio.sleep(0.8)
            far_reader, far_writer = await asyncio.open_connection(backend.host, backend.port)

            async def pipe(source, sink):
                while data := await source.read(65536):
                    sink.write(data)
                sink.close()

            await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

        with http_server.listening(slow_proxy, http_server.Server(scheme="grpc")) as proxy:
            summary = servemark.load(f"{proxy.url}/a.B/C", rate=100, duration=1)
    assert summary["ok"] == 100
    assert backend.requests[-1].at - backend.requests[0].at > 0.8
    assert summary["latency_ms"]["max"] < 500


def test_poisson_arrivals_are_exponential_and_seeded():
    def gaps(seed):
        with http_server.serve() as server:
            summary = servemark.load(
                server.url, rate=300, arrivals="poisson", duration=2, seed=seed
            )
        assert summary["offered_rps"] == summary["sent"] / 2
        return [b.at - a.at for a, b in pairwise(server.requests)]

    first = gaps(1)
    assert len(first) == len(gaps(1)) == pytest.approx(600, abs=75)
    assert statistics.stdev(first) / statistics.fmean(first) > 0.8


@pytest.mark.parametrize("pace", [{"concurrency": 7}, {"concurrency": 500}, {"rate": 2000}])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_request_count_is_exact(pace, threads):
    with http_server.serve() as server:
        summary = servemark.load(server.url, requests=101, threads=threads, **pace)
    assert summary["sent"] == summary["ok"] == len(server.requests) == 101


def test_an_overloaded_server_is_flagged_and_what_could_not_be_sent_is_counted():
    with http_server.serve(after(0.1)) as server:
        summary = servemark.load(server.url, rate=200, duration=1.5, max_in_flight=5)
    assert summary["sent"] + summary["unsent"] == 300
    assert summary["unsent"] > 200
    assert (summary["in_flight"]["peak"], summary["offered_rps"]) == (5, 200)
    assert summary["throughput_rps"] <= 52
    assert "overloaded" in summary["flags"]


def test_a_slow_server_that_keeps_up_is_not_called_overloaded():
    with http_server.serve(after(0.3)) as server:
        summary = servemark.load(server.url, rate=200, duration=1)
    assert (summary["ok"], summary["unsent"]) == (200, 0)
    assert "overloaded" not in summary["flags"]


def test_quick_rejections_neither_raise_throughput_nor_lower_latency():
    queue = asyncio.Semaphore(10)

    async def queue_of_ten(request, writer):
        if queue.locked():
            return reply(b"full", 503)
        async with queue:
            await asyncio.sleep(0.05)
        return reply()

    with http_server.serve(queue_of_ten) as server:
        summary = servemark.load(server.url, concurrency=50, duration=1)
    assert accounted(summary)
    assert summary["failed"]["rejected"] > summary["ok"] > 0
    assert summary["throughput_rps"] <= 205
    assert summary["latency_ms"]["min"] >= 49
    assert "overloaded" in summary["flags"]


def test_several_urls_share_the_load_with_results_for_each():
    with http_server.serve() as quick, http_server.serve(after(0.05)) as slow:
        summary = servemark.load([quick.url, slow.url], rate=100, duration=1)
    assert (
        [part["ok"] for part in summary["urls"]]
        == [len(quick.requests), len(slow.requests)]
        == [50, 50]
    )
    assert summary["urls"][0]["latency_ms"]["p50"] < 49 <= summary["urls"][1]["latency_ms"]["p50"]


@pytest.mark.parametrize("pace", [("--concurrency", 8), ("--rate", 500)])
def test_a_generator_starved_of_cpu_is_flagged(pace):
    with (
        http_server.serve() as server,
        cli.start("load", server.url, *pace, "--duration", 2) as process,
    ):
        cli.eventually(lambda: server.requests)
        for _ in range(15):
            process.send_signal(signal.SIGSTOP)
            time.sleep(0.1)
            process.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        assert re.search("generator-bound|busy-machine", process.communicate()[0])


def test_one_straggler_does_not_stretch_a_counted_open_loop():
    async def straggles(request, writer):
        await asyncio.sleep(1.5 if len(server.requests) == 450 else 0)
        return reply()

    with http_server.serve(straggles) as server:
        summary = servemark.load(server.url, rate=500, requests=500)
    assert summary["ok"] == 500
    assert summary["throughput_rps"] == pytest.approx(500, rel=0.1)


def test_requests_that_starve_from_the_warm_up_on_are_flagged():
    async def starves_half(request, writer):
        await asyncio.sleep(1.5 if len(server.requests) <= 5 else 0.02)
        return reply()

    with http_server.serve(starves_half) as server:
        starved, even = (
            servemark.load(server.url, concurrency=10, warmup=0.2, duration=1) for _ in "ab"
        )
    assert "short-warm-up" in starved["flags"]
    assert "short-warm-up" not in even["flags"]


@pytest.mark.parametrize("arrivals", ["constant", "poisson"])
@pytest.mark.parametrize("seed", range(2))
def test_the_threads_of_a_counted_rate_end_together(arrivals, seed):
    with http_server.serve() as server:
        summary = servemark.load(
            server.url, rate=50, arrivals=arrivals, requests=50, threads=8, warmup=0.2, seed=seed
        )
    assert summary["sent"] == summary["ok"] == 50
    assert summary["offered_rps"] == pytest.approx(50)
    assert summary["duration_s"] == pytest.approx(1, abs=0.09)
    assert "overloaded" not in summary["flags"]

"""No idle connection of ours holds up a server, however simple. One that did would last seconds."""

from dataclasses import replace

import pytest
from support import http_server, simple_server

import servemark
from servemark.core.wire import Request, Tls, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.load import Load


@pytest.mark.parametrize("keep_alive", [True, False])
@pytest.mark.parametrize(
    ("seats", "options"),
    [
        (1, {"rate": 40, "threads": 2}),
        (1, {"rate": 40, "arrivals": "poisson"}),
        (1, {"rate": 40, "threads": 2, "connections": 32}),
        (2, {"rate": 60, "threads": 4, "arrivals": "poisson"}),
        (1, {"concurrency": 8, "threads": 2}),
        (1, {"concurrency": 64, "threads": 3, "requests": 5}),
    ],
    ids=str,
)
def test_a_server_that_waits_on_each_connection_is_not_held_up(seats, options, keep_alive):
    with simple_server.serve(0.005, seats, keep_alive) as server:
        summary = servemark.load(server.url, **{"requests": 40, "timeout": 3, **options})
    assert (summary["ok"], summary["failed"]) == (summary["sent"], {})
    assert summary["latency_ms"]["max"] < 1500
    assert summary["latency_ms"]["p50"] < 200


@pytest.mark.parametrize("load", [Load(32), Load(rate=100, threads=2)], ids=["closed", "open"])
def test_a_server_that_shakes_one_hand_at_a_time_can_be_loaded(load, pki):
    with simple_server.serve(0, keep_alive=False, ssl=pki.context) as server:
        target = replace(parse_url(server.url), tls=Tls(pki.ca))
        load = replace(load, requests=40, connect_timeout_s=3)
        [seen] = send(Job([target], [Request(b"", method="GET")], load))
    assert (seen.ok, seen.failures) == (40, ())


def test_a_server_with_room_keeps_its_connections():
    with http_server.serve(http_server.after(0.3)) as server:
        summary = servemark.load(server.url, rate=100, duration=1.5, threads=2)
    assert summary["reconnects"] == 0
    assert 30 <= summary["connections"] <= summary["in_flight"]["peak"]


@pytest.mark.parametrize("keep_alive", [True, False])
def test_only_a_server_that_holds_its_connections_is_seen_to(keep_alive):
    with simple_server.serve(0.002, 2, keep_alive) as simple, http_server.serve() as roomy:
        few, many = (
            send(Job([parse_url(it.url)], [Request(b"", method="GET")], Load(16, duration_s=0.5)))
            for it in (simple, roomy)
        )
    assert (few[0].kept_connections, many[0].kept_connections) == (2 * keep_alive, 16)

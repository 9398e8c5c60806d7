"""Pings, against a server on the `h2` library."""

from support import h2_server

from servemark.core.delivery import Delivery, Keepalive
from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.load import Load, Stage

KEEPALIVE = Keepalive(silence_s=0.4, timeout_s=1.0)


def sent(server, load, keepalive=KEEPALIVE):
    delivery = Delivery(keepalive=keepalive)
    [seen] = send(Job([parse_url(f"{server.url}/a.B/C")], [Request(b"")], load, delivery=delivery))
    return seen


def test_a_slow_server_that_answers_pings_keeps_its_connection():
    with h2_server.serve(delay=1.8) as server:
        seen = sent(server, Load(1, requests=1))
    assert (seen.ok, server.connections) == (1, 1)
    assert 1 <= len(server.pings) <= 4


def test_a_dead_connection_fails_its_calls_and_is_replaced():
    with h2_server.serve(frozen=1) as server:
        seen = sent(server, Load(2, connections=1, requests=6))
    [failure] = seen.failures
    assert (seen.ok, failure.count, server.connections, len(server.pings)) == (4, 2, 2, 1)
    assert "keepalive ping" in failure.message


def test_an_idle_connection_is_not_pinged():
    with h2_server.serve() as server:
        seen = sent(server, Load(stages=(Stage(10, 10, 0.1), Stage(0, 0, 1), Stage(10, 10, 0.1))))
    assert (seen.ok, server.pings) == (2, [])


def test_there_are_no_pings_unless_they_are_asked_for():
    with h2_server.serve(delay=0.6) as server:
        seen = sent(server, Load(1, requests=1), None)
    assert (seen.ok, server.pings) == (1, [])

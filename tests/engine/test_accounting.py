"""Replies that outgrow the engine's room, and failures by their messages."""

import itertools
from dataclasses import replace

import pytest
from support import http_server
from support.http_server import reply

import servemark
from servemark.analysis import flags
from servemark.core.wire import Request, parse_url
from servemark.engine import lanes
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.load import Load
from servemark.records.measurement import VARIOUS, Failure, Measurement, merge_failures


def numbered(answer, load, judge=None, **options):
    numbers = itertools.count()

    async def handler(request, writer):
        return answer(next(numbers))

    with http_server.serve(handler) as server:
        [seen] = send(Job([parse_url(server.url)], [Request(b"")], load, **options), judge)
    assert seen.sent == seen.ok + seen.wrong + seen.unjudged + seen.failed
    return seen


def unless_right(_, body):
    return None if body.startswith(b"right") else "not right"


@pytest.mark.parametrize("right_until", [0, 200, 600])
def test_replies_that_were_not_kept_are_never_ok(right_until, monkeypatch):
    monkeypatch.setattr(lanes, "REPLY_BUDGET_BYTES", 200_000)
    load = Load(rate=1000, requests=600)
    seen = numbered(
        lambda n: reply(b"%s %1000d" % (b"right" if n < right_until else b"wrong", n)),
        load,
        unless_right,
    )
    assert seen.unjudged > 400
    assert seen.ok == seen.verified <= right_until
    assert "partly-verified" in flags.of_measurement(seen, load)
    assert (seen.wrong > 0) == (right_until < 600), "the end of the run is judged too"
    if right_until < 600:
        assert seen.throughput_rps <= 1.05 * seen.ok / seen.window_s
    else:
        assert (seen.throughput_rps, seen.ok_share) == (pytest.approx(1000, rel=0.3), 1)


def test_a_reply_of_which_only_the_start_was_kept_is_not_ok():
    seen = numbered(
        lambda _: reply(b"right, at first"), Load(1, requests=3), unless_right, kept_reply_bytes=5
    )
    assert (seen.ok, seen.unjudged, seen.throughput_rps) == (0, 3, 0)


def test_an_old_record_loses_the_replies_that_it_never_judged():
    old = Measurement(window_s=1, sent=400, ok=340, wrong=60, ok_in_window=330, judged=True)
    old = replace(old, wrong_example="no")
    assert (old.ok, old.unjudged, old.throughput_rps) == (0, 340, 0)


@pytest.mark.parametrize("threads", [1, 3])
def test_failures_are_counted_by_their_own_messages(threads):
    seen = numbered(
        lambda n: reply(b"cause %d" % min(n, 40), 500), Load(3, requests=100, threads=threads)
    )
    counts = {failure.message: failure.count for failure in seen.failures}
    assert counts == {f"cause {n}": 1 for n in range(40)} | {"cause 40": 60}
    assert sorted(sample.failure_message for sample in seen.samples) == sorted(
        f"cause {min(n, 40)}" for n in range(100)
    )


def test_messages_that_never_repeat_take_bounded_room_and_no_others_count():
    seen = numbered(lambda n: reply(b"request %d" % n, 500), Load(4, requests=1000, threads=2))
    rest, *named = seen.failures
    assert (rest.message.startswith(VARIOUS), rest.count) == (True, 900)
    assert [failure.count for failure in named] == [1] * 100


def test_a_table_names_the_commonest_messages_of_each_code():
    failures = [Failure("rejected", code, str(n), n) for n in range(1, 5) for code in "ab"]
    shown = [(it.message, it.count) for it in merge_failures(failures, 1) if it.code == "a"]
    assert shown == [(f"{VARIOUS}3", 6), ("4", 4)]


def test_one_burst_of_requests_does_not_make_the_generator_busy():
    with http_server.serve(http_server.after(0.5)) as server:
        found = servemark.load(server.url, concurrency=4, requests=4)
    assert found["generator"]["busy_share"] < 0.5

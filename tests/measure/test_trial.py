"""`run`, `load`, `capacity` and `ghz` measure in one way."""

import itertools
import json
import sqlite3
import threading
import zlib
from dataclasses import replace

import numpy as np
import pytest
from support import cli, http_server
from support.http_server import reply

import servemark
from servemark.core.wire import Request, parse_url
from servemark.measure.server import nameless, running_at
from servemark.measure.trial import measure
from servemark.measure.workload import Workload
from servemark.records import store
from servemark.records.load import Load
from servemark.records.measured import Usage
from servemark.records.objective import Objective

PLAIN = Workload("http", [Request(b"1"), Request(b"2")], "http")
JUDGED = replace(PLAIN, judge=lambda index, body: None if int(body) == index + 1 else "it is off")


async def echo(request, writer):
    return reply(request.body)


def at(server, workload=PLAIN, **more):
    endpoints = [parse_url(server.url)]
    return running_at(endpoints, nameless(endpoints, workload), **more)


@pytest.mark.parametrize("exhaustive", [False, True])
def test_a_wrong_answer_before_the_load_fails_the_trial(exhaustive):
    numbers = itertools.count()

    async def wrong_at_first(request, writer):
        return reply(b"0" if next(numbers) == 0 else request.body)

    with http_server.serve(wrong_at_first) as server:
        trial = measure(at(server), replace(JUDGED, exhaustive=exhaustive), Load(2, duration_s=0.2))
    [seen] = trial.measurements
    assert (trial.status, trial.wrong_before_load, seen.wrong) == ("failed", 1, 0)
    assert trial.reason.startswith("wrong answers; request")


def test_a_counted_load_sends_its_count_and_no_more():
    with http_server.serve(echo) as server:
        trial = measure(at(server), JUDGED, Load(2, requests=30))
    assert (trial.status, trial.measurements[0].verified, len(server.requests)) == ("ok", 30, 30)


def test_failures_of_someones_endpoint_are_counted_and_do_not_stop_the_load():
    async def refuses_two(request, writer):
        return reply(request.body, 200 if request.body == b"1" else 500)

    with http_server.serve(refuses_two) as server:
        trial = measure(at(server), JUDGED, Load(1, duration_s=0.2))
        with pytest.raises(servemark.ServemarkError, match="verification failed: HTTP 500"):
            measure(at(server), replace(JUDGED, exhaustive=True), Load(1, duration_s=0.2))
    [seen] = trial.measurements
    assert trial.status == "ok"
    assert abs(seen.ok - seen.failed) <= 1


def test_a_server_that_stops_taking_connections_fails_the_trial():
    with http_server.serve(echo) as server:

        def stop_it(live):
            if live.replied > 10:
                threading.Thread(target=server.stop).start()

        trial = measure(at(server), PLAIN, Load(2, duration_s=2), watch=stop_it)
    assert trial.status == "failed"
    assert "stopped taking connections" in trial.reason


def test_a_search_records_usage_and_ends_at_a_wrong_answer():
    def usage(at_s):
        return Usage(at_s, at_s / 2, 1000)

    goal, load = Objective(50, 60), Load(duration_s=0.3)
    with http_server.serve(http_server.slots(1, 0.005)) as server:
        trial = measure(at(server, usage=usage), PLAIN, load, goal)
        wrong = measure(at(server), replace(PLAIN, judge=lambda *_: "off"), load, goal)
    assert trial.capacity.rps and trial.usage
    assert (wrong.status, wrong.capacity) == ("failed", None)


def test_repetitions_into_one_folder_draw_new_arrivals(tmp_path):
    with http_server.serve() as server:
        for _ in range(2):
            servemark.load(server.url, rate=200, arrivals="poisson", requests=100, out=tmp_path)
    first, second = (
        np.diff([sample.start_ns for sample in trial.measurements[0].samples])
        for trial in store.read(tmp_path).trials
    )
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.4


def test_a_body_is_no_tensor_and_a_folder_that_called_it_one_gains_repetitions(tmp_path):
    with http_server.serve() as server:
        servemark.load(server.url, requests=5, out=tmp_path)
        db = sqlite3.connect(tmp_path / store.FILE)
        with db:
            stored = "SELECT rowid, zlib_json FROM records WHERE kind IN ('run', 'trial')"
            for row, blob in db.execute(stored).fetchall():
                text = zlib.decompress(blob).replace(b'"payload":"body"', b'"payload":"tensor"')
                assert "tensor" in json.dumps(json.loads(text))
                update = "UPDATE records SET zlib_json = ? WHERE rowid = ?"
                db.execute(update, (zlib.compress(text), row))
        db.close()
        servemark.load(server.url, requests=5, out=tmp_path)
    trials = cli.report(tmp_path)["trials"]
    assert [(it["payload"], it["repetition"]) for it in trials] == [("body", 0), ("body", 1)]

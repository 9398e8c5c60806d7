"""Requests that differ each time, conversations, and calls that send several messages."""

import base64
import json
import time
import uuid
from dataclasses import replace

import pytest
from support import grpc_server, http_server
from support.http_server import reply

from servemark.core.blanks import (
    Answer,
    Base64,
    Letters,
    Number,
    Random,
    Script,
    Sized,
    Uuid,
    Words,
)
from servemark.core.delivery import Delivery, Streaming, Uploads
from servemark.core.wire import Request, parse_url
from servemark.engine.job import Job
from servemark.engine.run import send
from servemark.records.load import Load

WORDS = tuple(f"w{n} " for n in range(1000))


def sent(pieces, load, **delivery):
    request = Request(b"", script=Script((pieces,), (("x-id", (Uuid(0),)),)))
    with http_server.serve() as server:
        send(Job([parse_url(server.url)], [request], load, delivery=Delivery(**delivery)))
    return server.requests


@pytest.mark.parametrize("load", [Load(7, requests=300), Load(rate=3000, requests=300)])
def test_numbers_and_ids_are_unique_across_threads(load):
    seen = sent((Number("call"), b" ", Uuid(0), b" ", Uuid(1)), replace(load, threads=3))
    numbers, ids, others = zip(*(it.body.decode().split() for it in seen), strict=True)
    assert sorted(map(int, numbers)) == list(range(300))
    assert list(ids) == [it.headers["x-id"] for it in seen]
    assert len({*ids, *others}) == 600
    assert {uuid.UUID(it).version for it in ids} == {4}


def test_each_kind_of_blank_is_filled():
    pieces = (
        Number("worker"),
        Number(Random(1, -2, 2), (("mul", 10), ("add", 1))),
        Number("time", (("div", 10**9),)),
        Base64(
            (Sized((Letters(2, "ab", 2, 3), Number("call", (("mod", 1), ("add", 300)), "varint"))),)
        ),
    )
    seen = sent(tuple(it for piece in pieces for it in (piece, b" ")), Load(3, requests=200))
    workers, drawn, seconds, packed = zip(*(it.body.split() for it in seen), strict=True)
    assert ({*map(int, workers)}, {*map(int, drawn)}) == ({0, 1, 2}, {-19, -9, 1, 11})
    assert int(seconds[0]) == pytest.approx(time.time(), abs=60)
    inner = {*map(base64.b64decode, packed)}
    assert len(inner) == 4 + 8
    assert all(it[0] == len(it) - 1 and it.endswith(b"\xac\x02") for it in inner)


def test_words_are_fresh_in_each_call_and_load_unless_shared():
    def prompts():
        pieces = (Words(1, 8, shared=True), b"|", Words(1, 8))
        return [it.body.split(b"|") for it in sent(pieces, Load(1, requests=20), words=WORDS)]

    prefixes, rests = zip(*prompts(), *prompts(), strict=True)
    assert (len({*prefixes}), len({*rests})) == (2, 40)


def test_a_conversation_repeats_its_questions_and_the_servers_answers():
    async def answer(request, writer):
        text = f'"{len(json.loads(request.body))}"\n'
        return reply(json.dumps({"response": text, "done": True}).encode())

    first = (b'["', Words(0, 5), b'"')
    second = (*first, b',"', Answer(0), b'","', Words(1, 5), b'"')
    requests = [
        Request(b"", script=Script(((*first, b"]"),)), next=1),
        Request(b"", script=Script(((*second, b"]"),))),
    ]
    delivery = Delivery(Streaming("ollama"), words=WORDS, transcripts=5)
    with http_server.serve(answer) as server:
        [seen] = send(
            Job([parse_url(server.url)], requests, Load(1, requests=12), delivery=delivery)
        )
    bodies = [json.loads(it.body) for it in server.requests]
    assert [it[:2] for it in bodies[1::2]] == [[*it, '"1"\n'] for it in bodies[::2]]
    assert len({it[0] for it in bodies}) == 6
    assert len(seen.transcripts) == 5
    for it in seen.transcripts:
        assert json.loads(it.body) in bodies
        assert json.loads(it.reply) == [f'"{1 + 2 * it.request}"\n', "", ""]


@pytest.mark.parametrize(
    ("uploads", "compress", "counts"),
    [
        (Uploads(), False, {2}),
        (Uploads(count=5, interval_s=0.02), True, {5}),
        (Uploads(count=1000, interval_s=0.1, duration_s=0.25), False, {1, 2, 3}),
    ],
)
def test_a_call_sends_its_messages_in_turn(uploads, compress, counts):
    calls = []

    def gather(messages, context):
        calls.append(list(messages))
        return b""

    messages = (b"a" * 70_000, b"")
    request = Request(b"", script=Script(tuple((it,) for it in messages)))
    delivery = Delivery(uploads=uploads, compress=compress)
    with grpc_server.serve(gather, shape="stream_unary") as address:
        endpoint = parse_url(f"grpc://{address}/a.B/C")
        [seen] = send(
            Job([endpoint], [request], Load(3, requests=6, connections=1), delivery=delivery)
        )
    assert seen.ok == len(calls) == 6
    assert all(len(it) in counts and it == list(messages * 3)[: len(it)] for it in calls)
    assert seen.latency.min_ns >= 1e9 * (uploads.duration_s or 4 * uploads.interval_s)
    assert (seen.bytes_out < 70_000) == compress


def test_levels_change_how_many_are_in_flight():
    with http_server.serve(http_server.after(0.05)) as server:
        load = Load(6, duration_s=1.5, threads=2, levels=((0, 2), (0.5, 0), (1, 6)))
        [seen] = send(Job([parse_url(server.url)], [Request(b"")], load))
    starts = [sample.start_ns / 1e9 for sample in seen.samples]
    assert 1 <= sum(it < 0.5 for it in starts) <= 20
    assert (sum(0.501 < it < 1 for it in starts), seen.peak_in_flight) == (0, 6)


@pytest.mark.parametrize("load", [Load(4, requests=40), Load(rate=50, requests=40)])
def test_a_level_below_the_number_of_threads_loses_no_request(load):
    with http_server.serve() as server:
        load = replace(load, threads=2, levels=((0, 1),))
        [seen] = send(Job([parse_url(server.url)], [Request(b"")], load))
    assert (seen.ok, seen.peak_in_flight) == (40, 1)

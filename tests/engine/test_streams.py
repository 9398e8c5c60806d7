"""The events of a stream, timed as they are read."""

import asyncio
import itertools
import json
import time

import grpc
import pytest
from support import cli, grpc_server, http_server, llm_server

import servemark


def chunked(*steps, media="text/event-stream", ends=True):
    """Each step is bytes to send, or seconds to wait."""

    async def handler(request, writer):
        head = f"HTTP/1.1 200 OK\r\ncontent-type: {media}\r\ntransfer-encoding: chunked\r\n\r\n"
        writer.write(head.encode())
        for step in steps:
            if isinstance(step, bytes):
                writer.write(b"%x\r\n%s\r\n" % (len(step), step))
            else:
                await asyncio.sleep(step)
        return b"0\r\n\r\n" if ends else None

    return handler


def load(handler, **options):
    with http_server.serve(handler) as server:
        return servemark.load(server.url, **{"requests": 4, "stream": True, **options})


TOKEN = b"data: a\n\n"


@pytest.mark.parametrize(
    ("media", "event"),
    [("text/event-stream", TOKEN), ("application/x-ndjson", b'{"t": 1}\n'), ("text/plain", b"a")],
)
def test_the_first_event_and_the_gaps_are_timed_apart(media, event):
    found = load(chunked(0.2, event, 0.05, event, 0.4, event, 0.3, media=media))
    stream = found["stream"]
    assert (stream["chunks"], stream["token_source"], found["ok"]) == (12, "chunks", 4)
    assert 200 <= stream["ttft_ms"]["min"] < found["latency_ms"]["min"] - 600
    assert stream["gap_ms"]["min"] < 200 < stream["stall_ms"]["min"]
    assert stream["tpot_ms"]["mean"] == pytest.approx(stream["gap_ms"]["mean"], rel=1e-3)


def test_a_server_that_buffers_is_flagged_and_its_first_event_is_late():
    found = load(chunked(0.3, TOKEN * 20))
    assert "buffered" in found["flags"]
    assert found["stream"]["ttft_ms"]["min"] >= 300


@pytest.mark.parametrize("limit", ["speed.p90>20", "gap.p99<1s", "stall.p50<1s"])
def test_a_buffered_stream_has_no_pace_and_so_keeps_to_no_limit_on_it(limit):
    with http_server.serve(chunked(0.3, TOKEN * 20)) as server:
        shown = cli.run("load", server.url, "-n", 4, "--stream", "--slo", limit, "--json", status=1)
    found = json.loads(shown.stdout)
    assert (found["ok"], found["goodput_rps"]) == (4, 0)
    assert found["stream"]["tpot_ms"]["p50"] is None


@pytest.mark.parametrize(
    ("handler", "kind"),
    [
        (
            chunked(TOKEN, b'data: {"error": "out of memory"}\n\n', b"data: [DONE]\n\n"),
            "stream-error",
        ),
        (chunked(TOKEN, b"event: error\ndata: no\n\n", ends=False), "stream-error"),
        (chunked(b": hello\n\n", b"data: [DONE]\n\n"), "stream-error"),
        (chunked(TOKEN, ends=False), "truncated"),
        (chunked(TOKEN, b"data: half"), "truncated"),
        (chunked(TOKEN, 5), "timeout"),
    ],
    ids=["error", "error and cut", "empty", "cut", "half an event", "silence"],
)
def test_a_broken_stream_is_a_failure(handler, kind):
    found = load(handler, silence="1s")
    assert (found["ok"], found["failed"], found["stream"]["output_tokens"]) == (0, {kind: 4}, 0)


def test_silence_is_counted_from_the_last_event():
    assert load(chunked(*[TOKEN, 0.2] * 8), silence="1s")["ok"] == 4


@pytest.mark.parametrize(
    ("slo", "met"),
    [
        ("ttft.p99<300ms", True),
        ("ttft.p99<300ms,stall.p99<300ms", False),
        ("gap.p50<300ms,tpot.p99<1s", True),
        ("gap.p90<300ms", False),
        ("p99<300ms", False),
    ],
)
def test_goodput_counts_the_streams_that_keep_to_every_limit(slo, met):
    found = load(chunked(TOKEN, 0.01, TOKEN, 0.01, TOKEN, 0.01, TOKEN, 0.6, TOKEN), slo=slo)
    assert found["objective"]["met"] == met
    assert found["goodput_rps"] == (found["throughput_rps"] if met else 0)


def test_an_objective_on_streams_needs_them():
    done = cli.run("load", "http://127.0.0.1:9", "--slo", "ttft.p99<1s", status=2)
    assert "--stream" in done.stderr


def test_the_messages_of_a_grpc_stream_are_its_events():
    def answer(body, context):
        for _ in range(3):
            time.sleep(0.1)
            yield b"x" * 40_000
        if body:
            context.abort(grpc.StatusCode.INTERNAL, "it broke")

    with grpc_server.serve(answer, shape="unary_stream") as address:
        url = f"grpc://{address}/a.B/C"
        whole, broken = (
            servemark.load(url, body=it, requests=4, stream=True) for it in (b"", b"x")
        )
        unasked = servemark.load(url, requests=1)
    assert whole["stream"]["chunks"] == 12
    assert 100 <= whole["stream"]["ttft_ms"]["min"] < whole["latency_ms"]["min"] - 100
    assert broken["failed"] == {"server-error": 4}
    assert "--stream" in unasked["failures"][0]["message"]


def chunk(text=None, finish=None, **more):
    choices = [] if more else [{"delta": {"content": text}, "finish_reason": finish}]
    return f"data: {json.dumps({'choices': choices, **more})}\n\n".encode()


@pytest.mark.parametrize(
    ("texts", "usage", "gaps", "tokens"),
    [
        (["a", "b", "", "", ""], {"completion_tokens": 5}, 4, 5),
        (["a", "b", "", "", ""], {"completion_tokens": 2}, 1, 2),
        (
            ["a", "b", "c"],
            {"completion_tokens": 103, "completion_tokens_details": {"reasoning_tokens": 100}},
            2,
            3,
        ),
        (["abcde"], {"completion_tokens": 5}, None, None),
    ],
    ids=["tokens without text", "chunks without tokens", "hidden reasoning", "one chunk"],
)
def test_tpot_divides_a_time_by_the_tokens_that_came_in_it(texts, usage, gaps, tokens):
    steps = [step for text in texts for step in (0.3, chunk(text))]
    handler = chunked(chunk(""), *steps, chunk(finish="length"), chunk(usage=usage))
    stream = load(handler, protocol="openai-chat", model_name="m")["stream"]
    right = gaps and pytest.approx(300 * gaps / (tokens - 1), rel=0.5)
    assert (stream["tpot_ms"]["p50"], stream["output_tokens"]) == (
        right,
        4 * usage["completion_tokens"],
    )


def chat(*steps, **options):
    return load(chunked(*steps), protocol="openai-chat", model_name="m", **options)


@pytest.mark.parametrize(
    ("wait_s", "tokens", "tpot_ms"),
    [(1.6, 11, 200), (0, 11, 40), (1.6, 3, 200), (1.6, 4, 133)],
    ids=["tokens that are not sent", "several in a chunk", "a slow end", "and an end token"],
)
def test_the_wait_for_the_finish_is_timed_only_if_tokens_explain_it(wait_s, tokens, tpot_ms):
    answer = (chunk("a"), 0.2, chunk("b"), 0.2, chunk("c"), wait_s, chunk(finish="length"))
    found = chat(*answer, chunk(usage={"completion_tokens": tokens}))
    assert found["stream"]["tpot_ms"]["p50"] == pytest.approx(tpot_ms, rel=0.4)


def test_a_word_after_long_hidden_reasoning_is_not_a_buffered_stream():
    usage = {"completion_tokens": 101, "completion_tokens_details": {"reasoning_tokens": 100}}
    assert "buffered" not in chat(0.3, chunk("Yes", "stop") + chunk(usage=usage))["flags"]


def test_empty_chunks_end_a_silence_only_once_the_answer_has_begun():
    empty, end = [0.1, chunk("")] * 12, chunk(finish="length")
    assert chat(chunk("a"), *empty, end, silence=0.7)["ok"] == 4
    assert chat(*empty, chunk("a"), end, silence=0.7)["failed"] == {"timeout": 4}


@pytest.mark.parametrize("reason", ["abort", "timeout", "insufficient_system_resource"])
def test_an_answer_that_the_server_gave_up_is_a_failure(reason):
    assert chat(chunk("a"), chunk(finish=reason))["failed"] == {"stream-error": 4}


def test_a_request_with_no_word_of_cached_tokens_counts_as_having_none():
    turns = itertools.count()

    def one_hit_in_four(request, writer):
        hit = {"prompt_tokens_details": {"cached_tokens": 800}} if next(turns) % 4 == 0 else {}
        usage = chunk(usage={"prompt_tokens": 1000, "completion_tokens": 1, **hit})
        return chunked(chunk("a"), chunk(finish="stop"), usage)(request, writer)

    found = load(one_hit_in_four, protocol="openai-chat", model_name="m")
    assert found["stream"]["per_request"]["cached_tokens"] == 200


STAGES = ["10:400ms", "0:200ms", "20:400ms"]


@pytest.mark.parametrize("threads", [1, 2])
def test_each_stage_has_the_times_of_the_streams_that_were_due_in_it(threads, tmp_path):
    arrivals = itertools.count()

    def slower_from_the_fifth(request, writer):
        slow = next(arrivals) >= 4
        return chunked(0.9 * slow, TOKEN, 0.01 + 0.6 * slow, TOKEN)(request, writer)

    given = {"stage": STAGES, "arrivals": "constant", "threads": threads, "out": tmp_path}
    found = load(slower_from_the_fifth, requests=None, **given)
    assert [it["ok"] for it in found["stages"]] == [4, 0, 8]
    quick, pause, slow = (it["stream"] for it in found["stages"])
    for name, least_ms in {"ttft_ms": 900, "tpot_ms": 500, "gap_ms": 500, "stall_ms": 500}.items():
        assert quick[name]["max"] < least_ms <= slow[name]["min"]
        assert (quick[name]["min"], slow[name]["max"]) == (
            found["stream"][name]["min"],
            found["stream"][name]["max"],
        )
        assert pause[name]["p50"] is None
    assert cli.report(tmp_path)["trials"][0]["stages"] == found["stages"]
    assert "Streams by stage" in cli.run("report", tmp_path, "--format", "markdown").stdout


def test_replies_that_come_whole_give_a_stage_no_stream_times():
    with llm_server.serve() as server:
        found = servemark.load(server.url, protocol="openai-chat", stream=False, stage=STAGES)
    assert found["ok"]
    assert [it["stream"] for it in found["stages"]] == [None] * 3

import asyncio
import itertools
import json
import time
import uuid

import pytest
from support import cli, grpc_server, http_server, llm_server
from support.http_server import after, reply

import servemark
from servemark.analysis import gate
from servemark.analysis.judging import Limits
from servemark.records.objective import parse_slo
from servemark.results import overview


def ab(first, second, **options):
    with http_server.serve(first) as a, http_server.serve(second) as b:
        return servemark.ab(a.url, b.url, **options), a, b


def verdicts(result):
    return {it["metric"]: it["verdict"] for it in result["comparisons"]}


def answering(answer):
    async def handler(request, writer):
        found = answer(json.loads(request.body or "{}"))
        return reply(json.dumps(found).encode(), 500 if found is None else 200)

    return handler


BODIES = [b'{"x": %d}' % n for n in range(20)]
BRIEF = {"requests": 4, "rounds": 2, "concurrency": 1}


def test_both_get_the_same_requests_in_a_balanced_order():
    result, a, b = ab(after(0), after(0), body=BODIES, requests=24, concurrency=1)
    assert (result["a"]["sent"], result["b"]["sent"], result["rounds"]) == (24, 24, 6)
    for server in (a, b):
        assert [it.body for it in server.requests[20:]] == [*BODIES, *BODIES[:4]]
    sent = sorted((it.at, name) for name, side in (("A", a), ("B", b)) for it in side.requests[20:])
    assert "".join(name for _, name in sent[::4]) == "ABBA" * 3
    assert result["answers"].items() >= {"compared": 20, "different": 0, "share": 0}.items()
    assert verdicts(result).keys() == {"throughput_rps", "p50", "p99", "ok_share"}


@pytest.mark.parametrize(
    "load",
    [
        {"concurrency": 4, "duration": 0.6},
        {"requests": 96},
        {"rate": 100, "duration": 0.6},
        {"stage": ["100:50ms", "200:50ms"]},
    ],
)
def test_a_slower_version_fails_under_any_load(load):
    result, *_ = ab(after(0.01), after(0.06), **load)
    assert (result["verdict"], result["passed"]) == ("failed", False)
    p50 = [it for it in result["comparisons"] if it["metric"] == "p50"]
    assert len(p50) == (3 if "stage" in load else 1)
    assert p50[0]["run"] >= 60
    assert p50[0]["run"] == pytest.approx(result["b"]["latency_ms"]["p50"], rel=0.01)


def test_grpc_versions_are_compared_by_their_speed_and_their_bytes():
    def slower(body, context):
        time.sleep(0.06)
        return body.replace(b"19", b"20")

    with grpc_server.serve() as a, grpc_server.serve(slower) as b:
        urls = (f"grpc://{address}/a.B/C" for address in (a, b))
        result = servemark.ab(*urls, body=BODIES, requests=96)
    assert (result["a"]["ok"], result["b"]["ok"], result["verdict"]) == (96, 96, "failed")
    assert (result["answers"]["compared"], result["answers"]["different"]) == (20, 1)


def test_a_trace_is_replayed_whole_in_each_round(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("time\n0\n0.01\n0.02\n0.05\n")
    result, *_ = ab(after(0), after(0), trace=trace, rounds=2)
    assert (result["a"]["sent"], result["b"]["sent"]) == (8, 8)


def test_too_little_load_is_inconclusive_and_stops_only_a_strict_build():
    with http_server.serve() as a, http_server.serve() as b:
        shown = cli.run("ab", a.url, b.url, "-n", 2, "--strict", status=1).stdout
        assert servemark.ab(a.url, b.url, requests=2)["passed"]
    assert shown.startswith("### Inconclusive")
    assert "too few requests or rounds" in shown


def test_more_errors_fail_and_a_version_that_never_answers_stops_the_rounds():
    turns = itertools.count(1)
    flaky = answering(lambda _: {} if next(turns) % 10 else None)
    result, *_ = ab(answering(lambda _: {}), flaky, requests=300, concurrency=2)
    assert verdicts(result)["ok_share"] == "regression"
    assert result["answers"]["different"] == 0
    result, *_ = ab(after(0), answering(lambda _: None), requests=300, concurrency=2)
    assert (verdicts(result), result["rounds"]) == ({"throughput_rps": "now fails"}, 2)
    assert "HTTP 500" in result["warnings"][0]
    assert "B fails with HTTP 500" in result["answers"]["examples"][0]["difference"]


def test_a_changed_answer_is_told_from_a_field_that_always_changes():
    def version(changed):
        return answering(
            lambda it: {
                "id": uuid.uuid4().hex,
                "rows": [{"at": uuid.uuid4().hex, "y": it["x"] + changed * (it["x"] in (3, 7))}],
                "score": 0.5 + changed * 1e-9,
            }
        )

    given = {"body": BODIES * 2, "tolerance": 1e-6, **BRIEF}
    answers = ab(version(0), version(1), **given)[0]["answers"]
    assert (answers["compared"], answers["different"], answers["unsteady"]) == (20, 20, 18)
    assert answers["unsteady_fields"] == ["id", "rows[*].at"]
    assert answers["examples"][0] == {
        "request": 'Request 4 {"x": 3}',
        "difference": "reply.rows[0].y is 4, not 3",
    }
    for max_loss, passed in ((None, True), ("10%", True), ("9%", False)):
        ignore = answers["unsteady_fields"]
        result, *_ = ab(version(0), version(1), ignore=ignore, max_loss=max_loss, **given)
        assert (result["answers"]["different"], result["passed"]) == (2, passed)


def test_a_secret_that_a_server_echoes_is_not_shown():
    async def echo(request, writer):
        return reply(json.dumps({"ok": request.headers["x-key"]}).encode())

    result, *_ = ab(after(0), echo, headers={"x-key": "hunter2hunter2"}, **BRIEF)
    assert result["answers"]["different"] == 1
    assert "hunter2" not in json.dumps(result)


def test_model_servers_are_compared_by_their_outputs(tmp_path):
    def server(scores):
        def answer(request):
            tensor = {"name": "x", "datatype": "FP32", "shape": [-1, 2]}
            if not request:
                return {"name": "model", "inputs": [tensor], "outputs": [tensor]}
            output = {**tensor, "shape": [1, 2], "data": scores}
            return {"id": uuid.uuid4().hex, "outputs": [output]}

        return answering(answer)

    (data := tmp_path / "rows.csv").write_text("1,2\n3,4\n5,6\n")

    def found(scores):
        given = {"protocol": "oip-json", "data": data, **BRIEF}
        result, *_ = ab(server([0.8, 0.2]), server(scores), **given)
        return [result["answers"][key] / result["answers"]["compared"] for key in keys]

    keys = "different", "rescored"
    assert [found(it) for it in ([0.80001, 0.2], [0.7, 0.3], [0.3, 0.7])] == [
        [0, 0],
        [0, 1],
        [1, 0],
    ]


def test_llms_get_fresh_prompts_of_one_length_and_are_compared_as_streams():
    slower = {"ttft_s": 0.08, "gap_s": 0.001, "version": "b"}
    with llm_server.serve(ttft_s=0.005, gap_s=0.001) as a, llm_server.serve(**slower) as b:
        result = servemark.ab(
            *(a.url, f"{b.url}/v1"),
            protocol="openai-chat",
            concurrency=4,
            requests=24,
            check_answers=3,
            slo="ttft.p50<70ms",
        )
    assert verdicts(result).keys() >= {"ttft.p50", "ttft.p99", "tpot.p50", "tokens_per_s"}
    assert verdicts(result)["ttft.p50"] == "regression"
    missed = [it for it in result["comparisons"] if it["verdict"] in gate.FAILING]
    assert "ttft.p50 < 70 ms" in missed[-1]["trial"]
    assert len(set(b.prompts[-24:])) == 24
    assert not set(a.prompts[-24:]) & set(b.prompts[-24:]), "one would warm the other's cache"
    assert {len(it.split()) for it in a.prompts[-24:] + b.prompts[-24:]} == {128}
    assert {body["temperature"] for body in b.bodies} == {0}
    expected = {"compared": 3, "different": 3, "unsteady": 0, "median_divergence": 45}
    assert result["answers"].items() >= expected.items()
    assert verdicts(result)["ok_share"] == "within threshold"


def test_prompts_that_only_b_fails_are_different_answers():
    with llm_server.serve() as a, llm_server.serve(fault="http-500") as b:
        given = ("--protocol", "openai-chat", "--check-answers", 3, "--max-loss", "0%", "-n", 4)
        shown = cli.run("ab", a.url, b.url, *given, status=1).stdout
    assert "3 of 3" in shown
    assert "B fails with HTTP 500" in shown


def test_lines_without_an_expected_reply_are_compared_beside_those_with_one(tmp_path):
    lines = [{"path": "/a", "body": {}, "expect": {"y": 0}}, {"path": "/b", "body": {"x": 1}}]
    (bodies := tmp_path / "mix.jsonl").write_text("\n".join(map(json.dumps, lines)))
    old, new = (answering(lambda it, y=y: {"y": y * len(it)}) for y in (1, 2))
    result, *_ = ab(old, new, bodies=bodies, max_loss="0%", **BRIEF)
    assert (result["answers"]["compared"], result["answers"]["different"]) == (2, 1)
    assert result["verdict"] == "failed"


def test_a_change_is_not_put_down_to_replies_that_vary_in_no_field():
    def saying(word):
        async def handler(request, writer):
            return reply(f"{uuid.uuid4()} {word}".encode())

        return handler

    answers = ab(saying("cat"), saying("dog"), **BRIEF)[0]["answers"]
    assert (answers["different"], answers["unsteady"]) == (1, 0)
    assert "A's own replies vary too" in answers["examples"][0]["difference"]


@pytest.mark.parametrize(("width", "different"), [(8, 0), (9, 20)])
def test_embeddings_are_compared_as_numbers(width, different):
    with llm_server.serve() as a, llm_server.serve(width=width) as b:
        answers = servemark.ab(a.url, b.url, protocol="openai-embeddings", **BRIEF)["answers"]
    assert (answers["compared"], answers["different"]) == (20, different)


def test_a_slow_route_is_named(tmp_path):
    async def slow_search(request, writer):
        await asyncio.sleep(0.08 * (request.path == "/search"))
        return reply()

    lines = [{"method": "GET", "path": path} for path in ("/a", "/a", "/search")]
    (bodies := tmp_path / "mix.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result, *_ = ab(after(0), slow_search, bodies=bodies, requests=72, concurrency=12)
    [search] = [it for it in result["comparisons"] if "/search" in it["trial"]]
    assert search["run"] >= 80
    assert search["verdict"] in ("regression", "not clear")


def test_stored_streams_and_stages_are_compared_and_held_to_an_objective(tmp_path):
    load = {"protocol": "openai-chat", "stage": ["100:50ms", "200:50ms"]}
    for name, ttft_s, slo in (("base", 0, None), ("new", 0.06, "ttft.p50<50ms")):
        with llm_server.serve(ttft_s=ttft_s, gap_s=0.001) as server:
            servemark.load(server.url, slo=slo, out=tmp_path / name, **load)
    base, new = overview(tmp_path / "base"), overview(tmp_path / "new")
    compared = gate.compare(base, new, Limits(0.1))
    figures = {change.metric: change for change in compared.changes}
    assert figures["ttft.p50"].after >= 60
    assert figures.keys() >= {"tpot.p99", "tokens_per_s"}
    assert sum("stage 2 (200 req/s" in change.name for change in compared.changes) == 1
    assert [it.metric for it in compared.having(*gate.FAILING)] == ["objective"]
    assert not gate.compare(base, new, Limits(0.1), goal=parse_slo("ttft.p50<1m")).stops_a_build
    with pytest.raises(servemark.InputError, match="goodput is counted during a load"):
        gate.compare(base, new, Limits(0.1), goal=parse_slo("p99<1s,goodput>1"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"rounds": 0}, "number of rounds"), ({"ignore": "a..b"}, "not a field"), ({}, "other gRPC")],
)
def test_bad_options_are_refused_before_any_request(options, message):
    with http_server.serve() as a, pytest.raises(servemark.InputError, match=message):
        servemark.ab(a.url, a.url.replace("http", "grpc"), **options)
    assert not a.requests


def test_a_few_requests_without_an_error_leave_the_share_of_errors_in_doubt():
    with http_server.serve() as a, http_server.serve() as b:
        shown = cli.run("ab", a.url, b.url, "-n", 12, "-c", 1).stdout
    [row] = [line for line in shown.splitlines() if "answered rightly" in line]
    assert "0.739-1.35" in row
    assert "every comparison could see" not in shown


def test_servers_that_keep_up_with_a_rate_are_not_called_overloaded():
    result, *_ = ab(after(0), after(0), rate=40, requests=24, rounds=3)
    assert not [it for it in result["warnings"] if it.startswith("overloaded")]

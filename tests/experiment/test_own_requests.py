"""Experiments whose servers are sent the user's own bodies, or prompts, with no model."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import http_server, llm_server
from support.http_server import reply

import servemark
from servemark import results
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.report import export

TESTS = Path(__file__).parents[1]


def endpoint(url, keys=""):
    return f'[[deployment]]\nstack = "endpoint"\nurl = "{url}"\n{keys}\n'


def run(folder, text, **options):
    (folder / "e.toml").write_text(f"repeat = 1\n{text}")
    servemark.run(folder / "e.toml", out=folder / "out", quiet=True, **options)
    overview = results.overview(folder / "out")
    results.document(overview)
    return overview, export.as_json(overview)["trials"]


def plan(folder, text, **options):
    (folder / "e.toml").write_text(text)
    return make_plan(str(folder / "e.toml"), Options(**options))


async def scored(request, writer):
    return reply(json.dumps({"id": request.at, "score": 0.5000001}).encode())


@pytest.mark.parametrize("shared", [False, True])
def test_bodies_are_sent_and_judged_wherever_the_keys_stand(shared, tmp_path):
    (tmp_path / "bodies.jsonl").write_text('{"x": 1}\n{"x": 2}\n')
    (tmp_path / "right.json").write_text('{"id": 0, "score": 0.5}')
    keys = (
        'bodies = "bodies.jsonl"\nexpect = "right.json"\nignore = "id"\ntolerance = 1e-3\n'
        'method = "PUT"\nconcurrency = [1, 3]\nrequests = 10\nslo = "p99<1m"\n'
    )
    with http_server.serve(scored) as server:
        url = f"{server.url}/score"
        text = f"[load]\n{keys}{endpoint(url)}" if shared else endpoint(url, keys)
        overview, trials = run(tmp_path, text)
    assert [(it["sent"], it["verified"], it["ok"]) for it in trials] == [(10, 10, 10)] * 2
    assert {(it.method, it.path) for it in server.requests} == {("PUT", "/score")}
    assert sorted(json.loads(it.body)["x"] for it in server.requests) == [1] * 10 + [2] * 10
    assert overview.passed and overview.run.answers is None


def test_a_missed_objective_or_a_wrong_answer_fails_the_run(tmp_path):
    (tmp_path / "right.json").write_text('{"ok": false}')
    with http_server.serve(http_server.after(0.01)) as server:
        for n, keys in enumerate(['slo = "p50<1ms"', 'expect = "../right.json"']):
            (folder := tmp_path / str(n)).mkdir()
            overview, _ = run(folder, endpoint(server.url, f"requests = 3\n{keys}"))
            assert not overview.passed


def test_stages_a_trace_and_a_form(tmp_path):
    (tmp_path / "times.csv").write_text("timestamp\n" + "".join(f"{n}\n" for n in range(7)))
    (tmp_path / "cat.png").write_bytes(b"not really")
    keys = 'stage = ["20:500ms", "20:500ms"]\ntrace = "times.csv"\nspeed = 20\n'
    with http_server.serve() as server:
        _, trials = run(tmp_path, endpoint(server.url, keys + 'form = { file = "@cat.png" }'))
    assert [it["sent"] for it in trials] == [20, 7]
    assert len(server.requests) == 27
    assert all(b"not really" in it.body for it in server.requests)


def test_two_endpoints_take_turns(tmp_path):
    load = '[load]\nconcurrency = 2\nduration = "1s"\nwarmup = "100ms"\nbody = { x = 1 }\n'
    with http_server.serve() as one, http_server.serve() as other:
        overview, _ = run(tmp_path, load + endpoint(one.url) + endpoint(other.url))
    first, second = overview.run.trials
    assert first.status == second.status == "ok"
    assert one.requests[0].at < other.requests[-1].at and other.requests[0].at < one.requests[-1].at
    assert {it.body for it in one.requests} == {b'{"x": 1}'}


def test_a_run_resumes_only_with_the_same_requests(tmp_path):
    (tmp_path / "body.json").write_text("[1]")
    with http_server.serve() as server:
        text = endpoint(server.url, 'body = "body.json"\nrequests = 4')
        run(tmp_path, text), run(tmp_path, text)
        (tmp_path / "body.json").write_text("[2]")
        with pytest.raises(servemark.InputError, match="list of requests"):
            run(tmp_path, text)
    assert len(server.requests) == 4


def test_prompts_sweep_an_endpoint_and_a_command(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.fspath(TESTS))
    command = [sys.executable, "-m", "support.llm_server", "port={port}", 'key="hunter2"']
    text = (
        "[load]\nconcurrency = [1, 2]\nrequests = 4\nprompt_tokens = 30\noutput_tokens = 5\n"
        f'[[deployment]]\nstack = "command"\ncommand = {json.dumps(command)}\n'
        'protocol = "openai-chat"\nheaders = { Authorization = "Bearer hunter2" }\n'
    )
    with llm_server.serve() as llm:
        _, trials = run(tmp_path, text + endpoint(llm.url, 'protocol = "ollama"'))
    assert [it["status"] for it in trials] == ["ok"] * 4
    assert {(it["ok"], it["stream"]["output_tokens"]) for it in trials} == {(4, 20)}
    assert len(set(llm.prompts)) == len(llm.prompts) >= 8


def test_the_caching_study_shares_more_and_more_of_the_prompt(tmp_path):
    keys = 'protocol = "openai-completions"\nprompt_tokens = 200\noutput_tokens = 2'
    with llm_server.serve(cache=True, prefill_s=0.0001) as llm:
        overview, _ = run(tmp_path, "[caching]\nrequests = 4\n" + endpoint(llm.url, keys))
    found = {it.setup.repeats: it.centre("cached_tokens") for it in overview.cells}
    assert found == pytest.approx({"0%": 0, "50%": 100, "90%": 180}, abs=3)
    assert {(it.setup.study, it.readings[0].seen.ok) for it in overview.cells} == {("prefix", 4)}


def test_the_command_line_overrules_a_deployments_own_load(tmp_path):
    text = endpoint("http://127.0.0.1:0", 'stage = "5:1m"\nduration = "1m"')
    [setup] = plan(tmp_path, text, concurrency=[3], duration="2s").experiment.setups
    assert (setup.load.concurrency, setup.load.duration_s, setup.load.stages) == (3, 2, ())


URL = "http://127.0.0.1:0"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ('bodies = "a"\n' + endpoint(URL), r"belongs in \[load\] or \[\[deployment\]\]"),
        (f'[load]\nurl = "{URL}"', r"belongs in \[\[deployment\]\]"),
        ('[load]\nbody = "a"\n[[deployment]]\nstack = "tonic"', "line 2: load.body: .*endpoint"),
        (endpoint(URL, 'protocol = "oip-json"\nbody = "a"'), "line 5: .*no `protocol`"),
        ('model = "qwen"\n' + endpoint(URL, 'protocol = "ollama"'), "line 1: .*`model_name`"),
        (endpoint(URL, "turns = 2"), "needs a language model's protocol"),
        (endpoint(URL, 'stage = "fast"'), "line 4: .*is not a stage"),
        (endpoint(URL, "speed = 2"), "needs a `trace`"),
        (endpoint(URL, 'bodies = "bad.jsonl"'), "line 2"),
        (endpoint(URL, 'ignore = "id"'), "need a reply to compare with"),
        (endpoint(URL, 'slo = "ttft.p99<1s"'), "is about streams"),
        (endpoint(URL, "body = {a = 1}") + endpoint(URL, "body = {a = 2}"), "own `name`"),
        (endpoint(URL, 'protocol = "ollama"\nmodel_name = "m"\nturns = 0'), "`turns` is 0"),
    ],
)
def test_a_mistake_is_named_with_its_place(text, says, tmp_path):
    (tmp_path / "bad.jsonl").write_text('{"x": 1}\n{"x": \n')
    with pytest.raises(servemark.InputError, match=says):
        plan(tmp_path, text)


def test_a_reply_written_as_a_table_is_sent_to_a_file(tmp_path):
    with pytest.raises(servemark.InputError, match="save the right reply in a file"):
        plan(tmp_path, endpoint("http://127.0.0.1:1", "expect = { y = 2 }"))

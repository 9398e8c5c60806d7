"""`load` of a language model: its protocols, and the prompts that reach it."""

import itertools
import json
import statistics
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, llm_server
from support.cluster import await_workers, scheduler_on, worker

import servemark
from servemark.catalog.llm import composing
from servemark.core.errors import InputError
from servemark.core.wire import parse_url
from servemark.measure import prompts
from servemark.records import store

GENERATING = ["openai-chat", "openai-completions", "ollama"]
KEY = "sk-test-0123456789abcdef"


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)


def load(llm, protocol="openai-chat", path="", **options):
    return servemark.load(llm.url + path, protocol=protocol, **{"requests": 6, **options})


def sizes(llm):
    return [len(prompt.split()) for prompt in llm.prompts]


@pytest.mark.parametrize("protocol", GENERATING)
def test_the_first_token_and_the_rest_are_timed_and_counted(protocol):
    with llm_server.serve(ttft_s=0.05, gap_s=0.01, per_chunk=2, reasoning=4, template=11) as llm:
        found = load(llm, protocol, prompt_tokens=50, output_tokens=12)
    stream = found["stream"]
    assert (found["ok"], stream["output_tokens"], stream["chunks"]) == (6, 72, 36)
    assert (stream["token_source"], stream["per_request"]["prompt_tokens"]) == ("usage", 50)
    assert stream["ttft_ms"]["min"] >= 60
    assert not {"prompt-length", "answer-length", "uncounted-tokens"} & set(found["flags"])
    assert len(set(llm.prompts)) == len(llm.prompts) == 8


@pytest.mark.parametrize("protocol", ["openai-chat", "ollama"])
@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ("error", "stream-error"),
        ("error-event", "stream-error"),
        ("empty", "stream-error"),
        ("cut", "truncated"),
        ("unfinished", "truncated"),
        ("http-500", "server-error"),
    ],
)
def test_a_broken_answer_is_a_failure(protocol, fault, kind):
    with llm_server.serve(fault=fault, fault_every=2, gap_s=0.001) as llm:
        found = load(llm, protocol)
    assert (found["ok"], found["failed"], found["stream"]["output_tokens"]) == (3, {kind: 3}, 48)


@pytest.mark.parametrize("protocol", GENERATING)
def test_a_whole_reply_has_counts_and_errors_but_no_times_of_tokens(protocol):
    with llm_server.serve(fault="error", fault_every=3) as llm:
        found = load(llm, protocol, stream=False)
        with pytest.raises(InputError, match="about streams"):
            load(llm, protocol, stream=False, slo="tpot.p99<1s")
        llm.usage = False
        assert load(llm, protocol, stream=False)["stream"] is None
    assert (found["failed"], found["stream"]["output_tokens"]) == ({"stream-error": 2}, 64)
    assert found["stream"]["ttft_ms"]["p50"] is found["stream"]["tpot_ms"]["p50"] is None
    assert "buffered" not in found["flags"]


@pytest.mark.parametrize(
    ("protocol", "path", "route"),
    [
        ("openai-chat", "/", "/v1/chat/completions"),
        ("openai-chat", "/v1/", "/v1/chat/completions"),
        ("openai-chat", "/a/v1/chat/completions?b=c", "/a/v1/chat/completions?b=c"),
        ("openai-completions", "/proxy", "/proxy/v1/completions"),
        ("openai-embeddings", "/v1", "/v1/embeddings"),
        ("ollama", "", "/api/chat"),
        ("ollama", "/api/generate", "/api/generate"),
    ],
)
def test_the_url_is_the_root_the_base_or_the_route(protocol, path, route):
    with llm_server.serve() as llm:
        assert load(llm, protocol, path)["ok"] == 6
    assert (llm.requests[-1].path, llm.bodies[-1]["model"]) == (route, "tiny")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of the server's models: a, b"),
        ({"protocol": "openai"}, "oip-grpc.*ollama.*openai-chat"),
        ({"protocol": "triton-stream"}, "grpc://"),
        ({"protocol": "openai-completions", "path": "/v1/chat/completions"}, "of openai-chat"),
        ({"protocol": "openai-embeddings", "turns": 2}, "--turns does not apply"),
        ({"batch": 2}, "--batch does not apply"),
        ({"prompt_tokens": "9..3"}, "must be from 9"),
        ({"output_tokens": "many"}, "a range"),
        ({"prompt_tokens": 0}, "must be from 1"),
        ({"extra": "[1]"}, "JSON object"),
        ({"extra": {"n": 2}}, "several answers"),
        ({"extra": {"temperature": 1}, "check_answers": 1}, "temperature of 0"),
    ],
)
def test_what_cannot_work_is_refused_before_any_prompt(options, message):
    with llm_server.serve(models=("b", "a")) as llm, pytest.raises(InputError, match=message):
        load(llm, **options)
    assert not llm.bodies


def test_extra_fields_are_merged_and_null_removes_one():
    with llm_server.serve(per_chunk=4) as llm:
        load(llm, "ollama", output_tokens=5, extra='{"options": {"seed": 1}}')
        found = load(llm, extra={"stream_options": None, "max_completion_tokens": 8})
    assert llm.bodies[0]["options"] == {"num_predict": 5, "seed": 1}
    assert set(llm.bodies[-1]) == {"model", "messages", "stream", "max_completion_tokens"}
    assert (found["stream"]["token_source"], found["stream"]["output_tokens"]) == ("chunks", 12)
    assert "uncounted-tokens" in found["flags"]


def test_refused_fields_are_dropped_and_short_answers_are_counted_as_they_came(capsys):
    with llm_server.serve(refuses=("max_tokens", "ignore_eos")) as llm:
        found = load(llm, output_tokens=100)
    assert (found["ok"], found["stream"]["output_tokens"]) == (6, 96)
    assert (llm.bodies[-1]["max_completion_tokens"], found["asked_tokens"]["output"]) == (100, 100)
    assert "answer-length" in found["flags"]
    assert "refuses ignore_eos" in capsys.readouterr().err


def test_refused_fields_stay_out_although_the_probe_then_gets_no_answer():
    with llm_server.serve(refuses=("max_tokens", "ignore_eos"), fault="empty") as llm:
        assert load(llm, output_tokens=100)["failed"] == {"stream-error": 6}
    assert llm.bodies[-1]["max_completion_tokens"] == 100


def test_completions_of_ones_own_prompts_are_not_left_to_a_default_of_16_tokens(tmp_path):
    (data := tmp_path / "prompts.txt").write_text("Write an essay\n")
    for protocol, limit in (("openai-completions", 1024), ("openai-chat", None)):
        with llm_server.serve() as llm:
            load(llm, protocol, data=data)
        assert llm.bodies[-1].get("max_tokens") == limit


def test_a_prefix_within_a_range_changes_no_length_and_repeats_no_prompt():
    with llm_server.serve() as llm:
        load(llm, prompt_tokens="100..400", shared_prefix=200, requests=60)
    assert min(sizes(llm)[-60:]) < 150
    assert len(set(llm.prompts[-60:])) == 60
    assert len({prompt[:400] for prompt in llm.prompts[-60:]}) == 1


def test_prompts_fit_any_way_of_counting_or_are_flagged():
    with llm_server.serve(count=lambda text: len(text) // 4, template=20) as llm:
        found = load(llm, prompt_tokens=1000)
        assert found["stream"]["per_request"]["prompt_tokens"] == pytest.approx(1000, rel=0.04)
        assert "prompt-length" in load(llm, prompt_tokens=10)["flags"]


@pytest.mark.parametrize("fault", ["error", "cut", "empty", "http-500"])
@pytest.mark.parametrize("earlier", [0, 1])
def test_prompts_are_fitted_although_a_probe_fails(fault, earlier):
    with llm_server.serve(template=11, fault=fault, fault_every=2, bodies=[{}] * earlier) as llm:
        found = load(llm, prompt_tokens=50)
    assert (found["ok"], found["stream"]["per_request"]["prompt_tokens"]) == (3, 50)


def test_a_short_load_of_a_distribution_is_held_to_its_own_lengths():
    with llm_server.serve() as llm:
        found = load(llm, prompt_tokens="10..1000", output_tokens="20~5", requests=3)
    assert len(set(sizes(llm)[2:])) == 3
    assert found["asked_tokens"]["prompt"] == pytest.approx(statistics.fmean(sizes(llm)[2:]))
    assert not {"prompt-length", "answer-length"} & set(found["flags"])


@pytest.mark.parametrize(
    ("own", "shared", "whole"), [(100, 60, 100), (100, 100, 100), (20, 60, 80)]
)
def test_a_prefix_is_shared_within_a_load_and_never_with_the_next(own, shared, whole):
    with llm_server.serve(cache=True) as llm:
        for _ in range(2):
            found = load(llm, prompt_tokens=own, shared_prefix=shared, concurrency=1)
            each = found["stream"]["per_request"]
            assert each["prompt_tokens"] == whole
            assert each["cached_tokens"] == pytest.approx(shared * 5 / 6, abs=1)


@pytest.mark.parametrize("protocol", GENERATING)
def test_each_turn_repeats_the_conversation_with_the_real_answers(protocol):
    with llm_server.serve() as llm:
        load(llm, protocol, turns=3, concurrency=1)
    said = [prompt.split() for prompt in llm.prompts]
    for turn in (1, 2, 4, 5):
        assert said[turn][:-128] == said[turn - 1] + llm.answers[turn - 1].split()
    assert said[3] != said[0]


def test_a_users_prompts_are_fresh_behind_a_number(tmp_path):
    system = {"role": "system", "content": "Be brief."}
    lines = [
        {"prompt": 'Say "é"\n\\', "max_tokens": 3},
        {"messages": [system, {"role": "user", "content": "Hi"}], "tools": [{"type": "function"}]},
    ]
    (data := tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with llm_server.serve() as llm:
        load(llm, data=data, concurrency=1)
        load(llm, data=data, concurrency=1)
    assert len(set(llm.prompts)) == 12
    assert [it.partition("] ")[2] for it in llm.prompts] == ['Say "é"\n\\', "Be brief. Hi"] * 6
    assert (llm.bodies[0]["max_tokens"], llm.bodies[1]["tools"]) == (3, [{"type": "function"}])


def test_verbatim_prompts_are_sent_as_they_are_written(tmp_path):
    (data := tmp_path / "own.csv").write_text("id, prompt\n1, What is a cat?\n")
    with llm_server.serve() as llm:
        cli.run("load", llm.url, "--protocol", "ollama", "--data", data, "--verbatim", "-n", 2)
    assert llm.prompts == ["What is a cat?"] * 2


def test_the_servers_answers_replace_those_of_a_file(tmp_path):
    turns = zip(["human", "gpt"] * 3, "abcdef", strict=True)
    talk = {"conversations": [{"from": who, "value": text} for who, text in turns]}
    (data := tmp_path / "sharegpt.json").write_text(json.dumps([talk]))
    with llm_server.serve() as llm:
        load(llm, data=data, turns=2, requests=3, concurrency=1)
    first, second, third = ([it["content"] for it in body["messages"]] for body in llm.bodies)
    assert second == [*first, llm.answers[0], "c"]
    assert (len(third), third[0][-2:], third == first) == (1, " a", False)


@pytest.mark.parametrize("block", [512, 16])
def test_a_trace_gives_each_arrival_its_lengths_and_blocks(tmp_path, block):
    rows = [(2.5, 3, [7, 8, 9]), (3.0, 5, [7, 8, 2**63]), (0.5, 4, [1]), (1.25, 2, [7, 3])]
    lines = [
        {
            "timestamp": 50 * n,
            "input_length": int(size * block),
            "output_length": out,
            "hash_ids": ids,
        }
        for n, (size, out, ids) in enumerate(rows)
    ]
    (trace := tmp_path / "trace.jsonl").write_text("\n".join(map(json.dumps, lines)))
    with llm_server.serve(cache=True) as llm:
        found = load(llm, trace=trace, requests=None)
    sent = {body["max_tokens"]: size for body, size in zip(llm.bodies, sizes(llm), strict=True)}
    assert sent == {it["output_length"]: it["input_length"] for it in lines}
    assert found["stream"]["per_request"]["cached_tokens"] == pytest.approx(3 * block / 4, abs=1)
    assert (found["ok"], found["stream"]["output_tokens"]) == (4, 14)


@given(st.lists(st.lists(st.integers(0, 5), max_size=5), min_size=2, max_size=6))
def test_runs_share_exactly_the_leading_blocks_that_are_equal(blocks):
    spread = [
        [(key, n) for key, count in runs for n in range(count)]
        for runs in composing.shared_runs(blocks)
    ]
    for a, b in itertools.combinations(range(len(blocks)), 2):
        for n in range(1, min(len(blocks[a]), len(blocks[b])) + 1):
            shared = spread[a][:n] == spread[b][:n] and len(spread[a]) >= n
            assert shared == (blocks[a][:n] == blocks[b][:n])


def test_a_trace_is_encoded_once_and_still_pools(tmp_path, monkeypatch):
    trace, calls, encode = tmp_path / "trace.csv", [], prompts._requests
    trace.write_text("Timestamp,Request tokens,Response tokens\n0,30,2\n0.01,40,3\n")
    monkeypatch.setattr(prompts, "_requests", lambda *given: calls.append(1) or encode(*given))
    with llm_server.serve(template=11) as llm:
        found = load(llm, trace=trace, requests=None)
        assert (found["stream"]["per_request"]["prompt_tokens"], calls) == (35, [1])
        for llm.template in (11, 0):
            assert load(llm, trace=trace, requests=None, out=tmp_path / "out")["ok"] == 2


@pytest.mark.parametrize(
    ("fault", "wrong", "failed"),
    [(None, 0, {}), ("empty", 3, {}), ("short", 3, {}), ("error", 0, {"stream-error": 3})],
)
def test_each_input_must_get_a_vector(fault, wrong, failed):
    with llm_server.serve(fault=fault, fault_every=2) as llm:
        found = load(llm, "openai-embeddings", batch=3)
    assert (found["wrong"], found["failed"], found["stream"]) == (wrong, failed, None)
    assert len({text for body in llm.bodies for text in body["input"]}) == 18


def test_texts_to_embed_have_their_length_or_come_from_a_file(tmp_path):
    (data := tmp_path / "texts.txt").write_text("a\nb\nc\n")
    with llm_server.serve(template=2) as llm:
        load(llm, "openai-embeddings", batch=2, prompt_tokens=30)
        assert [len(it.split()) for it in llm.bodies[-1]["input"]] == [28, 28]
        load(llm, "openai-embeddings", batch=2, data=data, concurrency=1, requests=2)
    assert [text[-1] for body in llm.bodies[-2:] for text in body["input"]] == [*"abca"]


def test_answers_under_load_are_compared_with_the_same_bodies_alone(tmp_path):
    with llm_server.serve(ttft_s=0.3, drifts=True) as llm:
        options = "--protocol", "openai-chat", "-n", 8, "--check-answers", 2, "--out", tmp_path
        shown = cli.run("load", llm.url, *options).stdout
        llm.ttft_s, llm.drifts = 0, False
        steady = load(llm, check_answers=4, turns=2)
    [trial] = store.read(tmp_path).trials
    found = trial.agreement
    assert (trial.status, found.compared, found.unsteady) == ("ok", 2, 0)
    assert (found.different > 0, found.median_at, found.examples[0].first[0]) == (True, 45, "x")
    assert "Where answers part" in shown
    assert all(body in llm.bodies[:8] for body in llm.bodies[8:10])
    assert {body["temperature"] for body in llm.bodies} == {0}
    assert (steady["answers"]["compared"], steady["answers"]["different"]) == (4, 0)


def test_a_key_is_sent_and_never_kept_and_fresh_runs_pool(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with llm_server.serve(key=KEY, template=5) as llm:
        for _ in range(2):
            assert load(llm, prompt_tokens="20..40", out=tmp_path)["ok"] == 6
        with pytest.raises(InputError):
            load(llm, prompt_tokens="20..41", out=tmp_path)
        assert len(set(llm.prompts)) == len(llm.prompts)
        llm.key = "another"
        denied = load(llm, model_name="tiny")
        assert load(llm, headers={"authorization": "Bearer another"})["ok"] == 6
    run = store.read(tmp_path)
    assert [trial.repetition for trial in run.trials] == [0, 1]
    assert denied["failed"] == {"denied": 6}
    assert KEY not in repr((run, denied))


@pytest.mark.parametrize(
    ("url", "base", "sent"),
    [
        ("http://[::1]:8000", "", True),
        ("https://llm.invalid", "", False),
        ("https://llm.invalid", "https://llm.invalid/v1", True),
        ("http://llm.invalid:443", "https://llm.invalid/v1", False),
        ("https://localhost.invalid", "https://llm.invalid/v1", False),
    ],
)
def test_the_environments_key_goes_only_where_it_was_meant_to(url, base, sent, monkeypatch):
    """Nothing connects here."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", base)
    assert bool(prompts.addressed("openai-chat", parse_url(url)).headers) == sent
    assert not prompts.addressed("ollama", parse_url(url)).headers


def test_a_queue_too_long_for_the_server_ends_in_timeouts_and_a_flag():
    with llm_server.serve(slots=1, ttft_s=0.3) as llm:
        found = load(llm, requests=None, duration="0.2s", silence="1.5s")
    assert found["ok"] + found["failed"]["timeout"] == 64
    assert "overloaded" in found["flags"]


def test_no_numerical_library_delays_the_first_request():
    script = (
        "import sys, servemark.cli, servemark.experiment.endpoint as it;"
        "it.carry_out(it.EndpointOptions(url=sys.argv[1:], protocol='openai-chat', requests=1));"
        "print({'numpy', 'pandas', 'pyarrow', 'scipy'} & set(sys.modules))"
    )
    with llm_server.serve() as llm:
        assert subprocess.check_output([sys.executable, "-c", script, llm.url]) == b"set()\n"


def test_streams_objectives_and_answers_divide_among_dask_workers():
    with (
        scheduler_on("127.0.0.1") as address,
        worker(address),
        worker(address),
        llm_server.serve(ttft_s=0.05, cache=True) as llm,
    ):
        await_workers(address, 2)
        options = {"scheduler": address, "concurrency": 4, "requests": 12}
        found = load(llm, slo="ttft.p50<40ms", shared_prefix=50, check_answers=4, **options)
        assert len(set(llm.prompts)) == 12
        assert len({tuple(it.split()[:50]) for it in llm.prompts}) == 1
        assert load(llm, slo="ttft.p99<1m,tokens>0.1", turns=3, **options)["objective"]["met"]
        assert load(llm, "openai-embeddings", **options)["verified"] == 12
    assert (len(found["generators"]), found["stream"]["output_tokens"]) == (2, 192)
    assert (found["objective"]["met"], found["goodput_rps"]) == (False, 0)
    assert (found["answers"]["compared"], found["answers"]["different"]) == (4, 0)

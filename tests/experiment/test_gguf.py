"""GGUF files and the plans made for them. tests/real_stacks runs llama.cpp itself."""

import os
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import servemark
from servemark import results
from servemark.catalog.models import open_model
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan


def text(value):
    return struct.pack("<Q", len(value)) + value.encode()


def gguf(context=8192, **more):
    keys = {"general.architecture": "llama", "llama.context_length": context}
    keys |= {"tokenizer.ggml.model": "gpt2", "tokenizer.chat_template": "{{ it }}", **more}
    head = b"GGUF" + struct.pack("<IQQ", 3, 1, len(keys) + 1)
    for key, it in keys.items():
        head += text(key) + (
            struct.pack("<II", 4, it) if type(it) is int else b"\x08\0\0\0" + text(it)
        )
    head += text("tokenizer.ggml.tokens") + struct.pack("<IIQ", 9, 8, 2) + text("a") + text("b")
    head += text("weight") + struct.pack("<IQIQ", 1, 8, 0, 0)
    return head + bytes(-len(head) % 32 + 32)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "it.gguf").write_bytes(gguf())
    return tmp_path / "it.gguf"


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A `llama-server` of known timing, on which each further slot adds throughput."""
    (program := tmp_path / "llama-server").write_text(
        f"#!{sys.executable}\nimport sys, threading\n"
        f"sys.path.append({str(Path(__file__).parents[1])!r})\n"
        'if "--version" in sys.argv: sys.exit("version: 7 (abc)")\n'
        "from support import http_server, llm_server\n"
        "flag = lambda name: int(sys.argv[sys.argv.index(name) + 1])\n"
        'slots = flag("--parallel")\n'
        "llm = llm_server.Llm(slots=slots, ttft_s=0.1, gap_s=0.4 if slots > 2 else 0.05)\n"
        "async def serve(request, writer):\n"
        '    if request.path == "/health": return http_server.reply()\n'
        "    return await llm(request, writer)\n"
        'with http_server.serve(serve, port=flag("--port")): threading.Event().wait()\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "not a GGUF file"),
        (b"<html>", "not a GGUF file"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (gguf()[:-1], "cut short, with"),
        (gguf()[:60], "header is cut short"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "more than the limit"),
        (b"GGUF" + struct.pack("<I", 9), "version 9"),
        (gguf(context=0), "not a whole language model"),
        (gguf(**{"llama.pooling_type": 1}), "makes embeddings"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_file_that_cannot_be_served_is_refused_with_its_cause(content, says, model):
    model.write_bytes(content)
    with pytest.raises(servemark.InputError, match=says):
        servemark.tune(model)


@settings(
    derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(st.integers(4, len(gguf()) - 1), st.binary(min_size=1, max_size=8))
def test_any_damage_gives_a_model_or_a_clear_error(model, at, noise):
    model.write_bytes(gguf()[:at] + noise + gguf()[at + len(noise) :])
    try:
        assert open_model(str(model)).language.context > 0
    except servemark.InputError as error:
        assert str(model) in str(error)


def test_a_file_is_known_by_its_content_and_needs_all_its_parts(model):
    assert open_model(str(model.rename(model.with_name("sha256-1234")))).language.chats
    (first := model.with_name("big-00001-of-00002.gguf")).write_bytes(gguf())
    with pytest.raises(servemark.InputError, match=r"cannot read .*00002-of-00002"):
        open_model(str(first))


def test_a_missing_program_is_named_with_the_way_to_get_it(model, monkeypatch):
    monkeypatch.setenv("PATH", "")
    for command in (servemark.tune, servemark.run):
        with pytest.raises(servemark.InputError, match=r"no llama-server on PATH.*conda-forge"):
            command(model)


def test_each_slot_holds_the_longest_conversation(model, stand_in):
    def context(**options):
        [found] = {
            it.deployment.context for it in make_plan(str(model), Options(**options)).trial_s
        }
        return found

    assert context() == 2048
    assert 3100 < context(prompt_tokens="100..3000", output_tokens="100") < 4096
    assert 4500 < context(prompt_tokens="1000", output_tokens="500", turns=3) < 6000
    with pytest.raises(servemark.InputError, match="holds 8,192"):
        context(prompt_tokens="9000")


def test_the_race_adds_slots_until_the_objective_is_missed(model, stand_in, tmp_path):
    short = {"prompt_tokens": 20, "output_tokens": 3, "slo": "tpot.p50<300ms"}
    servemark.tune(model, budget="16s", out=tmp_path / "out", quiet=True, **short)
    overview = results.overview(tmp_path / "out")
    trials = overview.run.trials
    assert {it.status for it in trials} == {"ok"}
    screened = [it.setup.deployment.workers for it in trials if it.setup.stage]
    assert screened[0] == 1 and max(screened) <= 8
    assert overview.decision.after.entrant.setup.deployment.workers <= 2
    assert overview.decision.after.basis.setup.stage is None

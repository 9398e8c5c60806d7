"""conda-forge's llama.cpp with SmolLM2-135M-Instruct, which scripts/need-llama.sh fetches."""

import contextlib
import json
import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import servemark
from servemark import results
from servemark.analysis import streams
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.records import store
from servemark.records.measurement import merge

HOME = Path(__file__).parents[2] / ".venv/llama"
Q8, Q4 = (HOME / f"models/smol-{it}.gguf" for it in ("q8", "q4"))


@pytest.fixture(autouse=True)
def on_path(monkeypatch):
    assert Q4.exists(), "run scripts/need-llama.sh"
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{HOME / 'bin'}")


@contextlib.contextmanager
def serving(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
    assert process.returncode == 0


def test_our_counts_and_times_are_the_servers_own(tmp_path):
    with serving(sys.executable, "-m", "servemark", "serve", Q8, "--port=0", "--threads=1") as url:
        asked = {"protocol": "openai-chat", "prompt_tokens": 64, "output_tokens": 16}
        servemark.load(url, **asked, concurrency=1, requests=3, out=tmp_path)
    assert url.startswith("http://127.0.0.1:")
    seen = merge(store.read(tmp_path).trials[0].measurements)
    found, mean = seen.stream, streams.mean
    assert seen.ok == found.counted == found.decode.count == 3
    assert mean(found.output_tokens) == 16
    assert mean(found.prompt_tokens) == pytest.approx(64, abs=2)
    # Its clock starts after it has read and tokenized the request.
    assert 0.99 * mean(found.prefill) < mean(found.ttft) < 1.25 * mean(found.prefill) + 3e8
    assert 15 * mean(found.tpot) == pytest.approx(mean(found.decode), rel=0.2)


def test_the_prefix_cache_shows_in_the_servers_count_and_our_time(tmp_path):
    servemark.run("caching", model=Q8, quick=True, repeat=1, prompt_tokens=200, out=tmp_path)
    cells = {it.setup.repeats: it for it in results.overview(tmp_path).cells}
    cached = [cells[it].centre("cached_tokens") for it in ("0%", "50%", "90%")]
    # The template's opening is shared by all.
    assert cached[0] < 40 and 95 < cached[1] < 140 and 170 < cached[2] < 200
    assert cells["90%"].centre("ttft.p50") < cells["0%"].centre("ttft.p50")


def test_tune_races_and_its_leader_is_exported(tmp_path):
    short = {"prompt_tokens": 40, "output_tokens": 4, "slo": "ttft.p99<30s,tpot.p99<10s"}
    servemark.tune(Q8, budget="30s", out=tmp_path / "race", **short)
    overview = results.overview(tmp_path / "race")
    trials = overview.run.trials
    assert {it.status for it in trials} == {"ok"}
    assert trials[0].setup.stage == "screen" and trials[-1].setup.stage is None
    assert all(it.setup.load.concurrency == it.setup.deployment.workers for it in trials)
    assert "too few to prove it" in " ".join(it.text for it in overview.findings)

    told = servemark.export(tmp_path / "race", tmp_path / "export")
    assert (told["stack"], told["checked"], told["capacity_rps"]) == ("llamacpp", 2, None)
    assert (tmp_path / "export/bundle/model/model.gguf").read_bytes() == Q8.read_bytes()
    with serving(tmp_path / "export/serve", "--port=0") as url:
        body = (tmp_path / "export/sample/request.json").read_bytes()
        with urllib.request.urlopen(f"{url}/v1/chat/completions", body) as reply:
            assert "sky" in json.load(reply)["choices"][0]["message"]["content"]


def test_a_variant_is_judged_by_its_answers(tmp_path, monkeypatch):
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path))
    options = Options(quick=True, variant=["original", f"q4={Q4}", f"same={Q8}"])
    found = {it.name: it for it in make_plan(str(Q8), options).experiment.variants}
    assert (found["same"].status, found["same"].rows) == ("exact", 3)
    assert found["q4"].status == "lossy" and found["q4"].loss == found["q4"].different / 3 > 0

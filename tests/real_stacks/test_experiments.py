"""The manual's experiments and users' files, through the command line, on the real frameworks."""

import functools
import json
from itertools import pairwise

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import cli, manual

SHORT = ("--quick", "--repeat", 1, "--duration", "500ms", "--concurrency", 4)
EXAMPLES = [
    tuple(words)
    for page in manual.PAGES
    for language, block in manual.blocks(page.read_text())
    for program, *words in (manual.commands(block) if language == "sh" else ())
    if (program, words[0]) == ("servemark", "run") and manual.needs_download(words)
]


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    """Runs each command once, for all the tests that read its report."""
    folder = tmp_path_factory.mktemp("examples")
    (folder / "sentences.txt").write_text("A short one.\nAnd one that is a good deal longer.\n")
    return functools.cache(lambda words: manual.run_shortened(list(words), folder))


def verified(report):
    done = [trial for trial in report["trials"] if trial["status"] != "skipped"]
    assert [trial["reason"] for trial in done if trial["status"] != "ok"] == []
    assert all(trial["verified"] == trial["sent"] > 0 for trial in done)
    return done


@pytest.mark.parametrize("words", EXAMPLES, ids=lambda words: " ".join(words[1:6]))
def test_the_manuals_example_gives_verified_trials_on_each_stack_it_names(words, report_of):
    named = {value for flag, value in pairwise(words) if flag == "--stack"}
    trials = verified(report_of(words))
    assert {trial["stack"] for trial in trials} >= named
    assert len({trial["runtime"] for trial in trials}) == 1


def test_tritons_response_cache_is_found_with_its_hit_rate(report_of):
    report = report_of(("run", "caching", "--quick", "--stack", "triton"))
    hit_rates = {(t["repeats"], t["cache_hit_rate"]) for t in report["trials"] if t["cache"]}
    expected = {"0%": 0, "50%": 0.5, "90%": 0.9, "100%": 1}
    assert {pair for pair in hit_rates if pair[0] in expected} == set(expected.items())
    assert any(
        "cache on" in f["subject"] for f in report["findings"] if f["kind"] == "repeat-effect"
    )


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    """A user's folder, with one classifier as a pipeline and as an ONNX file."""
    folder = tmp_path_factory.mktemp("own")
    table = pd.DataFrame(np.random.default_rng(5).normal(size=(60, 3)), columns=["a", "b", "c"])
    labels = np.where(table["a"] > 0, "stay", "leave")
    pipeline = make_pipeline(StandardScaler(), LogisticRegression()).fit(table, labels)
    table.to_csv(folder / "rows.csv", index=False)
    joblib.dump(pipeline, folder / "model.joblib")
    exported = to_onnx(pipeline, table.to_numpy(np.float32)[:1])
    (folder / "model.onnx").write_bytes(exported.SerializeToString())
    return folder


def test_a_pipeline_goes_from_file_to_report_in_one_command(own):
    options = ("--model", "model.joblib", "--data", "rows.csv", "--stack", "triton", *SHORT)
    assert "runs any code" in cli.run("run", *options, "--out", "out", cwd=own).stderr
    trials = verified(cli.report(own / "out"))
    assert {trial["protocol"] for trial in trials} == {"oip-json", "oip-binary", "oip-grpc"}


def test_serve_keeps_an_onnx_file_up_on_triton_for_load_to_verify(own):
    model = ("--model", own / "model.onnx", "--protocol", "oip-grpc")
    with cli.serving("--stack", "triton", *model, "--max-batch", 16) as (_, address):
        options = ("--model-name", "model", "--data", own / "rows.csv", "-n", 200, "--json")
        seen = json.loads(cli.run("load", f"grpc://{address}", *model, *options).stdout)
    assert seen["sent"] == seen["verified"] == 200

"""Variants as a user meets them: converted in another process, judged, served and reported."""

import json
import shlex
import urllib.error
import urllib.request
from dataclasses import replace

import joblib
import numpy as np
import pandas as pd
import pytest
from skl2onnx import to_onnx
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import cli, tables
from support.converted import shoppers

from servemark import results
from servemark.analysis.recommendation import serve_command
from servemark.catalog.variants import offered
from servemark.core.errors import InputError
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.experiment.running import run_experiment
from servemark.experiment.variants import open_variants, to_serve
from servemark.report import export

NUMBERS = ["monthly fee", "age", "debt"]
EXPERIMENT = """
model = "churn.joblib"
predict_with = "predict_proba"
data = "rows.csv"
labels = "outcome"
variant = ["original", "onnx", "onnx-int8", "small=small.joblib"]
repeat = 1
inputs = 10
load = { concurrency = 2, duration = "200ms", warmup = "0s" }
[[deployment]]
stack = "fastapi"
runtime = "sklearn"
protocol = "oip-json"
variant = ["onnx", "onnx-int8"]
[[deployment]]
stack = "tonic"
protocol = "oip-grpc"
variant = "onnx"
"""


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SERVEMARK_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


def forest(trees):
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder()), ["plan"]),
    )
    train, targets = shoppers(500, 0)
    model = make_pipeline(steps, RandomForestClassifier(trees, random_state=0))
    return model.fit(train[[*NUMBERS, "plan"]], targets["two"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("churn")
    rows, targets = shoppers(3000, 1)
    rows.assign(outcome=targets["two"]).to_csv(folder / "rows.csv", index=False)
    joblib.dump(forest(21), folder / "churn.joblib")
    joblib.dump(forest(3), folder / "small.joblib")
    (folder / "churn.toml").write_text(EXPERIMENT)
    return folder


@pytest.fixture(scope="module")
def plan(folder):
    return make_plan(str(folder / "churn.toml"), Options())


@pytest.fixture(scope="module")
def report(plan, folder):
    return export.as_json(run_experiment(plan, folder / "out", quiet=True))


def test_each_variant_has_its_fidelity_and_its_score(report, folder):
    found = {it["name"]: it for it in report["variants"]}
    assert [(it["status"], it["rows"]) for it in found.values()] == [
        ("exact", 3000),
        ("exact", 3000),
        ("failed", 0),
        ("lossy", 3000),
    ]
    rows = pd.read_csv(folder / "rows.csv")
    right, given = (forest(trees).predict(rows) for trees in (21, 3))
    before, after = (accuracy_score(rows["outcome"], it) for it in (right, given))
    assert (found["onnx"]["loss"], found["onnx"]["score_change"]) == (0, 0)
    assert found["small"]["loss"] == pytest.approx((right != given).mean())
    assert found["small"]["score_change"] == pytest.approx(after - before)
    assert found["original"]["score"] == pytest.approx(before)
    assert "Fidelity on 3,000 rows" in (folder / "out/report.html").read_text()


def test_a_variant_is_served_under_its_name_and_a_failed_one_is_skipped(report):
    why = "the variant onnx-int8 failed: int8 is for neural networks, and churn.joblib is none"
    assert {
        (t["deployment"], t["variant"], t["status"], t["reason"]) for t in report["trials"]
    } == {
        ("onnxruntime + fastapi (onnx)", "onnx", "ok", None),
        ("onnxruntime + tonic (onnx)", "onnx", "ok", None),
        ("onnxruntime + fastapi (onnx-int8)", "onnx-int8", "skipped", why),
    }


def test_servers_give_the_variants_own_answers(report):
    assert all(it["sent"] == it["verified"] > 0 for it in report["trials"] if it["status"] == "ok")


def test_a_converted_variant_keeps_the_signature(plan):
    original, converted = (it.model for it in plan.variants[:2])
    assert converted.signature == original.signature
    assert offered(original) == ("original", "onnx")


def test_a_run_resumes_only_with_the_same_files(report, plan, folder):
    first, converted, *rest = plan.experiment.variants
    remeasured = replace(plan.experiment, variants=(first, replace(converted, rows=5), *rest))
    run_experiment(replace(plan, experiment=remeasured), folder / "out", quiet=True)
    assert len(results.overview(folder / "out").run.trials) == 3
    other = replace(remeasured, variants=(first, replace(converted, variant_digest="0"), *rest))
    with pytest.raises(InputError, match="the variant is not the same"):
        run_experiment(replace(plan, experiment=other), folder / "out", quiet=True)


def test_the_printed_command_serves_the_cached_file(plan, folder, cache):
    [file] = cache.glob("variants/onnx-*/model.onnx")
    written = file.stat().st_mtime_ns
    words = shlex.split(serve_command(plan.experiment.setups[0], plan.experiment))
    assert words[words.index("--variant") + 1] == "onnx"

    def ask(address, plan):
        row = {"monthly fee": 80.5, "age": None, "debt": 0.0, "plan": plan}
        inputs = [
            {"name": n, "shape": [1], "datatype": "BYTES" if n == "plan" else "FP64", "data": [it]}
            for n, it in row.items()
        ]
        body = json.dumps({"inputs": inputs}).encode()
        with urllib.request.urlopen(f"http://{address}/v2/models/model/infer", body) as reply:
            return json.load(reply)["outputs"][0]["data"]

    with cli.serving(*words[2:]) as (_, address):
        row = pd.DataFrame({"monthly fee": [80.5], "age": np.nan, "debt": 0.0, "plan": np.nan})
        assert ask(address, None) == pytest.approx(
            forest(21).predict_proba(row.astype({"plan": object}))[0]
        )
        with pytest.raises(urllib.error.HTTPError) as refused:
            ask(address, "platinum")
        assert refused.value.code == 400
        assert b"plan holds a category" in refused.value.read()
    assert file.stat().st_mtime_ns == written


def test_serving_measures_fidelity_only_on_new_rows(plan, folder, capsys):
    capsys.readouterr()
    model, data = plan.variants[0].model, plan.variants[0].data
    fewer = replace(data, tensors={name: it[:50] for name, it in data.tensors.items()})
    for own, rows, measures in ((data, "3,000", False), (fewer, "50", True)):
        served = to_serve(
            replace(model, data=own), folder / "rows.csv", "onnx", None if measures else "outcome"
        )
        assert served.notes[-1] == f"onnx is exact on {rows} rows."
        assert ("Comparing" in capsys.readouterr().err) == measures


def test_the_usual_conversion_of_a_forest_with_gaps_is_caught(tmp_path):
    rows, targets = shoppers(1000, 0)
    matrix = rows[NUMBERS].to_numpy()
    fitted = RandomForestClassifier(5, random_state=0).fit(matrix, targets["three"])
    usual = to_onnx(fitted, matrix[:1].astype(np.float32))
    (tmp_path / "usual.onnx").write_bytes(usual.SerializeToString())
    rows[NUMBERS].assign(y=targets["three"]).to_csv(data := tmp_path / "rows.csv", index=False)
    model = tables.pickled(fitted, tmp_path, data, labels="y")
    opened = open_variants(model, data, ["onnx", f"usual={tmp_path / 'usual.onnx'}"], "y")
    _, ours, theirs = (it.fidelity for it in opened)
    assert (ours.status, theirs.status) == ("exact", "lossy")
    assert theirs.loss == theirs.different / 1000 > 0.01
    assert theirs.score_change < 0


def test_an_empty_text_and_a_missing_one_stay_apart(tmp_path):
    rows = pd.DataFrame({"plan": ["", None, "pro"] * 20, "fee": np.arange(60.0)})
    steps = make_column_transformer((OneHotEncoder(), ["plan"]), remainder="passthrough")
    rows.to_parquet(data := tmp_path / "rows.parquet")
    model = tables.pickled(steps.fit(rows), tmp_path, data, predict_with="transform")
    converted = open_variants(model, data, ["onnx"])[1]
    assert converted.fidelity.status == "exact"
    np.testing.assert_array_equal(tables.answer(converted.model), steps.transform(rows))


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"variant": ["onxx"]}, "unknown variant 'onxx'. Did you mean 'onnx'?"),
        ({"variant": ["a b=m.onnx"]}, "is not NAME=FILE"),
        ({"variant": ["original=m.onnx"]}, "is the model itself"),
        ({"variant": ["a=m.onnx", "a=n.onnx"]}, "two variants are called 'a'"),
        ({"variant": ["a=absent.onnx"]}, "cannot read absent.onnx"),
        ({"labels": "y"}, "Give the file with --data"),
    ],
)
def test_a_mistaken_option_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        make_plan("kmeans", Options(**options))


def test_a_deployment_narrows_only_to_variants_that_are_listed(tmp_path):
    (tmp_path / "e.toml").write_text('[[deployment]]\nstack = "fastapi"\nvariant = "onnx"\n')
    with pytest.raises(InputError, match=r"line 3: deployment\[1\].variant: unknown variant"):
        make_plan(str(tmp_path / "e.toml"), Options())

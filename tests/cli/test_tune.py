"""`tune` on real servers."""

import json
import shlex
import signal
import urllib.request

import joblib
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from support import cli, exports, tables

import servemark
from servemark.records import store


@pytest.fixture
def job(tmp_path):
    frame, left = tables.customers()
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, ["monthly fee", "age"]), (OneHotEncoder(), ["plan"])
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(10, random_state=0)).fit(frame, left)
    joblib.dump(pipeline, model := tmp_path / "churn <b>.joblib")
    frame.to_csv(data := tmp_path / "customers.csv", index=False)
    return pipeline, frame, ["tune", model, "--data", data, "--predict-with", "predict_proba"]


def test_an_interrupted_race_resumes_and_its_winner_serves_the_pipelines_answers(job, tmp_path):
    pipeline, frame, words = job
    out = tmp_path / "out"
    (trace := tmp_path / "trace.csv").write_text("".join(f"{n / 100}\n" for n in range(2000)))
    words += ["--budget", "30s", "--target-rate", 2000, "--trace", trace, "--out", out]
    with cli.start(*words) as process:
        assert any(line.startswith("Standings") for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "To resume" in process.communicate()[1]
    kept = store.read(out).trials
    assert cli.report(out)["recommendation"] is None

    done = cli.run(*words, "--json")
    report = json.loads(done.stdout)
    assert "Resuming" in done.stderr
    assert store.read(out).trials[: len(kept)] == kept
    assert [(it["name"], it["status"]) for it in report["variants"]] == [
        ("original", "exact"),
        ("onnx", "exact"),
    ]
    assert all(it["status"] == "ok" and it["verified"] == it["sent"] for it in report["trials"])
    best = report["candidates"][0]
    assert (best["variant"], best["stack"], best["verdict"]) == ("onnx", "tonic", "best")
    final = [it for it in report["trials"] if it["stage"] is None]
    if not any("busy-machine" in it["flags"] for it in final):
        assert report["recommendation"]["capacity_rps"] == best["capacity_rps"]
        assert servemark.open_results(out).recommendation == report["recommendation"]
        assert report["fleet"]["trace"]["peak_rps"] == pytest.approx(100, rel=0.02)
        assert (report["fleet"]["computed"], report["fleet"]["replicas"]) == (True, 1)
    page = (out / "report.html").read_text()
    assert "<h1>How to serve churn &lt;b&gt;.joblib</h1>" in page
    assert all(title in page for title in ("Where the gain came from", "Speed against loss"))

    with cli.serving(*shlex.split(best["command"])[2:]) as (_, address):
        body = frame[:8].to_json(orient="records").encode()
        asked = urllib.request.Request(f"http://{address}/predict", body)
        asked.add_header("Content-Type", "application/json")
        [answers] = json.load(urllib.request.urlopen(asked)).values()
    assert answers == pytest.approx(pipeline.predict_proba(frame[:8]), abs=1e-6)

    shown = cli.run("export", out, "--to", tmp_path / "first").stdout
    assert f"This is {best['deployment']} over {best['protocol']}" in shown
    with exports.serving((tmp_path / "first").rename(tmp_path / "moved")) as (_, address):
        assert exports.predict(address, body.decode()) == answers


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--budget", "soon"], "not a duration"),
        (["--budget", "0s"], "--budget"),
        (["--max-loss", "5"], "not a share"),
        (["--target-rate", "0"], "--target-rate"),
        (["--slo", "fast"], "not an objective"),
        (["--stack", "endpoint"], "a server of your own"),
        (["--stack", "tritton"], "triton"),
    ],
)
def test_bad_options_are_refused_before_anything_is_stored(options, cause, tmp_path):
    assert cause in cli.run("tune", "checksum", *options, status=2, cwd=tmp_path).stderr
    assert not list(tmp_path.iterdir())

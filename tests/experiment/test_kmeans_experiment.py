"""The main job, end to end, on the real servers."""

import json

import numpy as np
import pytest
from support import cli
from support.experiments import TONIC, write

import servemark
from servemark.kmeans import model_file

SERVERS = {("grpcio", "numba"), ("grpcio", "sklearn"), ("grpcio", "linfa"), ("tonic", "linfa")}


def test_one_command_trains_serves_loads_and_reports(tmp_path):
    options = (
        "--quick",
        "--concurrency",
        64,
        "--concurrency",
        1024,
        "--repeat",
        1,
        "--duration",
        "1.5s",
    )
    shown = cli.run("run", *options, "--out", tmp_path).stdout
    assert (
        shown.index("Req/s")
        < shown.index("Conclusion")
        < shown.index(str(tmp_path / "report.html"))
    )
    report = cli.report(tmp_path)
    served = {(t["stack"], t["runtime"], t["batch"], t["concurrency"]) for t in report["trials"]}
    assert served == {
        (*who, batch, level) for who in SERVERS for batch in (1, 50) for level in (64, 1024)
    }
    for trial in report["trials"]:
        assert (trial["status"], trial["failed"], trial["wrong"]) == ("ok", {}, 0)
        assert trial["sent"] == trial["ok"] == trial["verified"] > 0
        assert trial["in_flight"]["peak"] == trial["concurrency"]
        assert trial["server"]["peak_rss_bytes"] > 5e6
        assert 0 < trial["server"]["cpu_cores"] < 1.3, "the server is pinned to one core"
        assert trial["distinct_inputs"] == 200
    training = {row["implementation"]: row for row in report["training"]}
    assert training.keys() >= {"sklearn", "linfa"}
    assert (training["linfa"]["samples"], training["linfa"]["clusters"]) == (1_000_000, 3)
    assert training["linfa"]["inertia"] == pytest.approx(training["sklearn"]["inertia"], rel=1e-6)
    assert abs(training["linfa"]["iterations"] - training["sklearn"]["iterations"]) <= 2
    assert {"throughput", "training"} <= {finding["kind"] for finding in report["findings"]}


@pytest.mark.parametrize("batched", [False, True])
def test_a_model_and_observations_in_the_2019_shapes(batched, tmp_path):
    centroids = np.random.default_rng(0).uniform(-100, 100, (9, 3))
    document = {
        "hyperparameters": {},
        "centroids": {"v": 1, "dim": [9, 3], "data": [*centroids.flat]},
    }
    model, data = tmp_path / "model.json", tmp_path / "data.json"
    model.write_text(json.dumps(document))
    assert (model_file.read(model) == centroids).all()
    cli.run(
        "kmeans",
        "sample",
        "--model",
        model,
        "--count",
        12,
        *["--batch", 5] * batched,
        "--out",
        data,
    )
    assert list(json.loads(data.read_text())[0]) == ["observations" if batched else "features"]
    results = servemark.run(
        write(tmp_path, TONIC), model=model, data=data, out=tmp_path / "out", quiet=True
    )
    [trial] = results.trials.to_dict("records")
    assert (trial["status"], trial["batch"], trial["distinct_inputs"]) == (
        "ok",
        5 if batched else 1,
        12,
    )
    assert trial["verified"] == trial["sent"]


def test_data_that_does_not_fit_is_refused_before_anything_starts(tmp_path):
    (tmp_path / "data.json").write_text('[{"features": [1, 2, 3]}]')
    done = cli.run("run", "--data", tmp_path / "data.json", "--out", tmp_path / "out", status=2)
    assert "3" in done.stderr.partition("data.json")[2]
    assert not (tmp_path / "out").exists()

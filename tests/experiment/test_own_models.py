"""Users' models from the command line to the report: gaps, batching, and their own interpreter."""

import json
import os
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from pathlib import Path

import joblib
import numpy as np
import onnx
import pandas as pd
import pytest
from onnxruntime.quantization import quantize_dynamic
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import cli
from support.tables import customers, save_graph

from servemark.catalog.models import open_model
from servemark.catalog.stacks import obstacle
from servemark.core.errors import InputError
from servemark.core.tracking import OFF
from servemark.hosting import interpreters
from servemark.records.planned import Deployment

SHORT = 'repeat = 1\ninputs = 60\n[load]\nconcurrency = 8\nduration = "500ms"\nwarmup = 0\n'
FASTAPI = '[[deployment]]\nstack = "fastapi"\n'


def run(folder, keys, *deployments, options=(), status=0):
    (folder / "e.toml").write_text(f"{keys}\n{SHORT}" + "".join(deployments))
    done = cli.run("run", folder / "e.toml", "--out", folder / "out", *options, status=status)
    return done.stderr, cli.report(folder / "out") if status == 0 else None


def assert_verified(trials):
    assert trials
    for trial in trials:
        assert trial["status"] == "ok" and trial["sent"] == trial["verified"] > 0, trial


@pytest.fixture
def churn(tmp_path):
    frame, left = customers()
    encoder = make_pipeline(SimpleImputer(strategy="constant"), OneHotEncoder())
    columns = make_column_transformer(
        (SimpleImputer(), ["monthly fee", "age"]), (encoder, ["plan"])
    )
    pipeline = make_pipeline(columns, RandomForestClassifier(3)).fit(frame, left)
    joblib.dump(pipeline, tmp_path / "churn.joblib")
    frame.assign(left=left).to_csv(tmp_path / "customers.csv", index=False)
    return pipeline


def test_a_pipeline_and_its_training_file_give_verified_trials(tmp_path, churn):
    keys = 'model = "churn.joblib"\ndata = "customers.csv"\npredict_with = "predict_proba"'
    _, report = run(tmp_path, keys, FASTAPI, '[[deployment]]\nstack = "grpcio"\nmax_batch = 4\n')
    assert {it["protocol"] for it in report["trials"]} == {"oip-json", "oip-binary", "oip-grpc"}
    assert_verified(report["trials"])
    assert not [it for it in report["trials"] if "batch-dependent" in it["flags"]]


def test_a_served_pipeline_answers_null_as_it_would_itself(tmp_path, churn):
    row = {"monthly fee": 50.0, "age": None, "plan": None, "zone": 10}
    inputs = [
        {
            "name": name,
            "datatype": "BYTES" if name == "plan" else "FP64",
            "shape": [1],
            "data": [it],
        }
        for name, it in row.items()
    ]
    options = ("--model", tmp_path / "churn.joblib", "--predict-with", "predict_proba")
    with cli.serving("--stack", "fastapi", *options) as (_, address):
        url, body = f"http://{address}/v2/models/model/infer", json.dumps({"inputs": inputs})
        with urllib.request.urlopen(url, body.encode()) as reply:
            [output] = json.load(reply)["outputs"]
    frame = pd.DataFrame([row | {"age": np.nan}]).assign(plan=pd.Series([np.nan], dtype=object))
    assert output["data"] == churn.predict_proba(frame)[0].tolist()


def test_empty_and_missing_texts_are_never_confused(tmp_path):
    (tmp_path / "f.py").write_text("def predict(word): return list(map(repr, word))")
    (tmp_path / "d.json").write_text('[{"word": "a"}, {"word": ""}, {"word": null}]')
    _, report = run(tmp_path, 'model = "f.py"\ndata = "d.json"', FASTAPI)
    by_protocol = {trial["protocol"]: trial for trial in report["trials"]}
    assert_verified([by_protocol["oip-json"]])
    assert "no null to tell them apart" in by_protocol["oip-binary"]["reason"]


def test_a_row_that_the_model_fails_on_is_named_before_anything_starts(tmp_path):
    (tmp_path / "f.py").write_text("def predict(x): return [1 / int(it - 2) for it in x[:, 0]]")
    (tmp_path / "d.csv").write_text(
        "x\n" + "\n".join(f"{n}.25" for n in range(500)).replace("1.25", "9.5")
    )
    said, _ = run(tmp_path, 'model = "f.py"\ndata = "d.csv"', FASTAPI, status=2)
    assert "d.csv: row 4 makes f:predict fail: ZeroDivisionError" in said


def test_a_quantised_model_is_known_to_depend_on_its_batch_and_is_judged_so(tmp_path):
    rng = np.random.default_rng(0)
    graph = onnx.load(
        save_graph("g (float[n,16] x) => (float[n,4] y) {y = MatMul(x, w)}", tmp_path / "f.onnx")
    )
    graph.graph.initializer.append(
        onnx.numpy_helper.from_array(rng.random((16, 4), "f") - 0.5, "w")
    )
    quantize_dynamic(graph, tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", rng.lognormal(size=(60, 16)))
    deployment = f'{FASTAPI}protocol = "oip-binary"\nmax_batch = [0, 8]\n'
    said, report = run(tmp_path, 'model = "m.onnx"\ndata = "d.npy"', deployment)
    assert "answers depend on the rest of the batch" in said and "y by up to" in said
    assert_verified(report["trials"])
    flagged = {it["deployment"]: "batch-dependent" in it["flags"] for it in report["trials"]}
    assert sorted(flagged.items()) == [
        ("onnxruntime + fastapi (max_batch 0)", False),
        ("onnxruntime + fastapi (max_batch 8)", True),
    ]
    assert {"model", "batch-dependent"} <= {finding["kind"] for finding in report["findings"]}

    model = open_model(str(tmp_path / "m.onnx"), tmp_path / "d.npy")
    [right] = model.reference([{"x": model.data.tensors["x"][:1]}])
    assert model.batch_effect.compare({}, right, {"y": right["y"] + 10})


def interpreter(folder, *packages):
    """A bare environment with links to some of our packages, or with none named, to all."""
    venv.create(folder / "env", symlinks=True)
    ours, [theirs] = Path(sysconfig.get_path("purelib")), folder.glob("env/lib/*/site-packages")
    for entry in (it for name in packages for it in ours.glob(f"{name}*")):
        (theirs / entry.name).symlink_to(entry)
    if not packages:
        (theirs / "all.pth").write_text(str(ours))
    return folder / "env/bin/python"


def test_everything_runs_on_the_users_interpreter_with_tracking_off(tmp_path, monkeypatch):
    python = interpreter(tmp_path)
    (tmp_path / "f.py").write_text(
        f"import os, sys\nassert sys.prefix == {str(tmp_path / 'env')!r}\n"
        f"assert {OFF!r}.items() <= os.environ.items()\n"
        "assert os.environ['SERVEMARK_DEVICE'] == 'cpu'\n"
        "def predict(x): return x.sum(1)"
    )
    (tmp_path / "d.csv").write_text("1,2\n")
    monkeypatch.setenv("SERVEMARK_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    keys = 'model = "f.py"\ndata = "d.csv"\npython = "env/bin/python"'
    _, report = run(tmp_path, keys, FASTAPI, '[[deployment]]\nstack = "mlserver"\n')
    assert_verified([it for it in report["trials"] if it["stack"] == "fastapi"])
    [reason] = {it["reason"] for it in report["trials"] if it["stack"] == "mlserver"}
    assert reason.startswith(f"{python} lacks mlserver")
    assert not (tmp_path / "cache").exists()


def test_what_the_users_interpreter_lacks_is_named(tmp_path, churn):
    python = interpreter(tmp_path, "numpy")
    with pytest.raises(InputError, match=r"lacks scikit-learn, joblib, pandas. Install them there"):
        open_model(str(tmp_path / "churn.joblib"), python=tmp_path / "env")
    (tmp_path / "f.py").write_text("import yaml")
    for requirements, message in [([], "lacks pyyaml"), (["numpy<1"], r"numpy<1 \(it has 2")]:
        with pytest.raises(InputError, match=message):
            open_model(f"{tmp_path}/f.py", tmp_path / "customers.csv", requirements, python=python)
    said, _ = run(tmp_path, 'model = "checksum"', FASTAPI, options=("--python", python), status=2)
    assert "lacks fastapi, uvicorn, uvloop, httptools, orjson" in said
    for given, message in [
        (tmp_path / "absent", "is not a program"),
        ("true", "not run as Python"),
    ]:
        with pytest.raises(InputError, match=message):
            interpreters.find(given)


def test_a_function_may_use_a_gpu():
    reason = obstacle(Deployment("d", "fastapi", "python", device="cuda")) or "no NVIDIA GPU"
    assert "no NVIDIA GPU" in reason


def test_importing_servemark_turns_tracking_off():
    code = "import os, servemark; print(os.environ['ORT_DISABLE_TELEMETRY'])"
    env = {name: value for name, value in os.environ.items() if name not in OFF}
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"1\n"

"""Measures a small pipeline, and starts exports as their users would."""

import contextlib
import json
import os
import subprocess
import sys
import urllib.request
from pathlib import Path

import joblib
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from uv import find_uv_bin

import servemark
from support import tables

AWKWARD = "7 Churn's <b> `id` $(id) ${{x}}: #1"
BRIEFLY = 'repeat = 1\ninputs = 24\n[load]\nduration = "200ms"\nwarmup = 0\nconcurrency = 16\n'


def measure(folder, *deployments, **options):
    """Each deployment is the keys of its table."""
    keys = ("".join(f"{k} = {json.dumps(v)}\n" for k, v in it.items()) for it in deployments)
    text = 'variant = ["original", "onnx"]\n' * ("variant" in deployments[0]) + BRIEFLY
    (folder / "it.toml").write_text("[[deployment]]\n".join([text, *keys]))
    found = servemark.run(folder / "it.toml", out=folder / "results", quiet=True, **options)
    assert set(found.trials["status"]) == {"ok"}, found.trials["reason"].tolist()
    return found.path


def measure_churn(folder, *deployments):
    """Gives the results folder, the pipeline and its rows."""
    frame, left = tables.customers()
    steps = (SimpleImputer(), ["monthly fee", "age"]), (OneHotEncoder(), ["plan"])
    forest = RandomForestClassifier(5, random_state=0)
    pipeline = make_pipeline(make_column_transformer(*steps), forest).fit(frame, left)
    joblib.dump(pipeline, model := folder / f"{AWKWARD}.joblib")
    frame.to_csv(data := folder / "customers.csv", index=False)
    results = measure(folder, *deployments, model=model, data=data, predict_with="predict_proba")
    return results, pipeline, frame


def bare_machine(folder):
    """An environment with Python and uv, and with no servemark and no Rust."""
    (tools := folder / "tools").mkdir(exist_ok=True)
    for name, program in (("python3", sys.executable), ("uv", find_uv_bin())):
        if not (tools / name).exists():
            (tools / name).symlink_to(Path(program).resolve())
    kept = {name: it for name, it in os.environ.items() if "TELEMETRY" not in name}
    return {**kept, "PATH": f"{tools}:/usr/bin:/bin", "PYTHONPATH": ""}


@contextlib.contextmanager
def serving(export, *options):
    """Yields the process of `serve` and its HOST:PORT."""
    command, env = [export / "serve", "--port=0", *options], bare_machine(export.parent)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env, cwd="/") as process:
        try:
            line = next(it for it in process.stdout if it.startswith("serves "))
            yield process, line.split("://")[1].strip()
        finally:
            process.terminate()


def predict(address, body):
    asked = urllib.request.Request(f"http://{address}/predict", body.encode())
    asked.add_header("Content-Type", "application/json")
    with urllib.request.urlopen(asked) as reply:
        [answers] = json.load(reply).values()
    return answers

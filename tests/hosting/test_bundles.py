"""A bundle holds nothing of the machine that wrote it."""

import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from support import cli

from servemark import catalog
from servemark.catalog.models import open_model
from servemark.catalog.recipe import Site
from servemark.catalog.stacks import STACKS
from servemark.experiment import provisioning
from servemark.hosting import bundle
from servemark.hosting.ports import free_ports
from servemark.records.planned import Deployment

PICKLER = """
import joblib, numpy as np, steps
from sklearn.pipeline import make_pipeline
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import FunctionTransformer
x = np.eye(2)
line = LinearRegression(fit_intercept=False).fit(x, [1, 1])
joblib.dump(make_pipeline(FunctionTransformer(steps.scaled).fit(x), line), "model.joblib")
"""
STEPS = """
from pathlib import Path
def scaled(x):
    return x * float((Path(__file__).parent / "settings/factor").read_text())
"""


def pickled(folder):
    (folder / "settings").mkdir()
    (folder / "settings/factor").write_text("10")
    (folder / "steps.py").write_text(STEPS)
    subprocess.run([sys.executable, "-c", PICKLER], cwd=folder, check=True)
    return folder / "model.joblib"


def graph(folder):
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.DOUBLE, ["n", 2 - (n == "y")]) for n in "xy"
    )
    weights = [numpy_helper.from_array(np.full((2, 1), 10.0), "w")]
    made = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])], "it", [x], [y], weights
    )
    model = helper.make_model(made, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
    apart = {"save_as_external_data": True, "location": "w" * 130, "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **apart)
    return folder / "model.onnx"


def contents(folder):
    assert not [it for it in folder.rglob("*") if it.is_symlink()]
    return {
        str(it.relative_to(folder)): it.read_bytes() for it in folder.rglob("*") if it.is_file()
    }


@pytest.mark.parametrize(
    "stack", [it for it in STACKS.values() if it.bundle], ids=lambda it: it.name
)
def test_a_bundle_has_no_path_or_link_and_is_the_same_wherever_it_is_made(stack, tmp_path):
    runtime, made = (*stack.runtimes, "unknown")[0], []
    deployment = Deployment("it", stack.name, runtime, command=("{python}", "{model}", "{port}"))
    for place in (tmp_path / "one", tmp_path / "other"):
        (place / "export").mkdir(parents=True)
        (place / "weights").write_text("1 2 3")
        (place / "export/linked").symlink_to(place / "weights")
        site = Site(deployment, open_model("kmeans"), place / "export", stack.protocols)
        stack.bundle(site).write(place / "bundle")
        made.append(contents(place / "bundle"))
    assert made[0] == made[1]
    assert (b"1 2 3" in made[0].values()) == bool(stack.runtimes)
    for local in (tmp_path, sys.prefix, Path(catalog.__file__).parent.parent):
        assert not [name for name, content in made[0].items() if f"{local}/".encode() in content]


@pytest.mark.parametrize(("write", "runtime"), [(pickled, "sklearn"), (graph, "onnxruntime")])
def test_a_moved_bundle_serves_without_the_users_files(write, runtime, tmp_path):
    (own := tmp_path / "own").mkdir()
    (own / "diary.txt").write_text("no part of the model")
    model = open_model(str(write(own)))
    artifacts = provisioning.Artifacts(model, tmp_path / "work")
    made = provisioning.bundle(Deployment("it", "fastapi", runtime), artifacts, ["oip-json"])
    made.write(tmp_path / "first")
    shutil.rmtree(own)
    moved = (tmp_path / "first").rename(tmp_path / "moved to {here}")
    assert not list(moved.rglob("diary.txt"))
    assert "\nuvicorn==" in (moved / "requirements.txt").read_text()

    [port], [spec] = free_ports(1), model.signature.inputs
    tensor = {"name": spec.name, "datatype": "FP64", "shape": [1, 2], "data": [1, 2]}
    url = f"http://127.0.0.1:{port}/v2/models/model/infer"

    def answer():
        assert not server.ended(), server.log_tail()
        try:
            with urllib.request.urlopen(url, json.dumps({"inputs": [tensor]}).encode()) as reply:
                return json.load(reply)["outputs"][0]["data"]
        except OSError:
            return None

    with bundle.start(moved, sys.executable, {}, tmp_path / "log", ports={"http": port}) as server:
        assert cli.eventually(answer) == pytest.approx([30])

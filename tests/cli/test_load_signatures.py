"""`load` against servers that declare their models as real ones do."""

import contextlib
import json
import struct

import joblib
import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from sklearn.linear_model import LinearRegression
from support import http_server
from support.tables import save_graph

import servemark

LINE = LinearRegression().fit(np.eye(3), [1, 2, 3])


def tensor(name, datatype, *shape):
    return {"name": name, "datatype": datatype, "shape": list(shape)}


@contextlib.contextmanager
def declaring(inputs=(), outputs=(), answer=lambda _: ([], b""), name="other"):
    """Yields its URL, and the JSON part and the binary part of each request that it gets."""
    asked = []

    async def handler(request, writer):
        if request.method == "GET":
            page = (
                {"name": name} if request.path == "/v2" else {"inputs": inputs, "outputs": outputs}
            )
            return http_server.reply(json.dumps(page).encode())
        length = int(request.headers.get("inference-header-content-length", len(request.body)))
        asked.append((json.loads(request.body[:length]), request.body[length:]))
        given, tail = answer(asked[-1][0]["inputs"])
        return http_server.reply(json.dumps({"outputs": given}).encode() + tail)

    with http_server.serve(handler) as server:
        yield server.url, asked


def load(url, protocol="oip-json", **options):
    return servemark.load(url, protocol=protocol, requests=50, concurrency=2, **options)


def shapes(asked):
    return {tuple(tuple(it["shape"]) for it in head["inputs"]) for head, _ in asked}


@pytest.mark.parametrize(
    ("declared", "sent"),
    [
        ([(3, 8, 8), (1,)], ((3, 8, 8), (1,))),
        ([(-1, 4), ()], ((5, 4), ())),
        ([(2,), (-1, 4)], ((2,), (5, 4))),
    ],
)
def test_inputs_go_in_their_declared_shapes(declared, sent):
    inputs = [tensor(f"in{i}", "FP32", *shape) for i, shape in enumerate(declared)]
    with declaring(inputs) as (url, asked):
        assert load(url, batch=5)["ok"] == 50
    assert shapes(asked) == {sent}


@pytest.mark.parametrize("declared", [[], [tensor("input__0", "FP32", -1, 3)]])
def test_a_server_may_call_the_models_tensors_otherwise(tmp_path, declared):
    def answer(inputs, shift=0):
        values = LINE.predict(np.reshape(inputs[0]["data"], (-1, 3))) + shift
        return [tensor("predict", "FP64", len(values), 1) | {"data": values.tolist()}], b""

    joblib.dump(LINE, tmp_path / "m.joblib")
    with declaring(declared, answer=answer) as (url, asked):
        assert load(url, model=tmp_path / "m.joblib")["verified"] == 50
    names = {(head["inputs"][0]["name"], head["inputs"][0]["datatype"]) for head, _ in asked}
    assert names == {("input__0", "FP32") if declared else ("features", "FP64")}
    with declaring(declared, answer=lambda inputs: answer(inputs, 1)) as (url, _):
        assert load(url, model=tmp_path / "m.joblib")["wrong"] == 50


def test_with_empty_metadata_the_data_gives_the_inputs(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n1.5,\n")
    with declaring() as (url, asked):
        assert load(url, data=tmp_path / "d.csv")["ok"] == 50
        with pytest.raises(servemark.InputError, match=r"declares no inputs.*--data"):
            load(url)
    assert asked[0][0]["inputs"] == [tensor("input-0", "FP64", 1, 2) | {"data": [1.5, None]}]


def test_triton_gets_a_gap_as_a_bare_nan(tmp_path):
    (tmp_path / "d.csv").write_text("a,b\n1.5,\n")
    with declaring([tensor("x", "FP32", -1, 2)], name="triton") as (url, asked):
        load(url, data=tmp_path / "d.csv")
    assert np.isnan(asked[0][0]["inputs"][0]["data"][1])


def test_a_bytes_input_gets_the_files_of_a_folder_of_images(tmp_path):
    Image.new("RGB", (4, 4)).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    with declaring([tensor("image", "BYTES", -1)]) as (url, asked):
        assert load(url, "oip-binary", data=tmp_path)["ok"] == 50
    assert {tail for _, tail in asked} == {struct.pack("<I", len(content)) + content}


def test_bf16_goes_both_ways_and_is_judged_by_its_precision(tmp_path):
    model = save_graph("g (float[n,2] x) => (float[n,2] y) {y = Identity(x)}", tmp_path / "m.onnx")
    np.save(tmp_path / "d.npy", [[1.0, 3.01]])
    rounded = np.array([1, 3.01], ml_dtypes.bfloat16).tobytes()
    output = tensor("y", "BF16", 1, 2) | {"parameters": {"binary_data_size": 4}}
    sides = [tensor("x", "BF16", -1, 2)], [tensor("y", "BF16", -1, 2)]
    with declaring(*sides, lambda _: ([output], rounded)) as (url, asked):
        assert load(url, "oip-binary", data=tmp_path / "d.npy")["ok"] == 50
        assert load(url, "oip-binary", model=model, data=tmp_path / "d.npy")["verified"] == 50
    assert {(head["inputs"][0]["datatype"], tail) for head, tail in asked} == {("BF16", rounded)}


def test_a_batch_dependent_model_is_still_held_to_its_answers_alone(tmp_path):
    def shrunk(inputs):
        return [
            {**inputs[0], "name": "output", "data": [1e-3 * it for it in inputs[0]["data"]]}
        ], b""

    (tmp_path / "f.py").write_text("def predict(x): return x - x.mean(0)")
    np.save(tmp_path / "d.npy", np.arange(1.0, 9).reshape(4, 2))
    with declaring(answer=shrunk) as (url, _):
        summary = load(url, model=tmp_path / "f.py", data=tmp_path / "d.npy")
    assert (summary["wrong_before_load"], summary["wrong"]) == (4, 0)
    assert {"wrong-answers", "batch-dependent"} <= set(summary["flags"])


def test_an_input_that_a_server_takes_rounded_is_judged_on_the_rounded_value(tmp_path):
    def answer(inputs):
        above = [float(np.float32(it)) > 0.1 for it in inputs[0]["data"]]
        return [tensor("output", "BOOL", 1, 1) | {"data": above}], b""

    (tmp_path / "f.py").write_text("def predict(x): return x > 0.1")
    np.save(tmp_path / "d.npy", [[0.1]])
    with declaring([tensor("x", "FP32", -1, 1)], answer=answer) as (url, _):
        assert load(url, model=tmp_path / "f.py", data=tmp_path / "d.npy")["verified"] == 50

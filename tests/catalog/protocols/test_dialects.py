"""Every dialect carries every tensor unchanged."""

import base64
import json
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from servemark.catalog.protocols import PROTOCOLS, protos
from servemark.catalog.protocols.dialect import Route
from servemark.codec import BadInputError, nested, oip_wire
from servemark.core.tensors import Signature, TensorSpec

GENERAL = [name for name in PROTOCOLS if name != "clustering-grpc"]
DTYPES = [*oip_wire.NUMBERS.values(), "str", "bytes"]


def route_of(dtypes, name="model"):
    specs = tuple(TensorSpec(key, dtype, (-1,)) for key, dtype in dtypes.items())
    return Route(name, Signature(specs, specs), batched=True)


@st.composite
def tensor_sets(draw):
    rows = draw(st.integers(1, 3))
    dtypes = draw(
        st.dictionaries(st.text(min_size=1), st.sampled_from(DTYPES), min_size=1, max_size=3)
    )
    tensors = {}
    for name, dtype in dtypes.items():
        shape = (rows, *draw(st.lists(st.integers(1, 3), max_size=2)))
        if dtype in ("str", "bytes"):
            item = st.text() if dtype == "str" else st.binary()
            items = [draw(item) for _ in range(np.prod(shape))]
            tensors[name] = np.array(items, object).reshape(shape)
        else:
            array = draw(arrays.arrays(dtype, shape))
            tensors[name] = np.asfortranarray(array) if draw(st.booleans()) else array
    return route_of(dtypes), tensors


def rest_echo(body):
    return body.replace(b'"inputs":[{"name"', b'"outputs":[{"name"', 1)


def echoed(name, body):
    """The reply of a server that answers with its inputs."""
    if name == "tfserving-json":
        return json.dumps({"predictions": json.loads(body)["instances"]}, indent=4).encode()
    if name == "bentoml-json":
        return json.dumps(json.loads(body)["inputs"]).encode()
    if name == "litserve-json":
        return json.dumps({"output": json.loads(body)["input"]}).encode()
    if name == "mlflow-json":
        return json.dumps({"predictions": json.loads(body)["inputs"]}).encode()
    if name == "tfserving-grpc":
        message = lambda kind: protos.own_message("tfserving", f"tensorflow.serving.{kind}")  # noqa: E731
        inputs = message("PredictRequest").FromString(body).inputs
        return message("PredictResponse")(outputs=dict(inputs)).SerializeToString()
    if name == "oip-grpc":
        request = protos.own_message("inference", "inference.ModelInferRequest").FromString(body)
        reply = protos.own_message("inference", "inference.ModelInferResponse")
        raws = request.raw_input_contents
        return reply(outputs=request.inputs, raw_output_contents=raws).SerializeToString()
    if name == "torchserve-grpc":
        package = "org.pytorch.serve.grpc.inference"
        request = protos.own_message("torchserve", f"{package}.PredictionsRequest").FromString(body)
        reply = protos.own_message("torchserve", f"{package}.PredictionResponse")
        return reply(prediction=rest_echo(request.input["body"])).SerializeToString()
    return rest_echo(body)


@pytest.mark.parametrize("name", GENERAL)
@given(drawn=tensor_sets())
def test_tensors_survive_a_round_trip(name, drawn):
    protocol, (route, tensors) = PROTOCOLS[name], drawn
    if protocol.unfit(route.signature):
        assert name == "tfserving-json"
        return
    back = protocol.decode(route, echoed(name, protocol.encode(route, tensors).body))
    assert back.keys() == tensors.keys()
    for key, array in tensors.items():
        assert (back[key].dtype, back[key].shape) == (array.dtype, array.shape)
        np.testing.assert_array_equal(back[key], array)


@pytest.mark.parametrize("protocol", PROTOCOLS.values(), ids=PROTOCOLS)
def test_every_protocol_keeps_the_contract(protocol):
    inputs = (TensorSpec("features", "float64", (-1, 2)),)
    signature = Signature(inputs, (TensorSpec("cluster_index", "int32", (-1,)),))
    route, tensors = Route("a b/c\r\n?", signature, False), {"features": np.array([[0.5, 2.0]])}
    request, path = protocol.encode(route, tensors), protocol.path(route)
    assert protocol.unfit(signature) is None
    assert request == protocol.encode(route, tensors)
    assert path.startswith("/") and not set(path) & set(" \r\n?")
    assert ("content-type" in dict(request.headers)) == (protocol.transport == "http")
    assert protocol.name.endswith("-grpc") == (protocol.transport == "grpc")
    assert (struct.pack("<2d", 0.5, 2) in request.body) == (not protocol.name.endswith("json"))
    assert (b"0.5,2.0" in request.body) == protocol.name.endswith("json")
    with pytest.raises(Exception):  # noqa: B017
        protocol.decode(route, b"<html>Bad gateway</html>")


def test_the_binary_extension_has_the_documented_layout():
    tensors = {"n": np.array([1, 2], "uint16"), "t": np.array(["é", ""], object)}
    request = PROTOCOLS["oip-binary"].encode(route_of({"n": "uint16", "t": "str"}), tensors)
    length = int(dict(request.headers)["inference-header-content-length"])
    assert request.body[length:] == b"\1\0\2\0" + b"\2\0\0\0\xc3\xa9" + b"\0\0\0\0"
    assert json.loads(request.body[:length])["inputs"][1] == {
        "name": "t",
        "datatype": "BYTES",
        "shape": [2],
        "parameters": {"binary_data_size": 10},
    }


def test_files_are_base64_inside_json():
    route, tensors = route_of({"image": "bytes"}), {"image": np.array([b"\xff\xd8\0"], object)}
    text = base64.b64encode(b"\xff\xd8\0").decode()
    sent = {n: json.loads(PROTOCOLS[n].encode(route, tensors).body) for n in GENERAL if "json" in n}
    assert sent["oip-json"]["inputs"][0]["data"] == [text]
    assert sent["tfserving-json"] == {"instances": [{"b64": text}]}


def test_a_reply_may_nest_its_data_and_mix_json_with_binary():
    outputs = [
        {"name": "a", "datatype": "INT32", "shape": [2, 1], "data": [[1], [2]]},
        {"name": "b", "datatype": "UINT8", "shape": [2], "parameters": {"binary_data_size": 2}},
    ]
    body = json.dumps({"id": "}é", "outputs": outputs}, ensure_ascii=False).encode() + b" }"
    found = PROTOCOLS["oip-binary"].decode(route_of({}), body)
    assert {name: array.tolist() for name, array in found.items()} == {
        "a": [[1], [2]],
        "b": [32, 125],
    }


@pytest.mark.parametrize(
    "tensor",
    [
        {"datatype": "INT32", "shape": [1], "data": [1.5]},
        {"datatype": "INT8", "shape": [1], "data": [300]},
        {"datatype": "FP32", "shape": [2], "data": [1.0]},
        {"datatype": "FP32", "shape": [-1], "data": [1.0]},
        {"datatype": "BYTES", "shape": [1], "data": [1]},
        # What Triton sends under numpy 2.
        {"datatype": "INT32", "shape": [1], "parameters": {"binary_data_size": 0}},
    ],
)
def test_a_damaged_tensor_is_refused_and_never_mended(tensor):
    body = json.dumps({"outputs": [{"name": "y", **tensor}]}).encode()
    with pytest.raises((ValueError, OverflowError)):
        PROTOCOLS["oip-binary"].decode(route_of({}), body)


def test_a_short_tensorflow_list_repeats_its_last_value():
    shape = {"dim": [{"size": 3}]}
    outputs = {
        "short": {"dtype": 3, "tensor_shape": shape, "int_val": [4, 5]},
        "empty": {"dtype": 1, "tensor_shape": shape},
        "half": {"dtype": 19, "tensor_shape": shape, "half_val": [0x3C00]},
    }
    reply = protos.own_message("tfserving", "tensorflow.serving.PredictResponse")(outputs=outputs)
    found = PROTOCOLS["tfserving-grpc"].decode(route_of({}), reply.SerializeToString())
    assert {name: array.tolist() for name, array in found.items()} == {
        "short": [4, 5, 5],
        "empty": [0, 0, 0],
        "half": [1, 1, 1],
    }


def test_tfserving_takes_inputs_with_no_shared_axis_in_its_columnar_form():
    inputs = (TensorSpec("word", "str", (-1,)), TensorSpec("t", "float32", (), per_row=False))
    outputs = (TensorSpec("y", "float32", (-1,)), TensorSpec("n", "int32", ()))
    route, dialect = Route("m", Signature(inputs, outputs), True), PROTOCOLS["tfserving-json"]
    tensors = {"word": np.array(["a", None], object), "t": np.array(0.5, np.float32)}
    assert dialect.encode(route, tensors).body == b'{"inputs":{"word":["a",""],"t":0.5}}'
    reply = dialect.decode(route, b'{"outputs": {"y": [1.5, -Infinity], "n": 2}}')
    assert (reply["y"].tolist(), reply["n"].tolist()) == ([1.5, -np.inf], 2)


@pytest.mark.parametrize(
    ("shapes", "rows", "form"),
    [
        ([(-1,), (-1, 3)], 2, "instances"),
        ([(-1,), ()], 2, "inputs"),
        ([(-1,), (4,)], 2, "inputs"),
        ([(-1,)], 3, "inputs"),
    ],
)
def test_tfserving_uses_rows_only_where_all_inputs_and_all_outputs_have_them(shapes, rows, form):
    inputs = route_of({"a": "int32", "b": "int32"}).signature.inputs
    outputs = tuple(TensorSpec(f"y{n}", "int32", shape) for n, shape in enumerate(shapes))
    tensors = {"a": np.zeros(2, "int32"), "b": np.zeros(rows, "int32")}
    sent = PROTOCOLS["tfserving-json"].encode(Route("m", Signature(inputs, outputs), True), tensors)
    assert list(json.loads(sent.body)) == [form]


def test_tfserving_json_carries_a_binary_output_only_under_its_own_suffix():
    unfit = PROTOCOLS["tfserving-json"].unfit
    assert "End its name in _bytes" in unfit(route_of({"png": "bytes"}).signature)
    assert unfit(route_of({"png_bytes": "bytes"}).signature) is None


@pytest.mark.parametrize(
    "values", [None, {}, {"x": [[1], [2, 3]]}, {"x": [1.5]}, {"x": [300]}, {"x": [None]}, {"x": {}}]
)
def test_nested_lists_that_are_no_tensor_of_the_type_are_bad_input(values):
    with pytest.raises(BadInputError, match="x"):
        nested.read(values, [{"name": "x", "dtype": "int8"}])


def test_tfserving_sends_and_reads_bfloat16():
    spec = TensorSpec("x", "bfloat16", (-1,))
    route, dialect = Route("m", Signature((spec,), (spec,)), True), PROTOCOLS["tfserving-grpc"]
    sent = dialect.encode(route, {"x": np.array([1.5], ml_dtypes.bfloat16)}).body
    request, reply = (
        protos.own_message("tfserving", f"tensorflow.serving.Predict{it}")
        for it in ("Request", "Response")
    )
    tensor = request.FromString(sent).inputs["x"]
    assert (tensor.dtype, tensor.tensor_content) == (14, b"\xc0\x3f")
    listed = {"dtype": 14, "tensor_shape": tensor.tensor_shape, "half_val": [0x3FC0]}
    for form in (tensor, listed):
        assert dialect.decode(route, reply(outputs={"x": form}).SerializeToString())["x"] == 1.5

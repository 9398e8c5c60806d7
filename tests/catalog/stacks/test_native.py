"""The native ONNX server answers as the Python stacks do."""

import json
import math
from dataclasses import replace

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from skl2onnx import to_onnx
from sklearn.linear_model import LogisticRegression
from support import contract, graphs
from support.contract import FLAT, assert_all_right
from support.tables import save_graph

from servemark.catalog.models import open_model
from servemark.catalog.protocols import PROTOCOLS, protos
from servemark.core.tensors import TensorSpec
from servemark.experiment import deployments
from servemark.experiment.spec import DeploymentSpec
from servemark.measure import asking

INFER = "/v2/models/my-model.v2/infer"
SERVICE = "inference.GRPCInferenceService"
SMALL = graphs.identity(
    TensorSpec("x", "float32", (-1, 2), gaps=True),
    TensorSpec("n", "int16", (-1,)),
    TensorSpec("word", "str", (-1,), gaps=True, filler="?"),
    TensorSpec("blank", "str", (-1,), gaps=True, keeps_blanks=True, filler="?"),
    TensorSpec("k", "float64", (), per_row=False),
)
GOOD = {
    "x": {"datatype": "FP32", "shape": [2, 2], "data": [[0.1, None], [3, -1e-9]]},
    "n": {"datatype": "INT16", "shape": [2], "data": [-7, 2.0]},
    "word": {"datatype": "BYTES", "shape": [2], "data": [None, ""]},
    "blank": {"datatype": "BYTES", "shape": [2], "data": [None, ""]},
    "k": {"datatype": "FP64", "shape": [1], "data": [0.3]},
}


def body(name="x", **change):
    entries = {**GOOD, name: {**GOOD.get(name, {}), **change}}
    return {"inputs": [{"name": key, **entry} for key, entry in entries.items()]}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    model = graphs.echo(FLAT, TensorSpec("bits", "bool", (-1, 2, 3)))
    with graphs.running("tonic", model, tmp_path_factory.mktemp("echo")) as started:
        yield started


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    """Asks tonic and FastAPI, each with the small model."""
    with (
        graphs.running("tonic", SMALL, tmp_path_factory.mktemp("tonic")) as native,
        graphs.running("fastapi", SMALL, tmp_path_factory.mktemp("fastapi")) as python,
    ):
        ports = [it.endpoint("oip-json").port for it in (native, python)]
        yield lambda *request: [graphs.ask(port, *request) for port in ports]


def test_every_type_comes_back_unchanged_on_one_port(server):
    inputs = [server.model.sample(rows, rows) for rows in (1, 2, 7, 300, 1)]
    inputs[-1]["flat"][0] = "a\0b" * 3_000_000
    for protocol in server.protocols:
        assert_all_right(server.send(protocol, inputs)[0], 5)
    assert len({server.endpoint(protocol).port for protocol in server.protocols}) == 1


@pytest.mark.parametrize("settings", [{}, {"workers": 2, "threads": 2, "max_batch": 16}])
def test_a_thousand_waiting_requests_are_queued_and_each_gets_its_own(settings, tmp_path):
    with graphs.running("tonic", graphs.echo(FLAT), tmp_path, **settings) as server:
        inputs = [server.model.sample(1 + seed % 3, seed) for seed in range(100)]
        for protocol in server.protocols:
            assert_all_right(server.send(protocol, inputs, concurrency=1100, times=22)[0], 2200)


def test_failures_have_their_class_and_name_the_input(server):
    [good] = server.samples(1)
    cases = [
        ("bad-request", {**good, "int8": np.zeros((1, 3), "int8")}, None),
        ("bad-request", {**good, "int8": np.zeros((2, 2), "int8")}, None),
        ("bad-request", {**good, "int8": np.zeros((1, 2), "int16")}, None),
        ("bad-request", {k: v for k, v in good.items() if k != "int8"}, None),
        ("bad-request", {**good, "int88": good["int8"]}, None),
        # Large, so that it is refused while it is still being sent.
        ("not-found", {**good, "flat": np.array(["a" * 9_000_000], object)}, "other"),
    ]
    for protocol in server.protocols:
        for kind, tensors, name in cases:
            [failure] = server.send(protocol, [tensors], name)[0].failures
            assert failure.kind == kind and (name or "int8" in failure.message), failure
        dialect, inputs = PROTOCOLS[protocol], server.model.signature.inputs
        assert asking.signature(server.endpoint(protocol), dialect, "my-model.v2").inputs == inputs


def test_grpc_has_health_reflection_and_typed_contents(server):
    def call(method, **fields):
        asked, told = (
            protos.own_message("inference", f"inference.{method}{it}")
            for it in ("Request", "Response")
        )
        stub = channel.unary_unary(f"/{SERVICE}/{method}", asked.SerializeToString, told.FromString)
        return stub(asked(**fields))

    with grpc.insecure_channel(server.endpoint("oip-grpc").address) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for name in ("", SERVICE):
            status = check(health_pb2.HealthCheckRequest(service=name)).status
            assert status == health_pb2.HealthCheckResponse.SERVING
        assert SERVICE in ProtoReflectionDescriptorDatabase(channel).get_services()
        assert call("ServerLive").live and call("ServerReady").ready
        assert call("ModelReady", name="my-model.v2", version="1").ready
        assert call("ServerMetadata").name == "servemark"
        entry = {"name": "int8", "datatype": "INT8", "contents": {"int_contents": [-1, 300]}}
        with pytest.raises(grpc.RpcError, match="int8 holds 300, which is no INT8"):
            call("ModelInfer", model_name="my-model.v2", inputs=[entry])
        for path in (f"/{SERVICE}/Other", "/other.Service/Method"):
            with pytest.raises(grpc.RpcError, match="UNIMPLEMENTED"):
                channel.unary_unary(path)(b"")


def test_gaps_and_scalars_are_answered_as_by_fastapi(both):
    native, python = both(INFER, {**body(), "id": "r7"})
    assert native == python
    data = [output["data"] for output in native[1]["outputs"]]
    assert data == [[0.1, None, 3, -1e-9], [-7, 2], ["?", "?"], ["?", ""], [0.3]]
    native, python = both(INFER, body(data=[math.inf, -math.inf, 1e300, 0.5]))
    assert native == python and native[1]["outputs"][0]["data"][:3:2] == [math.inf] * 2


@pytest.mark.parametrize(
    "path",
    [
        "/v2",
        "/v2/health/live",
        "/v2/health/ready",
        "/v2/models/my-model.v2",
        "/v2/models/my%2Dmodel.v2/versions/1/ready",
        "/v2/models/my-model.v2/versions/2",
        "/v2/models/other/ready",
    ],
)
def test_what_it_says_of_itself_is_what_fastapi_says(both, path):
    native, python = both(path)
    assert native == python


def test_an_unknown_path_or_method_is_refused(both):
    for path in ("/", "/v2/models/my-model.v2/other", f"/{SERVICE}/ServerLive"):
        assert [status for status, _ in both(path) + both(path, b"{}")] == [404] * 4
    assert [status for status, _ in both(INFER) + both("/v2", b"{}")] == [405] * 4
    assert both(INFER, b"{}", {"content-encoding": "gzip"})[0][0] == 415


ODD = st.sampled_from([None, True, -1, 0, 1, 2, 1.5, 70_000, 2**63, 1e30, "a", "INT16", {}])
SIZES = st.lists(st.sampled_from([-1, 0, 1, 2, 4, 2**62]), max_size=3)


@settings(max_examples=200)
@given(
    st.sampled_from([*GOOD, "other"]),
    st.one_of(
        st.fixed_dictionaries({"data": st.lists(ODD | st.lists(ODD, max_size=2), max_size=4)}),
        st.fixed_dictionaries({"data": st.lists(ODD, min_size=2, max_size=2)}),
        st.fixed_dictionaries({"shape": SIZES}),
        st.fixed_dictionaries({"datatype": ODD}),
    ),
)
def test_an_odd_tensor_is_taken_or_refused_as_by_fastapi(both, name, change):
    native, python = both(INFER, body(name, **change))
    assert native[0] == python[0] and native[0] in (200, 400), (native, python)
    assert native == python if native[0] == 200 else name in native[1]["error"]


def test_only_the_requested_outputs_are_sent(both):
    native, python = both(INFER, {**body(), "outputs": [{"name": "k_out"}, {"name": "n_out"}]})
    assert native == python and [it["name"] for it in native[1]["outputs"]] == ["k_out", "n_out"]
    native, python = both(INFER, {**body(), "outputs": [{"name": "z"}]})
    assert native == python and native[0] == 400


@pytest.mark.parametrize("length", ["-1", "x", "9" * 30, "99999", "3"])
def test_a_wrong_length_of_the_json_part_is_refused(both, length):
    sent = json.dumps(body()).encode()
    assert both(INFER, sent, {"inference-header-content-length": length})[0][0] == 400


def zipped(path):
    rows = np.random.default_rng(0).normal(size=(60, 3)).astype(np.float32)
    fitted = LogisticRegression().fit(rows, np.array(["z", "é", "B"])[rows.argmax(axis=1)])
    path.write_bytes(to_onnx(fitted, rows[:1]).SerializeToString())
    return path


def narrow(path):
    text = "g (float16[n, 2] h, bfloat16[n, 2] b) => (float16[n, 2] i, bfloat16[n, 2] c)"
    return save_graph(text + "{ i = Identity(h) c = Identity(b) }", path)


@pytest.mark.parametrize("write", [zipped, narrow])
def test_zipmap_and_narrow_floats_give_the_very_values_that_python_does(write, tmp_path):
    opened = open_model(str(write(tmp_path / "m.onnx")))
    with graphs.running(
        "tonic", replace(opened, compare=contract.echo().compare), tmp_path
    ) as server:
        inputs = server.samples(2, rows=5)
        for protocol in server.protocols:
            assert_all_right(server.send(protocol, inputs)[0], 2)


def test_the_protocols_follow_the_runtime_and_kmeans_stays_on_linfa():
    def offered(model, **keys):
        [it] = deployments.expand(DeploymentSpec(stack="tonic", **keys), model)
        return it, deployments.protocols_of(it, model)

    kmeans, inference = open_model("kmeans"), ["oip-json", "oip-binary", "oip-grpc"]
    linfa, protocols = offered(kmeans)
    assert (linfa.name, protocols) == ("linfa + tonic", ["clustering-grpc"])
    assert "oip-json with linfa" in deployments.obstacle(linfa, "oip-json", kmeans)
    assert offered(kmeans, runtime="onnxruntime")[1] == offered(SMALL)[1] == inference

    native, image = offered(SMALL)[0], open_model("resnet18").as_image
    assert deployments.obstacle(native, "oip-grpc", SMALL) is None
    assert "needs Python to read files" in deployments.obstacle(native, "oip-grpc", image)
    text = replace(SMALL, options={"text": {}})
    assert "needs Python for its tokenizer" in deployments.obstacle(native, "oip-grpc", text)

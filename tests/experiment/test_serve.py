"""`servemark serve`, through gRPC's own client."""

import math
import signal

import grpc
import numpy as np
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from support import cli

from servemark.catalog.protocols import protos
from servemark.kmeans import model_file

CENTROIDS = np.array([[0.0, 0.0], [10.0, 0.0], [0.0, 10.0]])


def call(channel, method, **fields):
    request, reply = (
        protos.own_message("clustering", f"ml.{method}{kind}") for kind in ("Request", "Response")
    )
    stub = channel.unary_unary(
        f"/ml.ClusteringService/{method}", request.SerializeToString, reply.FromString
    )
    return stub(request(**fields), timeout=30)


def batch(channel, *rows):
    return call(
        channel, "PredictBatch", observations=[{"features": row} for row in rows]
    ).cluster_indexes


@pytest.mark.parametrize(
    ("stack", "runtime"), [("grpcio", "sklearn"), ("grpcio", "linfa"), ("tonic", "linfa")]
)
def test_each_server_answers_refuses_bad_input_and_stops_gracefully(stack, runtime, tmp_path):
    model_file.write(tmp_path / "model.json", CENTROIDS)
    options = ("--stack", stack, "--runtime", runtime, "--model", tmp_path / "model.json")
    with cli.serving(*options) as (process, address), grpc.insecure_channel(address) as channel:
        assert address.startswith("127.0.0.1:")
        for bad, cause in [
            (
                lambda: call(channel, "Predict", features=[1, 2, 3]),
                "0 has 3 features, but the model takes 2",
            ),
            (lambda: call(channel, "Predict"), "has 0 features"),
            (lambda: call(channel, "Predict", features=[1, math.nan]), "holds NaN"),
            (lambda: batch(channel, [1, 2], [-math.inf, 0]), "observation 1 holds infinity"),
            (lambda: batch(channel, [1, 2], [3]), "observation 1 has 1 features"),
        ]:
            with pytest.raises(grpc.RpcError) as refusal:
                bad()
            assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
            assert cause in refusal.value.details()
        assert call(channel, "Predict", features=[9, 1]).cluster_index == 1
        assert batch(channel, [1, 9], [1, 1], [8, 0]) == [2, 0, 1]
        assert batch(channel) == []
        # The bytes that a 2019 client sends: field 1, packed doubles.
        raw = channel.unary_unary("/ml.ClusteringService/Predict")
        assert raw(b"\x0a\x10" + np.array([0.0, 9.0]).tobytes()) == b"\x08\x02"

        for service in ("", "ml.ClusteringService"):
            health = health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(service=service)
            )
            assert health.status == health.SERVING
        assert "ml.ClusteringService" in ProtoReflectionDescriptorDatabase(channel).get_services()

        taken = cli.run("serve", *options, "--port", address.partition(":")[2], status=2)
        assert "Address already in use" in taken.stderr

        rows = [{"features": [9, 1]}] * 100_000
        request = protos.own_message("clustering", "ml.PredictBatchRequest")(observations=rows)
        slow = channel.unary_unary("/ml.ClusteringService/PredictBatch").future(
            request.SerializeToString()
        )
        call(channel, "Predict", features=[0, 0])
        process.send_signal(signal.SIGTERM)
        assert slow.result().endswith(b"\x01" * 100_000)
        assert process.wait() == 0


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (("--stack", "tonik"), "Did you mean 'tonic'"),
        (("--stack", "tonic", "--runtime", "sklearn"), "Choices: linfa"),
        (("--stack", "tonic", "--model", "absent.json"), "absent.json"),
    ],
)
def test_bad_options(options, says):
    assert says in cli.run("serve", *options, status=2).stderr

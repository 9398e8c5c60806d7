"""TorchServe's own API. It has no tensor format: the handler chooses one.

Ours takes the bodies of the Open Inference Protocol, so payloads are equal across stacks.
"""

from typing import Any
from urllib.parse import quote

from servemark.catalog.protocols import oip, protos
from servemark.catalog.protocols.dialect import BINARY, Protocol, Route
from servemark.core.tensors import Tensors
from servemark.core.wire import Request

_PACKAGE = "org.pytorch.serve.grpc.inference"


def _message(name: str) -> Any:
    return protos.own_message("torchserve", f"{_PACKAGE}.{name}")


def _path(route: Route) -> str:
    return f"/predictions/{quote(route.model_name, safe='')}"


def _encode_binary(route: Route, tensors: Tensors) -> Request:
    return Request(oip.encode_binary(route, tensors).body, BINARY)


def _encode_grpc(route: Route, tensors: Tensors) -> Request:
    body = oip.encode_binary(route, tensors).body
    message = _message("PredictionsRequest")(model_name=route.model_name, input={"body": body})
    return Request(message.SerializeToString())


def _decode_grpc(route: Route, body: bytes) -> Tensors:
    return oip.decode_binary(route, _message("PredictionResponse").FromString(body).prediction)


DIALECTS = (
    Protocol(
        "torchserve-json", "http", "json", _path, oip.encode_json, oip.decode_json, has_null=True
    ),
    Protocol("torchserve-binary", "http", "binary", _path, _encode_binary, oip.decode_binary),
    Protocol(
        "torchserve-grpc",
        "grpc",
        "binary",
        lambda _: f"/{_PACKAGE}.InferenceAPIsService/Predictions",
        _encode_grpc,
        _decode_grpc,
    ),
)

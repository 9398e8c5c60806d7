"""The Open Inference Protocol (KServe V2): JSON, the binary tensor extension, and gRPC."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from servemark.catalog.protocols import protos
from servemark.catalog.protocols.dialect import BINARY, JSON, Ask, Protocol, Route
from servemark.codec import oip_wire
from servemark.core.tensors import Signature, Tensors, TensorSpec
from servemark.core.wire import Request

REQUEST_ID = "1"
"""Without one, MLServer stamps each reply with a new id, and no two replies are alike."""
_SERVICE = "/inference.GRPCInferenceService"


def model_path(name: str) -> str:
    return f"/v2/models/{quote(name, safe='')}"


def _infer_path(route: Route) -> str:
    return f"{model_path(route.model_name)}/infer"


def encode_json(route: Route, tensors: Tensors) -> Request:
    head: dict[str, Any] = {"id": REQUEST_ID}
    if route.files or any(spec.dtype == "bytes" for spec in route.signature.inputs):
        # A handler in Triton or MLServer cannot see whether the request came as JSON.
        head["parameters"] = {"base64": True}
    return Request(oip_wire.write_rest(head, "inputs", tensors, (), route.null)[0], JSON)


def encode_binary(route: Route, tensors: Tensors) -> Request:
    head = {"id": REQUEST_ID, "parameters": {"binary_data_output": True}}
    body, length = oip_wire.write_rest(head, "inputs", tensors, tensors)
    return Request(body, (*BINARY, (oip_wire.HEADER_LENGTH, str(length))))


def decode_json(route: Route, body: bytes) -> Tensors:
    return oip_wire.read_rest(oip_wire.parse_json(body)["outputs"], memoryview(b""), route.files)


def decode_binary(route: Route, body: bytes) -> Tensors:
    length = oip_wire.json_length(body)
    outputs = oip_wire.parse_json(body[:length])["outputs"]
    return oip_wire.read_rest(outputs, memoryview(body)[length:], route.files)


def _message(name: str) -> Any:
    return protos.own_message("inference", f"inference.{name}")


def _encode_grpc(route: Route, tensors: Tensors) -> Request:
    inputs, raws = oip_wire.write_grpc(tensors)
    message = _message("ModelInferRequest")(
        model_name=route.model_name, id=REQUEST_ID, inputs=inputs, raw_input_contents=raws
    )
    return Request(message.SerializeToString())


def _decode_grpc(route: Route, body: bytes) -> Tensors:
    reply = _message("ModelInferResponse").FromString(body)
    return oip_wire.read_grpc(reply.outputs, reply.raw_output_contents, route.files)


def _spec(tensor: Mapping[str, Any]) -> TensorSpec:
    dtype = (oip_wire.NUMBERS | {"BYTES": "str", "BF16": "bfloat16"})[tensor["datatype"]]
    return TensorSpec(tensor["name"], dtype, tuple(map(int, tensor.get("shape", ()))))


def _signature(metadata: Mapping[str, Any]) -> Signature:
    inputs, outputs = (tuple(map(_spec, metadata.get(key) or ())) for key in ("inputs", "outputs"))
    return Signature(inputs, outputs)


def _signature_by_rest(ask: Ask, name: str) -> Signature:
    return _signature(oip_wire.parse_json(ask(model_path(name), b"")))


def takes_null(ask: Ask) -> bool:
    """Triton refuses it, and takes a bare NaN instead."""
    return bool(oip_wire.parse_json(ask("/v2", b"")).get("name") != "triton")


def _signature_by_grpc(ask: Ask, name: str) -> Signature:
    from google.protobuf.json_format import MessageToDict

    request = _message("ModelMetadataRequest")(name=name).SerializeToString()
    reply = ask(f"{_SERVICE}/ModelMetadata", request)
    return _signature(MessageToDict(_message("ModelMetadataResponse").FromString(reply)))


DIALECTS = (
    Protocol(
        "oip-json",
        "http",
        "json",
        _infer_path,
        encode_json,
        decode_json,
        read_signature=_signature_by_rest,
        has_null=True,
    ),
    Protocol(
        "oip-binary",
        "http",
        "binary",
        _infer_path,
        encode_binary,
        decode_binary,
        read_signature=_signature_by_rest,
    ),
    Protocol(
        "oip-grpc",
        "grpc",
        "binary",
        lambda _: f"{_SERVICE}/ModelInfer",
        _encode_grpc,
        _decode_grpc,
        read_signature=_signature_by_grpc,
    ),
)

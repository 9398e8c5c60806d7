"""TensorFlow Serving's Predict: REST, in its row form where the inputs have rows, and gRPC."""

import base64
import json
import math
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import numpy as np
import orjson

from servemark.catalog.protocols import protos
from servemark.catalog.protocols.dialect import JSON, Ask, Protocol, Route
from servemark.codec import oip_wire
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Array, Signature, Tensors, TensorSpec, rows
from servemark.core.wire import Request

SIGNATURE = "serving_default"
_SERVICE = "/tensorflow.serving.PredictionService"
_TYPES = {
    # Its number, its name, and the list that holds its values.
    "float32": (1, "DT_FLOAT", "float_val"),
    "float64": (2, "DT_DOUBLE", "double_val"),
    "int32": (3, "DT_INT32", "int_val"),
    "uint8": (4, "DT_UINT8", "int_val"),
    "int16": (5, "DT_INT16", "int_val"),
    "int8": (6, "DT_INT8", "int_val"),
    "str": (7, "DT_STRING", "string_val"),
    "int64": (9, "DT_INT64", "int64_val"),
    "bool": (10, "DT_BOOL", "bool_val"),
    "bfloat16": (14, "DT_BFLOAT16", "half_val"),
    "uint16": (17, "DT_UINT16", "int_val"),
    "float16": (19, "DT_HALF", "half_val"),
    "uint32": (22, "DT_UINT32", "uint32_val"),
    "uint64": (23, "DT_UINT64", "uint64_val"),
}
_DTYPES = {key: dtype for dtype, (number, name, _) in _TYPES.items() for key in (number, name)}


def _model_path(name: str) -> str:
    return f"/v1/models/{quote(name, safe='')}"


def _to_json(value: Any) -> Any:
    """One row of a tensor, as something that orjson writes in TensorFlow Serving's way."""
    if isinstance(value, bytes):
        return {"b64": base64.b64encode(value).decode()}
    if isinstance(value, str | None):
        return str(value or "")
    if value.dtype.kind in "OUS":
        return [_to_json(item) for item in value] if value.ndim else _to_json(value.item())
    if value.dtype.kind == "f" and not np.isfinite(value).all():
        return orjson.Fragment(json.dumps(value.tolist()))
    return np.ascontiguousarray(value) if value.ndim else value[()]


def _has_rows(signature: Signature, tensors: Tensors) -> bool:
    """The row form needs a first axis that all inputs share, and one that all outputs do."""
    specs = (*signature.inputs, *signature.outputs)
    return (
        all(spec.per_row and spec.shape for spec in specs)
        and len({spec.shape[0] for spec in signature.outputs}) <= 1
        and len({array.shape[:1] for array in tensors.values()}) == 1
    )


def _encode_json(route: Route, tensors: Tensors) -> Request:
    if not _has_rows(route.signature, tensors):
        columns = {name: _to_json(array) for name, array in tensors.items()}
        return Request(orjson.dumps({"inputs": columns}, option=orjson.OPT_SERIALIZE_NUMPY), JSON)
    if len(tensors) == 1:
        instances = _to_json(*tensors.values())
    else:
        instances = [
            {name: _to_json(array[row]) for name, array in tensors.items()}
            for row in range(rows(tensors))
        ]
    return Request(orjson.dumps({"instances": instances}, option=orjson.OPT_SERIALIZE_NUMPY), JSON)


def _from_json(values: Any, spec: TensorSpec) -> Array:
    if spec.dtype not in ("str", "bytes"):
        return oip_wire.from_values(values, oip_wire.DATATYPES[spec.dtype], np.shape(values), False)
    nested = np.array(values, dtype=object)
    items = (base64.b64decode(x["b64"]) if isinstance(x, dict) else x.encode() for x in nested.flat)
    return oip_wire.of_strings(items, nested.shape, spec.dtype == "bytes")


def _decode_json(route: Route, body: bytes) -> Tensors:
    reply, outputs = oip_wire.parse_json(body), route.signature.outputs
    values = reply["outputs" if "outputs" in reply else "predictions"]
    if len(outputs) == 1:
        return {outputs[0].name: _from_json(values, outputs[0])}
    if "outputs" in reply:
        return {s.name: _from_json(values[s.name], s) for s in outputs}
    return {s.name: _from_json([row[s.name] for row in values], s) for s in outputs}


def _unfit_for_json(signature: Signature) -> str | None:
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype in ("float16", "bfloat16", "uint16"):
            return f"TensorFlow Serving has no JSON form for {spec.dtype}"
    for spec in signature.outputs:
        if spec.dtype == "bytes" and not spec.name.endswith("_bytes"):
            return (
                f"TensorFlow Serving would write {spec.name} as text, which spoils its bytes. "
                "End its name in _bytes, or use tfserving-grpc"
            )
    return None


def _message(name: str) -> Any:
    return protos.own_message("tfserving", f"tensorflow.serving.{name}")


def _encode_grpc(route: Route, tensors: Tensors) -> Request:
    spec = {"name": route.model_name, "signature_name": SIGNATURE}
    message = _message("PredictRequest")(model_spec=spec)
    for name, array in tensors.items():
        tensor = message.inputs[name]
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
        if array.dtype.kind in "OUS":
            tensor.dtype = _TYPES["str"][0]
            tensor.string_val.extend(oip_wire.as_bytes(array))
        else:
            tensor.dtype, tensor.tensor_content = _TYPES[array.dtype.name][0], array.tobytes()
    return Request(message.SerializeToString(deterministic=True))


def _from_tensor(tensor: Any, file: bool) -> Array:
    dtype, shape = _DTYPES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    kind = oip_wire.number_type("BF16") if dtype == "bfloat16" else dtype
    if tensor.tensor_content:
        return np.frombuffer(tensor.tensor_content, kind).reshape(shape)
    values = getattr(tensor, _TYPES[dtype][2])[:]
    # A short list stands for one whose last value repeats, and an empty one for zeros.
    values += (values[-1:] or [b"" if dtype == "str" else 0]) * (math.prod(shape) - len(values))
    if dtype == "str":
        return oip_wire.of_strings(values, shape, file)
    return np.array(values, "uint16" if "float16" in dtype else dtype).view(kind).reshape(shape)


def _decode_grpc(route: Route, body: bytes) -> Tensors:
    outputs = _message("PredictResponse").FromString(body).outputs
    return {name: _from_tensor(tensor, name in route.files) for name, tensor in outputs.items()}


def _spec(name: str, info: Mapping[str, Any]) -> TensorSpec:
    dtype = _DTYPES[info["dtype"]]
    # TensorFlow Serving's own convention for strings that are not text.
    dtype = "bytes" if dtype == "str" and name.endswith("_bytes") else dtype
    dims = info.get("tensor_shape", {}).get("dim", ())
    return TensorSpec(name, dtype, tuple(int(dim.get("size", 0)) for dim in dims))


def _signature(packed: Mapping[str, Any]) -> Signature:
    if SIGNATURE not in packed["signature_def"]:
        raise ServemarkError(f"it has no signature named {SIGNATURE}")
    sides = (packed["signature_def"][SIGNATURE][key] for key in ("inputs", "outputs"))
    return Signature(*(tuple(_spec(name, side[name]) for name in sorted(side)) for side in sides))


def _signature_by_rest(ask: Ask, name: str) -> Signature:
    reply = oip_wire.parse_json(ask(f"{_model_path(name)}/metadata", b""))
    return _signature(reply["metadata"]["signature_def"])


def _signature_by_grpc(ask: Ask, name: str) -> Signature:
    from google.protobuf.json_format import MessageToDict

    request = _message("GetModelMetadataRequest")(
        model_spec={"name": name}, metadata_field=["signature_def"]
    )
    reply = ask(f"{_SERVICE}/GetModelMetadata", request.SerializeToString())
    packed = _message("GetModelMetadataResponse").FromString(reply).metadata["signature_def"]
    return _signature(MessageToDict(packed.value, preserving_proto_field_name=True))


DIALECTS = (
    Protocol(
        "tfserving-json",
        "http",
        "json",
        lambda route: f"{_model_path(route.model_name)}:predict",
        _encode_json,
        _decode_json,
        _unfit_for_json,
        _signature_by_rest,
    ),
    Protocol(
        "tfserving-grpc",
        "grpc",
        "binary",
        lambda _: f"{_SERVICE}/Predict",
        _encode_grpc,
        _decode_grpc,
        read_signature=_signature_by_grpc,
    ),
)

"""Triton's ModelStreamInfer, as its vLLM and TensorRT-LLM backends take it.

The messages are written by field number, from Triton's grpc_service.proto: a prompt's length is
known only once the engine has filled its blanks.
"""

import json
import struct
from collections.abc import Callable
from typing import Any

from servemark.catalog.llm.protocol import (
    DEFAULT_OUTPUT_TOKENS,
    Ask,
    Fetch,
    Manner,
    Protocol,
    Text,
    joined,
    merged,
)
from servemark.core.blanks import Piece, Pieces, Script, Sized
from servemark.core.errors import InputError, unknown
from servemark.core.wire import Request

_CONTENTS = {"BOOL": 1, "INT32": 2, "INT64": 3, "UINT32": 4, "UINT64": 5, "FP32": 6, "FP64": 7}


def _field(number: int, *pieces: Piece) -> Pieces:
    return bytes([number << 3 | 2]), Sized(joined(pieces))


def _varint(value: int) -> bytes:
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _fields(message: bytes, number: int) -> list[Any]:
    from google.protobuf import empty_pb2, unknown_fields

    found: Any = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [it.data for it in found if it.field_number == number]


def _contents(name: str, datatype: str, value: Any) -> Pieces:
    if datatype == "BYTES":
        whole = value if isinstance(value, str | Text) else json.dumps(value)
        parts = whole.parts if isinstance(whole, Text) else (whole,)
        return _field(
            8, *(it.encode(errors="replace") if isinstance(it, str) else it for it in parts)
        )
    if datatype in ("FP32", "FP64") and isinstance(value, int | float) and abs(value) < 1e38:
        return _field(_CONTENTS[datatype], struct.pack("<f" if datatype == "FP32" else "<d", value))
    if datatype in _CONTENTS and isinstance(value, int):
        return _field(_CONTENTS[datatype], _varint(value))
    raise InputError(f"the model's input {name} takes one {datatype}, which {value!r} is not.")


def _tensor(name: str, datatype: str, rank: int, value: Any) -> Pieces:
    about = *_field(1, name.encode()), *_field(2, datatype.encode()), *_field(3, b"\1" * rank)
    return _field(5, *about, *_field(5, *_contents(name, datatype, value)))


def _encode(ask: Ask, manner: Manner) -> Request:
    declared, length = manner.inputs, ask.output_tokens or DEFAULT_OUTPUT_TOKENS
    ours = {"text_input": ask.prompt, "stream": manner.stream, "exclude_input_in_output": True}
    sampling = {"max_tokens": length, "temperature": 0 if manner.greedy else None}
    if "sampling_parameters" in declared:
        sampling["ignore_eos"] = ask.exact or None
        others = {name: it for name, it in manner.extra.items() if name not in declared}
        ours["sampling_parameters"] = merged(merged({}, sampling), others)
    elif stray := next((name for name in manner.extra if name not in declared), None):
        raise InputError(f"--extra names an {unknown('input', stray, declared)}")
    else:
        # TensorRT-LLM renamed the input.
        least = dict.fromkeys(("min_tokens", "min_length"), length if ask.exact else None)
        ours |= merged({}, sampling | least)
    values = {name: it for name, it in merged(ours, manner.extra).items() if name in declared}
    message = (
        *_field(1, manner.model.encode()),
        *_field(4, *_field(1, b"triton_enable_empty_final_response"), *_field(2, b"\x08\1")),
        *(piece for name, it in values.items() for piece in _tensor(name, *declared[name], it)),
        *_field(6, *_field(1, b"text_output")),
    )
    return Request(b"", script=Script((joined(message),)))


def _models(call: Callable[[bytes], bytes]) -> list[str]:
    only_ready = b"\x10\1"
    return [name.decode() for model in _fields(call(only_ready), 1) for name in _fields(model, 1)]


def _inputs(fetch: Fetch, model: str) -> dict[str, tuple[str, int]]:
    name, found = model.encode(), {}
    for tensor in _fields(fetch("/ModelMetadata", b"\n" + _varint(len(name)) + name), 4):
        # The shape is packed, and each of its varints ends in a byte below 128.
        rank = sum(byte < 128 for shape in _fields(tensor, 3) for byte in shape)
        found[_fields(tensor, 1)[0].decode()] = _fields(tensor, 2)[0].decode(), rank
    if "text_input" not in found:
        raise InputError(
            f"{model!r} has no text_input, only {', '.join(found) or 'nothing'}. For TensorRT-LLM, "
            "name the ensemble or the BLS model. For a model of tensors, use --protocol oip-grpc."
        )
    return found


STREAM = Protocol(
    "triton-stream",
    "grpc",
    "triton",
    "/inference.GRPCInferenceService",
    "/ModelStreamInfer",
    _encode,
    "/RepositoryIndex",
    _models,
    inputs=_inputs,
)

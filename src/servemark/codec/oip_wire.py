"""Tensors as the Open Inference Protocol writes them, for our client and our servers alike.

The protocol has one type, BYTES, for both text and files. So a reader is given `files`: the names
of the tensors that stay bytes. Inside JSON those are base64.
"""

import base64
import json
import struct
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

Array = NDArray[Any]

HEADER_LENGTH = "inference-header-content-length"
NUMBERS = {
    "BOOL": "bool",
    **{f"INT{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"UINT{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": f"float{bits}" for bits in (16, 32, 64)},
}
DATATYPES = {dtype: name for name, dtype in NUMBERS.items()} | {"str": "BYTES", "bytes": "BYTES"}
# An array's `dtype.name` is computed in Python, and takes longer than the rest of a small request.
_BY_DTYPE = {np.dtype(dtype): name for name, dtype in NUMBERS.items()}
_CONTENTS = {
    **dict.fromkeys(("INT8", "INT16", "INT32"), "int"),
    **dict.fromkeys(("UINT8", "UINT16", "UINT32"), "uint"),
}


def datatype(array: Array) -> str:
    kind = array.dtype.kind
    return "BYTES" if kind in "OUS" else "BF16" if kind == "V" else _BY_DTYPE[array.dtype]


def number_type(kind: str) -> Any:
    if kind != "BF16":
        return NUMBERS[kind]
    # Only the client meets this type, and a server's environment may lack the package.
    try:
        from ml_dtypes import bfloat16
    except ImportError:
        raise ValueError("BF16 is not served; send FP32") from None
    return bfloat16


def described(specs: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [
        {"name": s["name"], "datatype": DATATYPES[s["dtype"]], "shape": s["shape"]} for s in specs
    ]


def as_bytes(array: Array) -> list[bytes]:
    """These have no null, so a missing text is the empty one."""
    items = array.ravel().tolist()
    return [item.encode() if isinstance(item, str) else item or b"" for item in items]


def of_strings(items: Iterable[bytes], shape: Sequence[int], file: bool) -> Array:
    kept = [bytes(item) if file else str(item, "utf-8") for item in items]
    return np.array(kept, dtype=object).reshape(shape)


def to_raw(array: Array) -> bytes:
    if array.dtype.kind in "OUS":
        return b"".join(struct.pack("<I", len(item)) + item for item in as_bytes(array))
    return array.tobytes()


def from_raw(raw: bytes | memoryview, kind: str, shape: Sequence[int], file: bool) -> Array:
    if kind != "BYTES":
        return np.frombuffer(raw, number_type(kind)).reshape(shape)
    items, at = [], 0
    while at < len(raw):
        start, at = at + 4, at + 4 + int.from_bytes(raw[at : at + 4], "little")
        items.append(bytes(raw[start:at]))
    if at > len(raw):
        raise ValueError("a string runs past the end of its tensor")
    return of_strings(items, shape, file)


def to_values(array: Array, null: bool = True) -> Any:
    """The flat `data` of a JSON tensor.

    A gap is null. For a reader that takes none, it is a bare NaN or the empty text.
    """
    flat = array.ravel()
    if flat.dtype.kind in "OUS":
        items = (base64.b64encode(x).decode() if isinstance(x, bytes) else x for x in flat.tolist())
        return [item if null else item or "" for item in items]
    flat = flat.astype(np.float32) if flat.dtype.kind == "V" else flat
    if flat.dtype.kind == "f" and (np.isinf(flat).any() if null else not np.isfinite(flat).all()):
        # orjson would write null here too, and so change the value.
        return orjson.Fragment(json.dumps(flat.tolist()))
    return flat


def from_values(values: Any, kind: str, shape: Sequence[int], file: bool) -> Array:
    if kind == "BYTES":
        items = np.array(values, dtype=object).ravel().tolist()
        if not all(isinstance(item, str) or (item is None and not file) for item in items):
            raise ValueError("a BYTES tensor holds something other than strings")
        items = [base64.b64decode(item, validate=True) for item in items] if file else items
        return np.array(items, dtype=object).reshape(shape)
    if kind == "BF16":
        return np.array(values, np.float32).astype(number_type(kind)).reshape(shape)
    array = np.array(values, dtype=NUMBERS[kind])
    if array.dtype.kind != "f" and array.tolist() != values:
        raise ValueError(f"some values do not fit {kind}")
    return array.reshape(shape)


def parse_json(text: bytes | memoryview) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        # Triton and TensorFlow Serving write a bare NaN or Infinity, which only this parser takes.
        return json.loads(bytes(text))


def write_rest(
    head: Mapping[str, Any],
    key: str,
    tensors: Mapping[str, Array],
    binary: Collection[str],
    null: bool = True,
) -> tuple[bytes, int]:
    """A body with the tensors under `key`, and the length of its JSON part."""
    entries, tail = [], []
    for name, array in tensors.items():
        entry: dict[str, Any] = {"name": name, "datatype": datatype(array), "shape": array.shape}
        if name in binary:
            tail.append(to_raw(array))
            entry["parameters"] = {"binary_data_size": len(tail[-1])}
        else:
            entry["data"] = to_values(array, null)
        entries.append(entry)
    text = orjson.dumps({**head, key: entries}, option=orjson.OPT_SERIALIZE_NUMPY)
    return b"".join([text, *tail]), len(text)


def json_length(body: bytes | bytearray) -> int:
    """Where the JSON part ends, for a reader that does not see the HTTP headers."""
    return json.JSONDecoder().raw_decode(body.decode("latin-1"))[1]


def read_rest(
    entries: Iterable[Mapping[str, Any]], tail: memoryview, files: Collection[str]
) -> dict[str, Array]:
    """`tail` is what follows the JSON part."""
    tensors = {}
    for entry in entries:
        form = entry["datatype"], _shape(entry["shape"]), entry["name"] in files
        size = (entry.get("parameters") or {}).get("binary_data_size")
        if size is None:
            tensors[entry["name"]] = from_values(entry["data"], *form)
        elif 0 <= size <= len(tail):
            tensors[entry["name"]], tail = from_raw(tail[:size], *form), tail[size:]
        else:
            raise ValueError(f"{entry['name']} claims {size} bytes, but {len(tail)} are left")
    if len(tail):
        raise ValueError(f"{len(tail)} bytes belong to no tensor")
    return tensors


def write_grpc(tensors: Mapping[str, Array]) -> tuple[list[dict[str, Any]], list[bytes]]:
    """The fields of each tensor's message, and the raw contents."""
    entries = [{"name": n, "datatype": datatype(a), "shape": a.shape} for n, a in tensors.items()]
    return entries, [to_raw(array) for array in tensors.values()]


def read_grpc(
    entries: Sequence[Any], raws: Sequence[bytes], files: Collection[str]
) -> dict[str, Array]:
    if raws and len(raws) != len(entries):
        raise ValueError(f"{len(entries)} tensors came with {len(raws)} raw contents")
    tensors = {}
    for index, entry in enumerate(entries):
        kind, shape, file = entry.datatype, _shape(entry.shape[:]), entry.name in files
        if raws:
            tensors[entry.name] = from_raw(raws[index], kind, shape, file)
            continue
        values = getattr(entry.contents, f"{_CONTENTS.get(kind, kind.lower())}_contents")[:]
        if kind == "BYTES":
            tensors[entry.name] = of_strings(values, shape, file)
        else:
            tensors[entry.name] = from_values(values, kind, shape, file)
    return tensors


def _shape(sizes: Sequence[int]) -> Sequence[int]:
    # numpy would take -1 to mean "whatever fits".
    if min(sizes, default=0) < 0:
        raise ValueError(f"the shape {list(sizes)} has a negative size")
    return sizes

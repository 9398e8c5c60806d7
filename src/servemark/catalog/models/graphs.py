"""What ONNX Runtime does not tell of a graph: its layers, categories and files of weights."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from servemark.catalog.protocols import protos

_LISTS = ("cats_strings", "keys_strings", "classes_strings", "string_vocabulary")
_LAYERS = {"MatMul": 1, "Gemm": 1, "Conv": 2, "LSTM": 2, "Attention": 2}
_LOCATION = re.compile(rb"\x0a\x08location\x12(?:[\0-\x7f]|[\x80-\xff].)", re.DOTALL)
"""A tensor's entry with that key, up to its value. Tensors may lie at any depth of a graph."""


def external_data(path: Path) -> list[Path]:
    content, names = path.read_bytes(), set()
    for found in _LOCATION.finditer(content):
        low, *high = found[0][11:]
        size = low % 128 + 128 * sum(high)
        names.add(os.fsdecode(content[found.end() : found.end() + size]))
    return sorted(filter(os.path.isfile, (path.parent / name for name in names)))


def _nodes(path: Path) -> Sequence[Any]:
    try:
        model = protos.own_message("onnx", "servemark.onnx.Model").FromString(path.read_bytes())
    except DecodeError:  # ONNX Runtime's own format.
        return ()
    return list(model.graph.node)


def operators(path: Path) -> list[str]:
    return [node.op_type for node in _nodes(path)]


def is_network(path: Path) -> bool:
    """Whether it has layers, and no integer ones. A linear model is one product."""
    used = operators(path)
    weight = sum(_LAYERS.get(op, 0) for op in used)
    return weight >= 2 and not any(re.search("Quantize|Integer|QLinear", op) for op in used)


def categories(path: Path) -> dict[str, tuple[str, ...]]:
    """By the name of a tensor, the texts that encoders further on look up."""
    known: dict[str, dict[str, None]] = {}
    # Nodes stand in the order in which they run.
    for node in reversed(_nodes(path)):
        lists = (it.strings for it in node.attribute if it.name in _LISTS)
        found = dict.fromkeys(text.decode(errors="replace") for it in lists for text in it)
        for output in node.output:
            found |= known.get(output, {})
        for name in node.input if found else ():
            known[name] = known.get(name, {}) | found
    return {name: tuple(texts) for name, texts in known.items()}

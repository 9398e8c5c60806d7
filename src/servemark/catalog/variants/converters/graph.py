"""Builds an ONNX graph, one node at a time."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"
OPSET = 20
_IR_VERSION = 10


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(object if dtype == "str" else dtype))


class Graph:
    """Tensors go by their names. Numbers are float64 unless a library computes otherwise."""

    def __init__(self, network_type: str = "float64") -> None:
        self.network_type = network_type
        """Of a neural network's layers. Only float32 can be quantised."""
        self.proto = onnx.GraphProto(name="model")
        # A later version of the second has no TreeEnsembleRegressor, which skl2onnx writes.
        self.opsets = {"": OPSET, ML: 4}
        self.functions: dict[tuple[str, str], onnx.FunctionProto] = {}
        self._numbers = count()

    def name(self, what: str) -> str:
        return f"{what} #{next(self._numbers)}"

    def add(
        self, op: str, *inputs: Any, domain: str = "", named: str = "", **attributes: Any
    ) -> str:
        """An input that is not a tensor's name is a constant."""
        names = [it if isinstance(it, str) else self._constant(it) for it in inputs]
        output = self.name(op)
        node = self.proto.node.add(op_type=op, domain=domain, name=self.name(named or op))
        node.input.extend(names)
        node.output.append(output)
        node.attribute.extend(_attribute(*pair) for pair in attributes.items())
        return output

    def _constant(self, value: Any) -> str:
        name = self.name("constant")
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def cast(self, tensor: str, dtype: str = "float64") -> str:
        return self.add("Cast", tensor, to=element_type(dtype))

    def joined(self, tensors: Sequence[str], axis: int = 1) -> str:
        return self.add("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def affine(self, matrix: str, weights: Any, bias: Any, dtype: str = "float64") -> str:
        weights = np.asarray(weights, dtype)
        bias = np.broadcast_to(np.asarray(bias, dtype), weights.shape[1:])
        return self.add("Gemm", matrix, weights, bias)

    def rows_of(self, table: Any, indexes: str, refusal: str = "") -> str:
        """An index beyond the table fails the request. See `loaders/onnx_runtime.py`."""
        return self.add("Gather", table, indexes, named=refusal and f"refuses: {refusal}")

    def finite(self, matrix: str, width: int, refusal: str) -> str:
        """The same matrix, for a step that would otherwise answer NaN with some class."""
        total = self.add("ReduceSum", matrix, keepdims=0)
        wrong = self.cast(self.add("IsNaN", self.add("Sub", total, total)), "int64")
        # Its result is used, so that no optimiser drops the check.
        return self.add("Reshape", matrix, self.rows_of([[-1, width]], wrong, refusal))

    def finish(
        self, inputs: Sequence[Mapping[str, Any]], output: Mapping[str, Any], result: str
    ) -> onnx.ModelProto:
        if len(output["shape"]) != 2:
            result = self.add("Reshape", result, [-1, *output["shape"][1:]])
        if output["dtype"] != "str":
            self.cast(result, output["dtype"])
        self.proto.node[-1].output[0] = output["name"]
        self.proto.input.extend(map(_declared, inputs))
        self.proto.output.append(_declared(output))
        opsets = [helper.make_opsetid(*pair) for pair in self.opsets.items()]
        return helper.make_model(
            self.proto,
            opset_imports=opsets,
            ir_version=_IR_VERSION,
            functions=list(self.functions.values()),
            producer_name="servemark",
        )


def _attribute(name: str, value: Any) -> onnx.AttributeProto:
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    if value.dtype == np.int64:
        # The library would check the type of each of a forest's millions.
        return onnx.AttributeProto(name=name, type=onnx.AttributeProto.INTS, ints=value.tolist())
    return helper.make_attribute(name, numpy_helper.from_array(value))


def _declared(spec: Mapping[str, Any]) -> onnx.ValueInfoProto:
    shape = ["rows", *spec["shape"][1:]]
    return helper.make_tensor_value_info(spec["name"], element_type(spec["dtype"]), shape)

"""ONNX graphs whose answers are known, and a plain HTTP client for the servers that hold them."""

import http.client
import json
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from servemark.catalog.models import from_signature
from servemark.core.tensors import Signature, TensorSpec, request
from support import contract
from support.tables import save_graph


def model_of(inputs, outputs, write):
    """`write` saves the graph at a path."""
    model = from_signature("graph", Signature(tuple(inputs), tuple(outputs)))
    return replace(
        model,
        exports={"onnx": lambda folder: write(folder / "graph.onnx")},
        sample=lambda rows, seed: request(inputs, model.sample(rows, seed), slice(None)),
    )


def from_text(inputs, outputs, text):
    return model_of(inputs, outputs, lambda path: save_graph(text, path))


def identity(*inputs):
    """Answers each input as NAME_out."""
    outputs = [TensorSpec(f"{it.name}_out", it.dtype, it.shape or (1,)) for it in inputs]

    def declared(name, spec):
        dtype = np.dtype(object if spec.dtype == "str" else spec.dtype)
        shape = [None if size < 0 else size for size in spec.shape]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    def write(path):
        graph = helper.make_graph(
            [helper.make_node("Identity", [it.name], [f"{it.name}_out"]) for it in inputs],
            "identity",
            [declared(it.name, it) for it in inputs],
            [declared(f"{it.name}_out", it) for it in inputs],
        )
        opsets = [helper.make_opsetid("", 17)]
        onnx.save(helper.make_model(graph, ir_version=8, opset_imports=opsets), path)
        return path

    return model_of(inputs, outputs, write)


def echo(*extra):
    """The contract's model, with its samples and answers."""
    function = contract.echo(*extra)
    graph = identity(*function.signature.inputs)
    return replace(function, signature=graph.signature, exports=graph.exports)


def running(stack, model, folder, **settings):
    return contract.running(stack, model, folder, "onnxruntime", **settings)


def ask(port, path, body=None, headers=()):
    """The status and the parsed reply. With a body it is a POST."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body)
        connection.request("GET" if body is None else "POST", path, sent, dict(headers))
        reply = connection.getresponse()
        content = reply.read().decode()
        is_json = reply.headers["content-type"] == "application/json"
        return reply.status, json.loads(content) if is_json else content
    finally:
        connection.close()

"""The plain JSON of BentoML, LitServe and MLflow: nested lists by name, in each one's envelope."""

from collections.abc import Callable
from typing import Any

import orjson

from servemark.catalog.protocols.dialect import JSON, Protocol, Route
from servemark.codec import nested, oip_wire
from servemark.core.tensors import Signature, Tensors
from servemark.core.wire import Request


def _unfit(signature: Signature) -> str | None:
    specs = (*signature.inputs, *signature.outputs)
    odd = next((spec.dtype for spec in specs if spec.dtype not in oip_wire.DATATYPES), None)
    return odd and f"plain JSON has no form for {odd}"


def _dialect(
    name: str, path: str, wrap: Callable[[Any], Any], unwrap: Callable[[Any], Any]
) -> Protocol:
    def encode(_: Route, tensors: Tensors) -> Request:
        return Request(orjson.dumps(wrap(nested.to_json(tensors))), JSON)

    def decode(route: Route, body: bytes) -> Tensors:
        values, outputs = unwrap(oip_wire.parse_json(body)), route.signature.outputs
        if not isinstance(values, dict):
            # Someone's own server gives a lone output no name.
            [only] = outputs
            values = {only.name: values}
        return {spec.name: nested.from_lists(values[spec.name], spec.dtype) for spec in outputs}

    return Protocol(name, "http", "json", lambda _: path, encode, decode, _unfit, has_null=True)


DIALECTS = (
    # A batchable API has one parameter, which is a list. BentoML joins the lists of requests.
    _dialect("bentoml-json", "/predict", lambda it: {"inputs": [it]}, lambda it: it[0]),
    _dialect("litserve-json", "/predict", lambda it: {"input": it}, lambda it: it["output"]),
    _dialect(
        "mlflow-json", "/invocations", lambda it: {"inputs": it}, lambda it: it["predictions"]
    ),
)

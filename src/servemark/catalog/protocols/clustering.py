"""`ml.ClusteringService`: Predict for single rows, PredictBatch for the rest."""

from typing import Any

import numpy as np

from servemark.catalog.protocols import protos
from servemark.catalog.protocols.dialect import Protocol, Route
from servemark.core.tensors import Signature, Tensors
from servemark.core.wire import Request


def _message(name: str) -> Any:
    return protos.own_message("clustering", f"ml.{name}")


def _path(route: Route) -> str:
    return f"/ml.ClusteringService/Predict{'Batch' if route.batched else ''}"


def _encode(route: Route, tensors: Tensors) -> Request:
    rows = tensors["features"].tolist()
    if route.batched:
        message = _message("PredictBatchRequest")(observations=[{"features": row} for row in rows])
    else:
        message = _message("PredictRequest")(features=rows[0])
    return Request(message.SerializeToString())


def _decode(route: Route, body: bytes) -> Tensors:
    if route.batched:
        clusters = _message("PredictBatchResponse").FromString(body).cluster_indexes[:]
    else:
        clusters = [_message("PredictResponse").FromString(body).cluster_index]
    return {"cluster_index": np.array(clusters, dtype=np.int32)}


def _unfit(signature: Signature) -> str | None:
    names = [spec.name for spec in (*signature.inputs, *signature.outputs)]
    return None if names == ["features", "cluster_index"] else "it carries K-means models only"


GRPC = Protocol("clustering-grpc", "grpc", "protobuf", _path, _encode, _decode, _unfit)

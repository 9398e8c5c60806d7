"""Builds the requests for a running model server, in its protocol."""

from collections.abc import Sequence

from servemark.core import limits
from servemark.core.errors import InputError, choose
from servemark.core.wire import Endpoint
from servemark.data import read_dataset
from servemark.loading.target import Prepared, Target
from servemark.models import open_model
from servemark.protocols import PROTOCOLS
from servemark.runner import hosting, workload

INPUTS = 1000


def prepare(target: Target, endpoints: Sequence[Endpoint]) -> Prepared:
    protocol = choose("protocol", target.protocol or "", PROTOCOLS)
    limits.within("batch", target.batch, 1, limits.BATCH)
    if endpoints[0].transport != protocol.transport:
        raise InputError(
            f"{protocol.name} needs a {protocol.transport}:// or {protocol.transport}s:// URL."
        )
    model = open_model(target.model or "kmeans")
    data = read_dataset(target.data, model.signature) if target.data else None
    inputs = workload.draw(model, data, target.batch, INPUTS, seed=0)
    name = target.model_name or hosting.MODEL_NAME
    sent = workload.encode(model, protocol, name, inputs, model.reference(inputs))
    judge = sent.judge if target.model else None
    return Prepared(
        [sent.at(e) for e in endpoints], sent.requests, protocol.name, target.batch, judge
    )

"""Builds the requests for a running model server, in its protocol."""

from collections.abc import Sequence

from servemark.core import limits
from servemark.core.errors import InputError, choose
from servemark.core.records import Deployment
from servemark.core.wire import Endpoint
from servemark.data import read_dataset, read_matrix
from servemark.kmeans import blobs
from servemark.loading.target import Prepared, Target
from servemark.models import from_signature, kmeans, open_model
from servemark.protocols import PROTOCOLS
from servemark.runner import asking, workload

INPUTS = 1000


def prepare(target: Target, endpoints: Sequence[Endpoint]) -> Prepared:
    protocol = choose("protocol", target.protocol or "", PROTOCOLS)
    limits.within("batch", target.batch, 1, limits.BATCH)
    if endpoints[0].transport != protocol.transport:
        raise InputError(
            f"{protocol.name} needs a {protocol.transport}:// or {protocol.transport}s:// URL."
        )
    name = target.model_name or Deployment.model_name
    if target.model:
        model = open_model(target.model, target.data)
    elif protocol.read_signature:
        model = from_signature(name, asking.signature(endpoints[0], protocol, name))
    elif protocol.name == "clustering-grpc":
        # Only the number of features is unknown, and these centroids never judge a reply.
        width = read_matrix(target.data)[0].shape[1] if target.data else 2
        model = kmeans.of_centroids(name, blobs.centres(100, width, seed=0))
    else:
        raise InputError(
            f"{protocol.name} does not tell a model's signature. Give --model, or leave out "
            "--protocol and send a --body of your own."
        )
    if reason := protocol.unfit(model.signature):
        raise InputError(f"{protocol.name} cannot carry {model.name}: {reason}.")
    data = read_dataset(target.data, model.signature) if target.data else None
    inputs = workload.draw(model, data, model.fixed_batch or target.batch, INPUTS, seed=0)
    sent = workload.encode(model, protocol, name, inputs, model.reference(inputs))
    judge = sent.judge if target.model else None
    return Prepared(
        [sent.at(e) for e in endpoints], sent.requests, protocol.name, target.batch, judge
    )

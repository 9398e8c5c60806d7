"""Builds the requests for a running model server, in its protocol."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from servemark.catalog.models import from_signature, guesses, kmeans
from servemark.catalog.models.model import Model
from servemark.catalog.protocols import PROTOCOLS, clustering
from servemark.catalog.protocols.dialect import Protocol
from servemark.core import limits
from servemark.core.errors import InputError, choose
from servemark.core.tensors import Signature
from servemark.core.wire import Endpoint
from servemark.data import fitting, read_dataset, read_matrix
from servemark.data.source import Source, read_source
from servemark.experiment import conditions
from servemark.experiment.options import EndpointOptions
from servemark.kmeans import blobs
from servemark.measure import asking, pool
from servemark.measure.encoding import encode
from servemark.measure.workload import Workload
from servemark.records.planned import Deployment

INPUTS = 1000


def workload(options: EndpointOptions, endpoint: Endpoint) -> Workload:
    protocol = choose("protocol", options.protocol or "", PROTOCOLS)
    limits.within("batch", options.batch, 1, limits.BATCH)
    if endpoint.transport != protocol.transport:
        raise InputError(
            f"{protocol.name} needs a {protocol.transport}:// or {protocol.transport}s:// URL."
        )
    name = options.model_name or Deployment.model_name
    model = options.open() if options.model else _unseen(name, protocol, endpoint, options.data)
    if reason := protocol.unfit(model.signature):
        raise InputError(f"{protocol.name} cannot carry {model.name}: {reason}.")
    if model.notice:
        print(model.notice, file=sys.stderr)
    data = model.data or (read_dataset(options.data, model.signature) if options.data else None)
    drawn = pool.answered(model, data, model.fixed_batch or options.batch, INPUTS, seed=0)
    accent = asking.accent(endpoint, protocol, name)
    if reason := pool.lacks_null(model, drawn, protocol, accent):
        raise InputError(f"{reason}.")
    effect = model.batch_effect and pool.effect_of_batching(model, drawn, pool.USUAL_BATCH)
    encoded = encode(model, protocol, name, drawn, accent, effect)
    if not options.model:
        return replace(encoded, batch=options.batch, judge=None)
    return replace(encoded, batch=options.batch, judged_by=lambda: conditions.of_model(model))


def _unseen(name: str, protocol: Protocol, endpoint: Endpoint, data: Path | None) -> Model:
    """A model whose file we lack: we can make its inputs, but know no answers."""
    if protocol.read_signature:
        return _remote(name, asking.signature(endpoint, protocol, name), data)
    # Only the number of features is unknown, and these centroids never judge a reply.
    if protocol is clustering.GRPC:
        width = read_matrix(data)[0].shape[1] if data else 2
        return kmeans.of_centroids(name, blobs.centres(100, width, seed=0))
    raise InputError(
        f"{protocol.name} does not tell a model's signature. Give --model, or leave out "
        "--protocol and send a --body of your own."
    )


def _remote(name: str, declared: Signature, data: Path | None) -> Model:
    """The likeliest reading of what the server declares that the data fits."""
    if not (declared.inputs or data):
        raise InputError(
            f"the server declares no inputs for {name!r}. Give its file with --model, or examples "
            "with --data."
        )
    source = read_source(data, guesses.is_one_text(declared.inputs)) if data else None
    faults = []
    for inputs in _readings(name, declared, source):
        model = from_signature(name, replace(declared, inputs=inputs))
        model = replace(model, notes=tuple(fitting.made_up_settings(name, source, inputs)))
        try:
            return replace(model, data=fitting.fit(source, inputs)) if source else model
        except InputError as error:
            faults.append(error)
    raise faults[0]


def _readings(name: str, declared: Signature, source: Source | None) -> Iterator[guesses.Specs]:
    if not declared.inputs:
        untold = {"parameters": ["input-0"], "float": None}
        return (guess.inputs for guess in guesses.from_data(name, untold, source))
    # NumPy has no bfloat16. Those inputs are rounded as they are sent.
    specs = [replace(it, dtype=it.dtype.replace("bfloat16", "float32")) for it in declared.inputs]
    return guesses.readings(specs, source)

"""The catalogue of wire dialects."""

from servemark.catalog.protocols import clustering, nested, oip, tfserving, torchserve
from servemark.catalog.protocols.dialect import Protocol
from servemark.core.wire import Transport

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (
        clustering.GRPC,
        *oip.DIALECTS,
        *tfserving.DIALECTS,
        *torchserve.DIALECTS,
        *nested.DIALECTS,
    )
}

OF_LANGUAGE: dict[str, Transport] = {
    **dict.fromkeys(("openai-chat", "openai-completions", "openai-embeddings", "ollama"), "http"),
    "triton-stream": "grpc",
}
AS_GIVEN: dict[str, Transport] = {"http": "http", "grpc": "grpc"}
"""For the user's own bodies."""
TRANSPORTS = {name: it.transport for name, it in PROTOCOLS.items()} | OF_LANGUAGE | AS_GIVEN
"""Of everything that a deployment may speak. Only `PROTOCOLS` carry a model's tensors."""

"""The catalogue of wire dialects."""

from servemark.protocols import clustering
from servemark.protocols.dialect import Protocol

PROTOCOLS: dict[str, Protocol] = {protocol.name: protocol for protocol in (clustering.GRPC,)}

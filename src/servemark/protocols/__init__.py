"""The catalogue of wire dialects."""

from servemark.protocols import clustering, oip, tfserving, torchserve
from servemark.protocols.dialect import Protocol

PROTOCOLS: dict[str, Protocol] = {
    protocol.name: protocol
    for protocol in (clustering.GRPC, *oip.DIALECTS, *tfserving.DIALECTS, *torchserve.DIALECTS)
}

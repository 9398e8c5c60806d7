"""Sorts the engine's failure codes into classes that mean the same on every stack."""

import re
from collections.abc import Iterable

from servemark.engine.redaction import printable
from servemark.records.measurement import Failure

GRPC_STATUSES = {
    1: ("CANCELLED", "cancelled"),
    2: ("UNKNOWN", "server-error"),
    3: ("INVALID_ARGUMENT", "bad-request"),
    4: ("DEADLINE_EXCEEDED", "timeout"),
    5: ("NOT_FOUND", "not-found"),
    6: ("ALREADY_EXISTS", "bad-request"),
    7: ("PERMISSION_DENIED", "denied"),
    8: ("RESOURCE_EXHAUSTED", "rejected"),
    9: ("FAILED_PRECONDITION", "bad-request"),
    10: ("ABORTED", "server-error"),
    11: ("OUT_OF_RANGE", "bad-request"),
    12: ("UNIMPLEMENTED", "not-found"),
    13: ("INTERNAL", "server-error"),
    14: ("UNAVAILABLE", "rejected"),
    15: ("DATA_LOSS", "server-error"),
    16: ("UNAUTHENTICATED", "denied"),
}
_HTTP_STATUSES = {
    **dict.fromkeys((401, 403, 407), "denied"),
    **dict.fromkeys((404, 405, 501), "not-found"),
    **dict.fromkeys((408, 504), "timeout"),
    **dict.fromkeys((413, 431), "too-large"),
    **dict.fromkeys((429, 503), "rejected"),
}
_OF_OUR_CODES = {"reply-too-large": "too-large", "reset": "disconnected", "refused": "rejected"}
_HTTP_HUNDREDS = {3: "redirected", 4: "bad-request", 5: "server-error"}

# Where servers disagree on the status, their message decides.
_BY_MESSAGE = (
    # C-core and Go, Java, and tonic, in that order.
    (re.compile(r"larger than max|exceeds maximum size|message length too large"), "too-large"),
    # TorchServe says 503 or INTERNAL with these words when its queue is full,
    (re.compile(r"has no worker to serve inference request|queue is full"), "rejected"),
    # 503 or UNAVAILABLE when a handler fails,
    (
        re.compile(r"Prediction failed|Invalid model predict output|batch response mismatched"),
        "server-error",
    ),
    # and INTERNAL for a model that it does not have.
    (re.compile(r"Model not found: |Model version: \S+ does not exist"), "not-found"),
    # Triton 2.51 says 400 or UNAVAILABLE for that.
    (re.compile(r"Request for unknown model"), "not-found"),
    # It says 500 for a body that is not JSON.
    (re.compile(r"failed to parse the request JSON buffer"), "bad-request"),
)


def code_name(code: str) -> str:
    family, _, status = code.partition("-")
    if family == "grpc":
        return f"gRPC {GRPC_STATUSES[int(status)][0]}"
    return f"HTTP {status}" if family == "http" else code


def classify(code: str, message: str, count: int, secrets: Iterable[str]) -> Failure:
    family, _, status = code.partition("-")
    if family == "grpc":
        kind = GRPC_STATUSES[int(status)][1]
    elif family == "http":
        kind = _HTTP_STATUSES.get(int(status)) or _HTTP_HUNDREDS.get(int(status) // 100, "protocol")
    else:
        kind = _OF_OUR_CODES.get(code, code)
        return Failure(kind, code, printable(message, secrets), count)
    kind = next((named for pattern, named in _BY_MESSAGE if pattern.search(message)), kind)
    if kind == "too-large":
        message = f"the server's own size limit refused it. {message}"
    return Failure(kind, code_name(code), printable(message, secrets), count)

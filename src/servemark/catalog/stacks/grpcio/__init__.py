"""Python's gRPC server around any runtime."""

from pathlib import Path

from servemark.catalog.protocols import protos
from servemark.catalog.recipe import QUEUE, RUN_HANDLER, Site, Stack, batching, with_handler
from servemark.catalog.runtimes import IN_PYTHON
from servemark.hosting.bundle import Bundle

_PROTOS = {"clustering-grpc": "clustering", "oip-grpc": "inference"}


def _bundle(site: Site) -> Bundle:
    # On one core, four serve more than one, sixteen or grpc.aio do, with any runtime.
    # A call that waits for its batch holds a thread, and one batch fills while another computes.
    threads = str(max(4, 2 * site.deployment.max_batch))
    bundle = Bundle(
        (*RUN_HANDLER, threads),
        files={
            f"{protocol}.descriptors": protos.own_descriptors(_PROTOS[protocol])
            for protocol in site.protocols
        },
        settings={
            "workers are": "processes",
            "queue": f"{QUEUE:,}",
            "handler threads": threads,
            **batching(site.deployment),
        },
    )
    return with_handler(site, bundle, __file__)


STACK = Stack(
    "grpcio",
    IN_PYTHON,
    tuple(_PROTOS),
    ("grpc",),
    _bundle,
    rank=1,
    pins=(Path(__file__).with_name("grpcio.txt"),),
    runs_here=True,
    modules=lambda: ("grpc", "grpc_health", "grpc_reflection", "google.protobuf", "orjson"),
    batches=True,
    server="servemark",
)

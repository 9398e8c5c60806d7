"""Python's gRPC server around any runtime."""

from servemark.core import protos
from servemark.core.launch import Launch
from servemark.servers.config import handler_threads
from servemark.stacks.recipe import ARTIFACT_FORMATS, QUEUE, Site, Stack, batching, with_handlers

_PROTOS = {"clustering-grpc": "clustering", "oip-grpc": "inference"}


def _launch(site: Site) -> Launch:
    launch = Launch(
        (str(site.python), "-m", "servemark_servers.grpcio_server"),
        files={
            f"{protocol}.descriptors": protos.own_descriptors(_PROTOS[protocol])
            for protocol in site.protocols
        },
        settings={
            "workers are": "processes",
            "queue": f"{QUEUE:,}",
            "handler threads": str(handler_threads(site.deployment.max_batch)),
            **batching(site.deployment),
        },
    )
    return with_handlers(site, launch)


STACK = Stack(
    "grpcio",
    tuple(ARTIFACT_FORMATS),
    tuple(_PROTOS),
    ("grpc",),
    _launch,
    pins=("grpcio",),
    bundled=True,
    batches=True,
)

"""Python's gRPC server around any runtime."""

from servemark.core import protos
from servemark.core.launch import Launch
from servemark.stacks.recipe import Site, Stack, with_handlers

_PROTOS = {"clustering-grpc": "clustering"}


def _launch(site: Site) -> Launch:
    launch = Launch(
        (str(site.python), "-m", "servemark_servers.grpcio_server"),
        files={
            f"{protocol}.descriptors": protos.own_descriptors(_PROTOS[protocol])
            for protocol in site.protocols
        },
        settings={"workers are": "processes", "pending calls": "200,000", "handler threads": "4"},
    )
    return with_handlers(site, launch)


STACK = Stack(
    "grpcio", "Python's gRPC server", ("sklearn", "linfa"), tuple(_PROTOS), ("grpc",), _launch
)

"""Rust's gRPC server around linfa."""

from servemark.core.launch import Launch
from servemark.stacks.recipe import Site, Stack, with_handlers


def _launch(site: Site) -> Launch:
    argv = (str(site.python), "-m", "servemark_servers.tonic_server")
    return with_handlers(site, Launch(argv, settings={"workers are": "tokio threads"}))


STACK = Stack("tonic", ("linfa",), ("clustering-grpc",), ("grpc",), _launch, native=True)

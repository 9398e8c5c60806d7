"""`serve`."""

from pathlib import Path
from typing import Annotated

from typer import Option


def serve(
    stack: Annotated[str, Option(help="See servemark stacks.")],
    runtime: Annotated[
        str | None, Option(help="By default, the first that fits the model.")
    ] = None,
    model: Annotated[
        str, Option(metavar="FILE", help="A model file, or a built-in model.")
    ] = "kmeans",
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Sample inputs, for a model with no signature.")
    ] = None,
    requirements: Annotated[
        list[str] | None, Option(help="A package that the model needs, or a file of them.")
    ] = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 5001,
    protocol: Annotated[str | None, Option(help="The protocol that gets --port.")] = None,
    workers: Annotated[
        int | None, Option(help="Copies of the model that serve at once. By default, one a core.")
    ] = None,
    threads: Annotated[int, Option(help="Compute threads of each worker.")] = 1,
    cores: Annotated[int | None, Option(help="Pin the server to this many cores.")] = None,
    max_batch: Annotated[
        int, Option(help="Join up to this many waiting requests. 0 is no dynamic batching.")
    ] = 0,
    batch_wait: Annotated[str, Option(help="How long a request waits for its batch.")] = "5ms",
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
    cache: Annotated[bool, Option("--cache", help="Turn on the server's response cache.")] = False,
) -> None:
    """Start one stack and keep it running. Ctrl-C or SIGTERM stops it gracefully."""
    from servemark.experiment import deployments
    from servemark.models import open_model
    from servemark.runner import foreground

    opened = open_model(model, data, requirements or ())
    options = {
        "stack": stack,
        "runtime": runtime,
        "protocol": protocol,
        "workers": workers,
        "threads": threads,
        "cores": 1 if cores is None else cores,
        "max_batch": max_batch,
        "batch_wait": batch_wait,
        "device": device,
        "cache": cache,
    }
    deployment, protocols = deployments.single(options, opened)
    foreground.serve(deployment, opened, protocols, (host, port), pinned=cores is not None)

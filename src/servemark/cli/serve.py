"""`serve` and `stacks`."""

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
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 5001,
    protocol: Annotated[str | None, Option(help="The protocol that gets --port.")] = None,
    workers: Annotated[int, Option(help="Copies of the model that serve at once.")] = 1,
    threads: Annotated[int, Option(help="Compute threads of each worker.")] = 1,
) -> None:
    """Start one stack and keep it running. Ctrl-C or SIGTERM stops it gracefully."""
    from servemark.experiment import deployments
    from servemark.models import open_model
    from servemark.runner.serve import serve as serve_forever

    opened = open_model(model)
    keys = {"stack": stack, "runtime": runtime, "protocol": protocol}
    deployment, protocols = deployments.single(
        {**keys, "workers": workers, "threads": threads}, opened
    )
    serve_forever(deployment, opened, protocols, host, port)


def stacks() -> None:
    """Show which stacks can run here, and what the others lack."""
    from servemark.report.console import console, show_table
    from servemark.stacks import STACKS

    rows = [
        [stack.name, ", ".join(stack.runtimes), ", ".join(stack.protocols), "ready"]
        for stack in STACKS.values()
        if stack.runtimes
    ]
    show_table(console(), "Stacks", ["Stack", "Runtimes", "Protocols", "Status"], rows)

"""`serve`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from servemark.cli.target import Labels, PredictWith, Python, Requirements
from servemark.core.errors import InputError
from servemark.experiment.options import ModelOptions


def serve(
    file: Annotated[str | None, Argument(metavar="[MODEL]", help="The same as --model.")] = None,
    stack: Annotated[
        str | None, Option(help="See servemark stacks. For a GGUF file, llamacpp.")
    ] = None,
    runtime: Annotated[
        str | None, Option(help="By default, the first that fits the model.")
    ] = None,
    model: Annotated[
        str, Option(metavar="FILE", help="A model file, or a built-in model.")
    ] = "kmeans",
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Sample inputs, for a model with no signature.")
    ] = None,
    variant: Annotated[
        str, Option(metavar="V", help="original, onnx, onnx-int8, or your own as NAME=FILE.")
    ] = "original",
    labels: Labels = None,
    predict_with: PredictWith = None,
    requirements: Requirements = None,
    python: Python = None,
    host: str = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 5001,
    protocol: Annotated[str | None, Option(help="The protocol that gets --port.")] = None,
    workers: Annotated[
        int | None,
        Option(help="Copies of the model, by default one a core. In llama.cpp, slots: 4."),
    ] = None,
    threads: Annotated[
        int | None,
        Option(help="Compute threads of each worker. [default: 1; llama.cpp, one a core]"),
    ] = None,
    context: Annotated[
        int | None, Option(help="Tokens in each of llama.cpp's slots. [default: 4096]")
    ] = None,
    cores: Annotated[int | None, Option(help="Pin the server to this many cores.")] = None,
    max_batch: Annotated[
        int, Option(help="Join up to this many waiting requests. 0 is no dynamic batching.")
    ] = 0,
    batch_wait: Annotated[str, Option(help="How long a request waits for its batch.")] = "5ms",
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
    cache: Annotated[bool, Option("--cache", help="Turn on the server's response cache.")] = False,
) -> None:
    """Start one stack and keep it running. Ctrl-C or SIGTERM stops it gracefully."""
    from servemark.catalog.models import gguf
    from servemark.experiment import deployments, foreground, variants

    model = file or model
    if not (stack or gguf.is_gguf(model)):
        raise InputError("say which --stack is to serve it. `servemark stacks` lists them.")
    opened = variants.to_serve(ModelOptions.of(locals()).open(), data, variant, labels)
    options = {
        "stack": stack or "llamacpp",
        "context": context,
        "runtime": runtime,
        "protocol": protocol,
        "workers": workers,
        "threads": threads,
        "cores": cores,
        "max_batch": max_batch,
        "batch_wait": batch_wait,
        "device": device,
        "cache": cache,
    }
    deployment, protocols = deployments.single(
        {key: it for key, it in options.items() if it is not None}, opened
    )
    foreground.serve(deployment, opened, protocols, (host, port), pinned=cores is not None)

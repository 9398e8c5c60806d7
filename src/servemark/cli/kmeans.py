"""`servemark kmeans ...`."""

import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from servemark.core import limits
from servemark.core.errors import InputError

app = typer.Typer(
    no_args_is_help=True, help="Make and train K-means models.", rich_markup_mode=None
)


@app.command()
def sample(
    model: Annotated[str, Option(metavar="FILE", help="Draw around its centroids.")] = "kmeans",
    count: Annotated[int, Option("--count", "-n", min=1, help="Requests to write.")] = 1000,
    batch: Annotated[int | None, Option(min=1, help="Write batches of this size.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    out: Annotated[Path | None, Option(metavar="FILE", help="By default, stdout.")] = None,
) -> None:
    """Write observations as JSON, for `run --data` or ghz."""
    from servemark.core import files
    from servemark.data import observations
    from servemark.models import open_model

    opened, rows = open_model(model), count * (batch or 1)
    if "centroids" not in opened.exports:
        raise InputError(f"{model} is not a K-means model.")
    limits.within(
        "count x batch x features", rows * opened.signature.inputs[0].shape[1], 1, 5_000_000
    )
    content = observations.dumps(opened.sample(rows, seed)["features"], batch)
    if out:
        files.write_atomically(out, content)
    else:
        sys.stdout.buffer.write(content)

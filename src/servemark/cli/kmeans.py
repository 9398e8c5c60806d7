"""`servemark kmeans ...`."""

import csv
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from servemark.cli.run import DryRun, Out, Quick, carry_out
from servemark.core import limits
from servemark.core.errors import InputError

app = typer.Typer(
    no_args_is_help=True, help="Train K-means models, and compare ways to.", rich_markup_mode=None
)

Columns = Annotated[
    list[str] | None,
    Option(metavar="A,B", help="The features, by name or by number from 1. By default, all."),
]


def _split(columns: list[str] | None) -> list[str]:
    """As a line of CSV, so that a name with a comma can be quoted."""
    try:
        return [
            name.strip() for row in csv.reader(columns or (), skipinitialspace=True) for name in row
        ]
    except csv.Error:
        raise InputError("--columns must be one line of names, separated by commas.") from None


@app.command()
def fit(
    data: Annotated[Path, Argument(metavar="DATA", help="A table of numbers, such as a CSV file.")],
    clusters: Annotated[int, Option("--clusters", "-k", min=1, help="How many to find.")],
    out: Annotated[Path, Option(metavar="MODEL", help="The model file, for `serve` and `run`.")],
    columns: Columns = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="Also write each row's cluster, as CSV.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw the clusters, as .svg or .png.")
    ] = None,
    starts: Annotated[int, Option(min=1, max=10_000, help="Keep the best of so many fits.")] = 3,
    max_iterations: Annotated[int, Option(min=1, help="Of each fit.")] = 300,
    seed: Annotated[int, Option(min=0, max=2**32 - 1)] = 0,
) -> None:
    """Train a model on your data."""
    from servemark.data import read_matrix
    from servemark.kmeans import KMeans, fitting

    outputs = fitting.Outputs(out, labels, plot)
    outputs.check(data)
    points, names = read_matrix(data, _split(columns))
    model = KMeans(clusters, n_init=starts, max_iter=max_iterations, random_state=seed)
    print(*fitting.fit(model, points, names, outputs), sep="\n")


@app.command()
def bench(
    data: Annotated[
        str | None, Option(metavar="FILE", help="Train on this file; or only on blobs, or uniform.")
    ] = None,
    columns: Columns = None,
    samples: Annotated[int | None, Option(help="Time one shape, of so many rows.")] = None,
    features: Annotated[int | None, Option(help="Time one shape, of so many columns.")] = None,
    clusters: Annotated[
        int | None, Option("--clusters", "-k", help="Time one shape, with so many clusters.")
    ] = None,
    dtype: Annotated[list[str] | None, Option(help="float32 or float64. Repeatable.")] = None,
    implementation: Annotated[
        list[str] | None,
        Option(help="sklearn, sklearn-elkan, linfa, numba, faiss or intelex. Repeatable."),
    ] = None,
    stop: Annotated[str | None, Option(help="Only at `iterations`, or at `convergence`.")] = None,
    iterations: Annotated[int | None, Option(help="How many equal iterations to time.")] = None,
    threads: Annotated[int | None, Option(help="By default, one for each core.")] = None,
    no_growth: Annotated[
        bool, Option("--no-growth", help="Leave out how time grows with size and threads.")
    ] = False,
    repeat: Annotated[int | None, Option(help="Repetitions of each fit.")] = None,
    out: Out = None,
    quick: Quick = False,
    dry_run: DryRun = False,
) -> None:
    """Compare the training time of the K-means implementations installed here."""
    from servemark.experiment.options import Options
    from servemark.experiment.plan import make_plan
    from servemark.kmeans.bench.tasks import SYNTHETIC

    if data is not None and data not in SYNTHETIC:
        if samples is not None or features is not None:
            raise InputError(
                "the file sets --samples and --features. Pick features with --columns."
            )
        if clusters is None:
            raise InputError("say how many clusters to find in the file, as in --clusters 8.")
        data = str(Path(data).absolute())
    shape = {"samples": samples, "features": features, "clusters": clusters}
    given = {
        **shape,
        "shapes": [] if any(size is not None for size in shape.values()) else None,
        "data": data,
        "columns": _split(columns),
        "dtype": dtype,
        "implementation": implementation,
        "stop": stop,
        "iterations": iterations,
        "threads": threads,
        "growth": [] if no_growth else None,
        "repeat": repeat,
    }
    table = {key: value for key, value in given.items() if value is not None}
    carry_out(
        make_plan("training", Options(quick=quick, overrides={"training": table})), out, dry_run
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
    from servemark.catalog.models import open_model
    from servemark.core import files
    from servemark.data import observations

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

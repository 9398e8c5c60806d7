"""`servemark kmeans fit`: from a user's rows to a model file, with its labels and its plot."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from servemark.core import files, limits
from servemark.core.errors import InputError
from servemark.core.tensors import Array
from servemark.core.units import plural
from servemark.kmeans import model_file, plot
from servemark.kmeans.estimator import KMeans

_MOST_NAMES = 12


@dataclass(frozen=True)
class Outputs:
    model: Path
    labels: Path | None = None
    plot: Path | None = None

    def check(self, data: Path) -> None:
        """Before any training, so that a slip of the hand costs neither time nor a file."""
        if self.plot and self.plot.suffix.lower() not in plot.FORMATS:
            raise InputError(f"--plot {self.plot} must end in {' or '.join(plot.FORMATS)}.")
        taken = {"the data": data}
        options = {"--out": self.model, "--labels": self.labels, "--plot": self.plot}
        for option, path in options.items():
            if path is None:
                continue
            if path.is_dir():
                raise InputError(f"{option} {path} is a folder. Name a file.")
            for role, other in taken.items():
                if _same_file(path, other):
                    raise InputError(f"{option} {path} would overwrite {role}. Name another file.")
            taken[f"the file of {option}"] = path


def _same_file(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return first.resolve() == second.resolve()


def fit(model: KMeans, points: Array, names: Sequence[str], outputs: Outputs) -> list[str]:
    """Trains and writes. Returns the lines that tell the user what was done."""
    if model.n_clusters > len(points):
        raise InputError(
            f"--clusters is {model.n_clusters:,}, but the data has only "
            f"{plural(len(points), 'row')}. Ask for fewer clusters."
        )
    if float(max(points.max(), -points.min())) > limits.LARGEST_VALUE:
        raise InputError(f"the data holds values beyond {limits.LARGEST_VALUE:g}. Scale it down.")
    # Its one warning, of empty clusters, is put in the command's own words below.
    with warnings.catch_warnings(action="ignore"):
        labels = model.fit(points).labels_
    centroids = model.cluster_centers_

    if outputs.plot:
        picture = plot.draw(points, labels, centroids, names, outputs.plot.suffix.lower())
        files.write_atomically(outputs.plot, picture)
    if outputs.labels:
        lines = "\n".join(["cluster", *map(str, labels.tolist()), ""])
        files.write_atomically(outputs.labels, lines.encode())
    # Last, so that a command that fails has not replaced the model.
    model_file.write(outputs.model, centroids)
    written = ", ".join(str(path) for path in vars(outputs).values() if path)
    return [*_summary(model, names), f"Wrote {written}."]


def _summary(model: KMeans, names: Sequence[str]) -> list[str]:
    sizes = np.bincount(model.labels_, minlength=model.n_clusters)
    listed = ", ".join(map(repr, names[:_MOST_NAMES])) + ", ..." * (len(names) > _MOST_NAMES)
    shape = f"{plural(len(model.labels_), 'row')} of {plural(len(names), 'feature')}"
    lines = [
        f"Trained on {shape}: {listed}.",
        f"{plural(model.n_clusters, 'cluster')} of {sizes.min():,} to {sizes.max():,} rows after "
        f"{plural(model.n_iter_, 'iteration')}; inertia {model.inertia_:.7g}.",
    ]
    if not sizes.all():
        lines.append(
            f"Only {np.count_nonzero(sizes):,} of the clusters hold rows: the data may have no "
            "more distinct ones. Ask for fewer clusters."
        )
    if model.n_iter_ == model.max_iter:
        lines.append("It used every iteration allowed. Raise --max-iterations to let it converge.")
    return lines

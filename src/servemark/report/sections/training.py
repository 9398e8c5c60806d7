"""The training benchmark."""

from collections.abc import Iterator, Sequence

from servemark.analysis.cells import TrainingCell
from servemark.analysis.intervals import estimate
from servemark.core.units import plural
from servemark.report import charts
from servemark.report.document import NONE, Section, Table, bounds, centre


def sections(cells: Sequence[TrainingCell]) -> Iterator[Section]:
    if not cells:
        return
    setup = cells[0].setup
    times = [estimate(cell.seconds) if cell.seconds else None for cell in cells]
    names = [cell.setup.implementation for cell in cells]
    rows = [
        [
            name,
            centre(time),
            bounds(time),
            str(cell.first.iterations or NONE),
            f"{cell.first.inertia:.7g}" if cell.first.inertia is not None else NONE,
        ]
        for name, time, cell in zip(names, times, cells, strict=True)
    ]
    task = f"{setup.samples:,} x {setup.features}, {plural(setup.clusters, 'cluster')}"
    points = [charts.Point(name, time) for name, time in zip(names, times, strict=True)]
    columns = ["Implementation", ">Seconds", ">95% interval", ">Iterations", ">Inertia"]
    yield Section(
        "Training",
        f"Each starts from the same centroids, on {plural(setup.threads, 'thread')} in "
        f"{setup.dtype}, and stops when they move less than {setup.tolerance:g} or after "
        f"{setup.max_iterations} iterations. One routine computes every inertia; lower is better.",
        [charts.bars(f"Training time, {task}", "Seconds", points, names)],
        [Table(f"Training, {task}", columns, rows, brief=True)],
    )

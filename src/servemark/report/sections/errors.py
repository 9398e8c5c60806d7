"""Failed, wrong and unsent requests, by class."""

from collections.abc import Iterator, Sequence

from servemark.analysis import problems
from servemark.analysis.cells import Cell, grouped, labels
from servemark.report.charts import Point, bars
from servemark.report.document import Row, Section, Table


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if not any(reading.seen.sent for cell in cells for reading in cell.readings):
        return
    names = labels(cells)
    points = [
        Point(f"{name}: {kind}" if kind else name, percent, label=f"{count:,} of {asked:,}")
        for name, own in grouped(cells, lambda cell: names[cell.setup]).items()
        for kind, count, asked, percent in problems.error_shares(own)
    ]
    rows: list[Row] = [
        {
            "Deployment": names[cell.setup],
            "Load": cell.setup.label,
            ">Batch": None if cell.setup.payload == "body" else cell.setup.batch,
            "Class": kind,
            ">Count": count,
            "Example": example,
        }
        for cell in cells
        for kind, count, example in problems.errors(cell)
    ]
    yield Section(
        "Errors",
        "Every request is accounted for. The generator waits for what is in flight at the end of "
        "a trial, so it adds no errors of its own.",
        [bars("Errors by class, all trials", "Per cent of requests", points)],
        [Table.of("Errors by class", rows, brief=True)] if rows else [],
    )

"""How the load fell to each URL and to each Dask worker."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from servemark.analysis.cells import Cell
from servemark.core.measurement import merge_by
from servemark.report.document import Section
from servemark.report.load_view import breakdown


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    latest = [cell.readings[-1].trial for cell in cells]
    if len(latest) == 1 and len(urls := merge_by("url", latest[0].measurements)) > 1:
        table = breakdown("URL", urls, latest[0].setup.load)
        yield Section("By URL", "The latest repetition.", tables=[table])
    tables = []
    for trial in latest:
        if workers := merge_by("worker", trial.measurements):
            table, setup = breakdown("Dask worker", workers, trial.setup.load), trial.setup
            title = f"{table.title}: {setup.describe(setup.deployment.name)}"
            tables.append(table if len(latest) == 1 else replace(table, title=title))
    if tables:
        yield Section("By Dask worker", "The latest repetition.", tables=tables)

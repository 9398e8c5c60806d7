"""Failed, wrong and unsent requests, by class."""

from collections import Counter
from collections.abc import Iterator, Sequence

from servemark.analysis.cells import Cell, labels
from servemark.analysis.intervals import Estimate
from servemark.core.measurement import merge_failures
from servemark.report import charts
from servemark.report.charts import Point
from servemark.report.document import NONE, Section, Table


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if not any(reading.seen.sent for cell in cells for reading in cell.readings):
        return
    names = labels(cells)
    asked: Counter[str] = Counter()
    by_class: Counter[tuple[str, str]] = Counter()
    rows = []
    for cell in cells:
        name, seen = names[cell.setup], [reading.seen for reading in cell.readings]
        asked[name] += sum(one.sent + one.unsent for one in seen)
        failures = merge_failures(failure for one in seen for failure in one.failures)
        found = [(f.kind, f.count, f.cause) for f in failures]
        example = next((one.wrong_example for one in seen if one.wrong_example), NONE)
        found.append(("wrong", sum(one.wrong for one in seen), example))
        found.append(("unsent", sum(one.unsent for one in seen), "no room to send it in time"))
        for kind, count, message in found:
            if count:
                by_class[name, kind] += count
                rows.append(
                    [
                        name,
                        cell.setup.label,
                        str(cell.setup.batch),
                        kind,
                        f"{count:,}",
                        message,
                    ]
                )
    points = []
    for name, total in (+asked).items():
        own = {f"{name}: {kind}": count for (who, kind), count in by_class.items() if who == name}
        for label, count in (own or {name: 0}).items():
            points.append(
                Point(label, Estimate(100 * count / total), label=f"{count:,} of {total:,}")
            )
    series = [point.series for point in points]
    columns = ["Deployment", "Load", ">Batch", "Class", ">Count", "Example"]
    yield Section(
        "Errors",
        "Every request is accounted for. The generator waits for what is in flight at the end of "
        "a trial, so it adds no errors of its own.",
        [charts.bars("Errors by class, all trials", "Per cent of requests", points, series)],
        [Table("Errors by class", columns, rows, brief=True)] if rows else [],
    )

"""`report`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from servemark.cli.run import CoreHourPrice, TargetRate
from servemark.core.errors import InputError


class Format(StrEnum):
    TERMINAL = "terminal"
    HTML = "html"
    MARKDOWN = "markdown"
    CSV = "csv"
    JSON = "json"


def report(
    folder: Annotated[Path, Argument(metavar="DIR", help="A run's results folder.")],
    form: Annotated[
        Format,
        Option("--format", case_sensitive=False, help="html goes into DIR, the others to stdout."),
    ] = Format.HTML,
    target_rate: TargetRate = None,
    core_hour_price: CoreHourPrice = None,
    trace: Annotated[
        Path | None,
        Option(metavar="FILE", help="Size a fleet for the times in a CSV, JSONL or nginx log."),
    ] = None,
    speed: Annotated[float | None, Option(help="With that traffic so many times faster.")] = None,
) -> None:
    """Build a report from stored results."""
    from servemark import results
    from servemark.report import export, markdown, tabular, terminal
    from servemark.report.console import console

    if speed is not None and not trace:
        raise InputError("--speed needs a --trace.")
    traffic = None
    if trace:
        from servemark.measure import replays

        traffic = replays.traffic(trace, speed)
    overview = results.overview(folder, target_rate, core_hour_price, traffic)
    match form:
        case Format.HTML:
            print(results.write_html(folder, overview))
        case Format.TERMINAL:
            terminal.show(results.document(overview), console())
        case Format.MARKDOWN:
            print(markdown.render(results.document(overview)), end="")
        case Format.CSV:
            print(tabular.as_csv(overview), end="")
        case Format.JSON:
            print(json.dumps(export.as_json(overview), indent=2))

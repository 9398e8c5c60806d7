"""`report`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from servemark.cli.run import CoreHourPrice, TargetRate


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
) -> None:
    """Build a report from stored results."""
    from servemark import results
    from servemark.report import export, markdown, tabular, terminal
    from servemark.report.compose import compose
    from servemark.report.console import console

    overview = results.overview(folder, target_rate, core_hour_price)
    match form:
        case Format.HTML:
            print(results.write_html(folder, overview))
        case Format.TERMINAL:
            terminal.show(compose(overview), console())
        case Format.MARKDOWN:
            print(markdown.render(compose(overview)), end="")
        case Format.CSV:
            print(tabular.as_csv(overview), end="")
        case Format.JSON:
            print(json.dumps(export.as_json(overview), indent=2))

"""`compare`."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    JSON = "json"


def compare(
    baseline: Annotated[Path, Argument(metavar="BASELINE_DIR")],
    folder: Annotated[Path, Argument(metavar="DIR")],
    fail_over: Annotated[
        str, Option(metavar="SHARE", help="The largest loss that passes.")
    ] = "10%",
    form: Annotated[
        Format | None,
        Option("--format", case_sensitive=False, help="By default markdown, unless on a terminal."),
    ] = None,
) -> None:
    """Compare a run with a baseline. Exit 1 on a regression that is both large and clear."""
    from servemark import store
    from servemark.analysis import gate
    from servemark.core import units
    from servemark.report import comparison
    from servemark.report.console import console

    compared = gate.compare(store.read(baseline), store.read(folder), units.parse_share(fail_over))
    match form or (Format.TERMINAL if console().is_terminal else Format.MARKDOWN):
        case Format.TERMINAL:
            comparison.show(compared, console())
        case Format.MARKDOWN:
            print(comparison.as_markdown(compared), end="")
        case Format.JSON:
            print(json.dumps(comparison.as_json(compared), indent=2))
    raise Exit(1 if compared.regressions else 0)

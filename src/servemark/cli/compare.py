"""`compare`, and what `ab` shares with it."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from servemark.cli import target as option

if TYPE_CHECKING:
    from servemark.analysis.gate import Comparison


class Format(StrEnum):
    TERMINAL = "terminal"
    MARKDOWN = "markdown"
    JSON = "json"


FailOver = Annotated[str, Option(metavar="SHARE", help="The largest loss of speed that passes.")]
ErrorBudget = Annotated[
    str, Option(metavar="SHARE", help="How far the share of failed requests may rise.")
]
MaxLoss = Annotated[
    str | None, Option(metavar="SHARE", help="Fail if more of the model's answers changed.")
]
Strict = Annotated[bool, Option("--strict", help="Exit 1 if it is inconclusive, too.")]
Form = Annotated[
    Format | None,
    Option("--format", case_sensitive=False, help="By default markdown, unless on a terminal."),
]


def compare(
    baseline: Annotated[Path, Argument(metavar="BASELINE_DIR")],
    folder: Annotated[Path, Argument(metavar="DIR")],
    fail_over: FailOver = "10%",
    error_budget: ErrorBudget = "0.1%",
    max_loss: MaxLoss = None,
    slo: option.Slo = None,
    strict: Strict = False,
    form: Form = None,
) -> None:
    """Compare a run with a baseline. Exit 1 on a clear regression, or a missing or failed trial."""
    from servemark import results
    from servemark.analysis import gate, judging
    from servemark.experiment import answers
    from servemark.records.objective import parse_slo

    limits = judging.Limits.parse(fail_over, error_budget, max_loss, strict)
    goal = None if slo is None else parse_slo(slo, error_budget)
    before, after = results.overview(baseline), results.overview(folder)
    changed = answers.between(before, after)
    conclude(gate.compare(before, after, limits, changed, goal), form)


def conclude(compared: "Comparison", form: Format | None) -> None:
    from servemark.report import comparison
    from servemark.report.console import console

    match form or (Format.TERMINAL if console().is_terminal else Format.MARKDOWN):
        case Format.TERMINAL:
            comparison.show(compared, console())
        case Format.MARKDOWN:
            print(comparison.as_markdown(compared), end="")
        case Format.JSON:
            print(json.dumps(comparison.as_json(compared), indent=2))
    raise Exit(int(compared.stops_a_build))

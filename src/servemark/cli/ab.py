"""`ab`."""

from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Option

from servemark.cli import compare as gate
from servemark.cli import target as option
from servemark.records.load import Load


@option.taking(option.requests, option.traffic, option.connection)
def ab(
    url_a: Annotated[str, Argument(metavar="URL_A", help="The version that runs now.")],
    url_b: Annotated[str, Argument(metavar="URL_B", help="The one to replace it.")],
    fail_over: gate.FailOver = "10%",
    error_budget: gate.ErrorBudget = "0.1%",
    max_loss: gate.MaxLoss = None,
    slo: option.Slo = None,
    rounds: Annotated[
        int | None, Option(metavar="N", help="For each side. [default: 4 to 20]")
    ] = None,
    check_answers: Annotated[
        int | None, Option(metavar="N", help="Prompts on which to compare LLMs. [default: 20]")
    ] = None,
    strict: gate.Strict = False,
    form_of_output: gate.Form = None,
    as_json: option.Json = False,
    **given: Any,
) -> None:
    """Send two endpoints the same requests in turn. Exit 1 if B is clearly worse than A.

    --duration and --requests are for each of them. --concurrency is 8 by default here.
    """
    options = option.options(locals() | given | {"url": [url_a, url_b]})
    from servemark.analysis.judging import Limits
    from servemark.experiment.ab import carry_out

    limits = Limits.parse(fail_over, error_budget, max_loss, strict)
    compared = carry_out(options, limits, rounds, _announce)
    gate.conclude(compared, gate.Format.JSON if as_json else form_of_output)


def _announce(plan: Sequence[Load], number: int) -> None:
    from servemark.core import units
    from servemark.report.console import console

    to, each = console(stderr=True), plan[0]
    if not number:
        length = (
            units.duration(each.window_s)
            if each.window_s
            else units.plural(each.requests or 0, "request")
        )
        to.print(f"A and B take turns, for {units.plural(len(plan), 'round')} of {length} each.")
    if to.is_terminal:
        to.print(f"round {number + 1} of {len(plan)}", end="\r")

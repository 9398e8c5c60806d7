"""`load`."""

import json
import shlex
import sys
from typing import Annotated, Any

from typer import Exit, Option

from servemark.cli import target as option
from servemark.core.errors import InputError


@option.taking(option.requests, option.traffic, option.connection)
def load(
    url: option.Urls,
    slo: option.Slo = None,
    error_budget: Annotated[
        str | None, Option(metavar="SHARE", help="That may fail or go unsent. [default: 0.1%]")
    ] = None,
    check_answers: Annotated[
        int | None, Option(metavar="N", help="Ask an LLM so many of the prompts again, alone.")
    ] = None,
    pid: Annotated[int | None, Option(help="Record this local server's CPU and memory.")] = None,
    prometheus: Annotated[
        str | None, Option(metavar="URL", help="Or take them from its metrics.")
    ] = None,
    out: option.Out = None,
    as_json: option.Json = False,
    **given: Any,
) -> None:
    """Load a running endpoint, over REST or gRPC. Exit 1 if it misses an objective."""
    options = option.options(locals() | given)
    from servemark.analysis import summary
    from servemark.experiment import endpoint
    from servemark.measure import UnreachableError, verdict
    from servemark.records.load import Load
    from servemark.records.measurement import Measurement
    from servemark.report import load_view
    from servemark.report.console import console

    try:
        trial, unstored = endpoint.carry_out(options, quiet=False)
    except UnreachableError as error:
        if as_json:
            nothing = Measurement(error.url, incomplete=str(error))
            print(json.dumps(summary.summarise([nothing], Load()), indent=2))
        raise
    if as_json:
        print(json.dumps(summary.of_trial(trial), indent=2))
    else:
        load_view.show(trial, console())
    if unstored:
        raise InputError(unstored)
    if out and not trial.reason:
        print(f"Stored. For the report: servemark report {shlex.quote(str(out))}", file=sys.stderr)
    raise Exit(verdict.exit_status(trial))

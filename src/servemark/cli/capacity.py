"""`capacity`."""

import json
import sys
from typing import Annotated, Any

from typer import Exit, Option

from servemark.cli import target as option
from servemark.core.errors import InputError


@option.taking(option.requests, option.connection)
def capacity(
    url: option.Urls,
    slo: Annotated[
        str, Option(metavar="OBJECTIVE", help="As in 'p99<50ms' or 'ttft.p99<1s,tpot.p99<50ms'.")
    ],
    error_budget: Annotated[
        str, Option(metavar="SHARE", help="That may fail or go unsent.")
    ] = "0.1%",
    duration: Annotated[str, Option(metavar="TIME", help="The least that a probe lasts.")] = "5s",
    warmup: Annotated[str, Option(metavar="TIME", help="Unmeasured load first.")] = "1s",
    out: option.Out = None,
    as_json: option.Json = False,
    **given: Any,
) -> None:
    """Find the highest rate at which a running endpoint meets an objective."""
    options = option.options(locals() | given | {"slo": None, "error_budget": None})
    from servemark.analysis.flags import ADVICE
    from servemark.experiment import endpoint
    from servemark.measure import verdict
    from servemark.records.objective import parse_search_slo
    from servemark.report import export, load_view, probe_view
    from servemark.report.console import console

    goal = parse_search_slo(slo, error_budget)
    trial, unstored = endpoint.carry_out(
        options,
        goal,
        tell=lambda news: print(
            news if isinstance(news, str) else probe_view.describe(news, goal), file=sys.stderr
        ),
    )
    found = trial.capacity
    if found and as_json:
        print(json.dumps(export.capacity(trial, found, goal), indent=2))
    elif found:
        if found.rps:
            load_view.show_shares(trial.measurements, found.probes[-1].load, console(stderr=True))
        print(found.note)
        if trial.contention and trial.contention.busy:
            print(f"busy-machine: {ADVICE['busy-machine']}")
    if unstored:
        raise InputError(unstored)
    raise Exit(verdict.exit_status(trial))

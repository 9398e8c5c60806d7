"""`tune`."""

import json
import sys
import time
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from servemark.cli.run import MODEL_HELP, CoreHourPrice, Out, TargetRate, resumable, show_notices
from servemark.cli.target import (
    Json,
    Labels,
    OutputTokens,
    PredictWith,
    PromptTokens,
    Python,
    Requirements,
    SharedPrefix,
    Turns,
    Variants,
)
from servemark.experiment.options import TuneOptions


def tune(
    model: Annotated[str, Argument(metavar="MODEL", help=MODEL_HELP)],
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Real inputs, to send and to judge variants on.")
    ] = None,
    slo: Annotated[
        str | None,
        Option(
            metavar="OBJECTIVE",
            help="As in 'p99<50ms'. Without it, throughput decides; for a GGUF "
            "file, it is 'ttft.p99<2s,tpot.p99<200ms'.",
        ),
    ] = None,
    target_rate: TargetRate = None,
    trace: Annotated[
        Path | None,
        Option(metavar="FILE", help="Size a fleet for the times in this CSV, JSONL or nginx log."),
    ] = None,
    speed: Annotated[float | None, Option(help="With that traffic so many times faster.")] = None,
    core_hour_price: CoreHourPrice = None,
    budget: Annotated[str, Option(metavar="TIME", help="The time to take, downloads aside.")] = str(
        TuneOptions.budget
    ),
    predict_with: PredictWith = None,
    max_loss: Annotated[
        str | None, Option(metavar="SHARE", help="Let a lossy variant win, up to this: as in 1%.")
    ] = None,
    labels: Labels = None,
    variant: Variants = None,
    stack: Annotated[
        list[str] | None,
        Option(help="Race this too, beside fastapi, grpcio and tonic. Repeatable."),
    ] = None,
    batch: Annotated[int | None, Option(help="Rows in each request. [default: 1]")] = None,
    prompt_tokens: PromptTokens = None,
    output_tokens: OutputTokens = None,
    shared_prefix: SharedPrefix = None,
    turns: Turns = None,
    requirements: Requirements = None,
    python: Python = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Find the fastest way to serve a model with the same answers."""
    options, began = TuneOptions.of(locals()), time.monotonic()
    from servemark import results
    from servemark.experiment import racing, tuning
    from servemark.report import export, terminal
    from servemark.report.console import console

    show_notices(plan := tuning.plan_race(options))
    with resumable(out := out or results.new_folder(plan.experiment.name)):
        overview = racing.run_race(plan, out, began)
    if as_json:
        print(json.dumps(export.as_json(overview), indent=2))
    else:
        terminal.show(results.document(overview), console())
    print(f"\nReport: {out / 'report.html'}", file=sys.stderr if as_json else sys.stdout)
    raise Exit(0 if overview.passed else 1)

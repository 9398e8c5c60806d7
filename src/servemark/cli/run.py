"""`run`."""

import contextlib
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from servemark.cli.target import (
    Labels,
    OutputTokens,
    PredictWith,
    PromptTokens,
    Python,
    Requirements,
    Scheduler,
    SharedPrefix,
    Turns,
    Variants,
)
from servemark.experiment.options import Options

if TYPE_CHECKING:
    from servemark.experiment.plan import Plan

Out = Annotated[
    Path | None, Option(metavar="DIR", help="Where results go. The same folder again resumes.")
]
Quick = Annotated[bool, Option("--quick", help="The same experiment with short trials.")]
DryRun = Annotated[bool, Option("--dry-run", help="List the trials and the expected duration.")]
TargetRate = Annotated[
    float | None, Option(help="Requests per second to size the recommendation for.")
]
CoreHourPrice = Annotated[
    float | None, Option(help="For the cost per million requests, or tokens.")
]
MODEL_HELP = (
    "ONNX, joblib (loading it runs code), XGBoost, LightGBM, .pt2, TorchScript, "
    "GGUF, K-means JSON; a SavedModel, MLflow or text model's folder; hf:OWNER/NAME, "
    "module:predict, or resnet18."
)


def run(
    experiment: Annotated[
        str | None,
        Argument(
            help=(
                "A TOML or GGUF file, or built in: kmeans, protocols, frameworks, caching, "
                "scaling. By default kmeans, or frameworks for a --model of another kind."
            )
        ),
    ] = None,
    out: Out = None,
    quick: Quick = False,
    dry_run: DryRun = False,
    model: Annotated[
        str | None,
        Option(metavar="FILE", help=MODEL_HELP),
    ] = None,
    predict_with: PredictWith = None,
    requirements: Requirements = None,
    python: Python = None,
    data: Annotated[
        Path | None, Option(metavar="FILE", help="Send these inputs or prompts.")
    ] = None,
    variant: Variants = None,
    labels: Labels = None,
    stack: Annotated[list[str] | None, Option(help="Only this stack. Repeatable.")] = None,
    protocol: Annotated[list[str] | None, Option(help="Only this protocol. Repeatable.")] = None,
    concurrency: Annotated[list[int] | None, Option(help="Requests in flight. Repeatable.")] = None,
    duration: Annotated[
        str | None, Option(metavar="TIME", help="Of each trial, as in 10s.")
    ] = None,
    repeat: Annotated[int | None, Option(help="Repetitions of each trial.")] = None,
    batch: Annotated[list[int] | None, Option(help="Rows in each request. Repeatable.")] = None,
    prompt_tokens: PromptTokens = None,
    output_tokens: OutputTokens = None,
    shared_prefix: SharedPrefix = None,
    turns: Turns = None,
    slo: Annotated[
        str | None,
        Option(
            metavar="OBJECTIVE", help="As in 'p99<50ms': find each capacity, and recommend one."
        ),
    ] = None,
    target_rate: TargetRate = None,
    core_hour_price: CoreHourPrice = None,
    scheduler: Scheduler = None,
) -> None:
    """Run an experiment: deploy, verify, load and report."""
    options = Options.of(locals())
    from servemark.experiment.plan import make_plan

    carry_out(make_plan(experiment, options), out, dry_run, scheduler)


def show_notices(plan: "Plan") -> None:
    lines = (line for variant in plan.variants for line in variant.model.notice.splitlines())
    for line in dict.fromkeys(lines):
        print(line, file=sys.stderr)


@contextlib.contextmanager
def resumable(out: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        again = f"--out {shlex.quote(str(out))}"
        print(f"\nInterrupted. To resume, run the same command with {again}", file=sys.stderr)
        raise


def carry_out(plan: "Plan", out: Path | None, dry_run: bool, scheduler: str | None = None) -> None:
    from servemark import results
    from servemark.experiment.running import run_experiment
    from servemark.report import plan_view, terminal
    from servemark.report.console import console

    show_notices(plan)
    if dry_run:
        plan_view.show(plan.experiment, plan.skipped, plan.expected_s, console())
        return
    with resumable(out := out or results.new_folder(plan.experiment.name)):
        overview = run_experiment(plan, out, scheduler=scheduler)
    terminal.show(results.document(overview), console())
    print(f"\nReport: {out / 'report.html'}")
    raise Exit(0 if overview.passed else 1)

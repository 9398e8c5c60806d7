"""`run`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from servemark.cli.target import Scheduler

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
CoreHourPrice = Annotated[float | None, Option(help="For the cost per million requests.")]


def run(
    experiment: Annotated[
        str | None,
        Argument(
            help=(
                "A TOML file, or built in: kmeans, protocols, frameworks, caching, scaling. By "
                "default kmeans, or frameworks for a --model of another kind."
            )
        ),
    ] = None,
    out: Out = None,
    quick: Quick = False,
    dry_run: DryRun = False,
    model: Annotated[
        str | None,
        Option(
            metavar="FILE",
            help=(
                "ONNX, joblib (loading it runs code), TorchScript, a SavedModel, K-means JSON, "
                "module:predict, or resnet18."
            ),
        ),
    ] = None,
    requirements: Annotated[
        list[str] | None,
        Option(help="A package or requirements file that the model needs. Repeatable."),
    ] = None,
    data: Annotated[Path | None, Option(metavar="FILE", help="Send these inputs.")] = None,
    stack: Annotated[list[str] | None, Option(help="Only this stack. Repeatable.")] = None,
    protocol: Annotated[list[str] | None, Option(help="Only this protocol. Repeatable.")] = None,
    concurrency: Annotated[list[int] | None, Option(help="Requests in flight. Repeatable.")] = None,
    duration: Annotated[
        str | None, Option(metavar="TIME", help="Of each trial, as in 10s.")
    ] = None,
    repeat: Annotated[int | None, Option(help="Repetitions of each trial.")] = None,
    batch: Annotated[list[int] | None, Option(help="Rows in each request. Repeatable.")] = None,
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
    from servemark.experiment.plan import Options, make_plan

    options = Options(
        quick=quick,
        model=model,
        data=data,
        stacks=stack or (),
        protocols=protocol or (),
        concurrency=concurrency or (),
        duration=duration,
        repeat=repeat,
        slo=slo,
        target_rate=target_rate,
        core_hour_price=core_hour_price,
        requirements=requirements or (),
        batch=batch or (),
    )
    carry_out(make_plan(experiment, options), out, dry_run, scheduler)


def carry_out(plan: "Plan", out: Path | None, dry_run: bool, scheduler: str | None = None) -> None:
    from servemark import results
    from servemark.report import plan_view, terminal
    from servemark.report.compose import compose
    from servemark.report.console import console
    from servemark.runner.experiment import run_experiment

    for notice in {payload.model.notice for payload in plan.payloads.values()} - {None}:
        print(f"note: {notice}", file=sys.stderr)
    if dry_run:
        plan_view.show(plan.experiment, plan.skipped, plan.expected_s, console())
        return
    out = out or results.new_folder(plan.experiment.name)
    try:
        run_experiment(plan, out, scheduler=scheduler)
    except KeyboardInterrupt:
        again = f"--out {shlex.quote(str(out))}"
        print(f"\nInterrupted. To resume, run the same command with {again}", file=sys.stderr)
        raise
    overview = results.overview(out)
    terminal.show(compose(overview), console())
    print(f"\nReport: {results.write_html(out, overview)}")
    raise Exit(0 if overview.passed else 1)

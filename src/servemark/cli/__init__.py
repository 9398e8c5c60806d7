"""The command line. Each command imports what it needs when it runs, so that help is instant."""

import gc
import io
import os
import signal
import sys
from typing import Annotated

import typer

from servemark.cli import (
    ab,
    capacity,
    compare,
    export,
    ghz,
    init,
    kmeans,
    load,
    report,
    run,
    serve,
    stacks,
    tune,
)
from servemark.core.errors import InputError, ServemarkError

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(tune.tune)
app.command()(export.export)
app.command()(run.run)
app.command()(report.report)
app.command()(compare.compare)
app.command()(serve.serve)
app.command()(load.load)
app.command()(capacity.capacity)
app.command()(ab.ab)
app.command(context_settings=ghz.RAW_ARGUMENTS, add_help_option=False)(ghz.ghz)
app.command()(stacks.stacks)
app.command()(init.init)
app.add_typer(kmeans.app, name="kmeans")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"servemark {version('servemark')}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Find out how to serve a model: deploy it on several stacks, load them and compare."""


def main() -> None:
    # Start-up is nearly all imports, whose objects the collector would walk again and again.
    gc.set_threshold(50_000)
    # A character that the terminal lacks must not cost a result.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    # A polite kill cleans up as Ctrl-C does. A script's background job starts with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="servemark")
    except ServemarkError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}.", file=sys.stderr)
        sys.exit(2)
    except MemoryError:
        print("error: out of memory. Use less data or smaller batches.", file=sys.stderr)
        sys.exit(2)

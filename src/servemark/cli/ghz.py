"""`ghz`. Its arguments follow ghz's grammar, so they are handed over unparsed."""

import typer

RAW_ARGUMENTS = {"allow_extra_args": True, "ignore_unknown_options": True}


def ghz(context: typer.Context) -> None:
    """Load a gRPC method, with ghz's command line and reports."""
    from servemark.ghz.command import main

    raise typer.Exit(main(context.args))

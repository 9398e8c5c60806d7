"""`export`."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from servemark.cli.target import Json


def export(
    folder: Annotated[Path, Argument(metavar="DIR", help="The results of tune or run.")],
    to: Annotated[Path, Option(metavar="FOLDER", help="A new folder, or an earlier export.")],
    deployment: Annotated[
        str | None, Option(metavar="NAME", help="By default the recommended one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the measured server as a folder that runs anywhere, with a Dockerfile and manifests."""
    from servemark.shipping import exporting

    summary = exporting.export(folder, to, deployment)
    if as_json:
        print(json.dumps(summary, indent=2))
        return
    for note in summary["notes"]:
        print("".join(it if it.isprintable() else " " for it in note))
    serve = to / "serve" if to.name else to.absolute() / "serve"
    print(f"\nExported to {to}. Start it with: {shlex.quote(str(serve))}")

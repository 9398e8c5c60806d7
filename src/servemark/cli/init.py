"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument

from servemark.core.errors import InputError


def init(
    file: Annotated[Path, Argument(help="The file to write.")] = Path("experiment.toml"),
) -> None:
    """Write a commented experiment file to start from."""
    from servemark.core import files

    if file.exists():
        raise InputError(f"{file} exists already. Name another file.")
    files.write_atomically(
        file, (Path(__file__).parents[1] / "experiment/template.toml").read_bytes()
    )
    print(f"Wrote {file}. Edit it, then: servemark run {shlex.quote(str(file))} --quick")

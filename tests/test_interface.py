"""The released interface. `fixtures/interface.txt` only ever gains lines."""

import inspect
import os
import subprocess
import sys
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
import typer
from support import cli

import servemark
from servemark import plugins
from servemark.cli import app
from servemark.experiment.reader import _TABLES, BUILT_IN
from servemark.experiment.spec import Spec
from servemark.ghz.settings import FLAGS
from servemark.kmeans import KMeans

RELEASED = Path(__file__).with_name("fixtures") / "interface.txt"


def flags(command, path):
    yield path
    for parameter in command.params:
        yield from (f"{path} {name}" for name in parameter.opts if name.startswith("-"))
    for name, below in getattr(command, "commands", {}).items():
        yield from flags(below, f"{path} {name}")


def public_names():
    yield from flags(typer.main.get_command(app), "servemark")
    yield from (f"servemark ghz --{name}" for name in FLAGS)
    yield from (f"servemark run {name}" for name in BUILT_IN)
    yield from (f"servemark.{name}" for name in servemark.__all__)
    yield from (f"servemark.plugins.{name}" for name in plugins.__all__)
    yield from (f"Results.{field.name}" for field in fields(servemark.Results))
    for function in (
        servemark.run,
        servemark.tune,
        servemark.export,
        servemark.load,
        servemark.ab,
        servemark.open_results,
        KMeans,
    ):
        yield from (f"{function.__name__}({it})" for it in inspect.signature(function).parameters)
    for table, keys in {"": Spec, **_TABLES}.items():
        yield from (f"[{table}] {key}" for key in keys.model_fields)


def test_no_released_name_is_gone_and_each_new_one_is_recorded():
    released, now = set(RELEASED.read_text().splitlines()), set(public_names())
    assert released - now == set(), "programs rely on these"
    assert now - released == set(), f"add these to {RELEASED.name}"


def test_the_version_is_the_packages():
    assert cli.run("--version").stdout == f"servemark {servemark.__version__}\n"
    cargo = tomllib.loads(Path(__file__).parents[1].joinpath("Cargo.toml").read_text())
    assert servemark.__version__ == cargo["workspace"]["package"]["version"]


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("ca", "capacity"), ("load --conc", "--concurrency"), ("kmeans f", "fit")],
)
def test_bash_completes_commands_and_flags(typed, offered):
    script = f"""
        eval "$(servemark --show-completion)"
        COMP_WORDS=(servemark {typed}) COMP_CWORD={len(typed.split())}
        _servemark_completion servemark
        echo "${{COMPREPLY[*]}}"
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.split() == [offered], done.stderr

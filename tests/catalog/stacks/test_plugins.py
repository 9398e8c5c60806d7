"""Another package adds a stack through an entry point."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import cli
from uv import find_uv_bin

BROKEN = """[servemark.stacks]
absent = no_such_module:STACK
number = math:pi
twin = servemark.catalog.stacks.tonic:STACK
"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """With the package in `plugin/` installed, and another whose stacks are all broken."""
    target, package = tmp_path_factory.mktemp("packages"), Path(__file__).with_name("plugin")
    options = ["--offline", "--no-cache", "--python", sys.executable, "--target", target]
    subprocess.run([find_uv_bin(), "pip", "install", *options, package], check=True)
    (broken := target / "faulty-1.dist-info").mkdir()
    (broken / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    (broken / "entry_points.txt").write_text(BROKEN)
    path = os.pathsep.join(filter(None, [str(target), os.environ.get("PYTHONPATH")]))
    return {**os.environ, "PYTHONPATH": path, "COLUMNS": "400"}


def test_it_is_listed_after_ours_and_broken_ones_are_named(env):
    done = cli.run("stacks", env=env)
    rows = [
        line.split() for line in done.stdout.splitlines() if "sklearn" in line or "linfa" in line
    ]
    names = ["grpcio", "tonic", "fastapi", "torchserve", "triton", "mlserver"]
    names += ["bentoml", "litserve", "mlflow", "plain"]
    assert ([row[0] for row in rows], rows[-1][-1]) == (names, "ready")
    causes = ["No module named 'no_such_module'", "math:pi is not a", "named tonic already"]
    for cause, warning in zip(causes, done.stderr.splitlines(), strict=True):
        assert cause in warning and warning.endswith("uninstall the package faulty.")


def test_it_gives_verified_trials(env, tmp_path):
    options = ["--stack", "plain", "--concurrency", 2, "--duration", 0.3, "--repeat", 1]
    cli.run("run", "--model", "checksum", *options, "--quick", "--out", tmp_path / "out", env=env)
    trials = cli.report(tmp_path / "out")["trials"]
    assert {(trial["stack"], trial["status"]) for trial in trials} == {("plain", "ok")}
    assert all(trial["sent"] == trial["verified"] > 0 for trial in trials)

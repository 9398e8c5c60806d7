"""Writes small experiment files."""

import json
from pathlib import Path

import servemark
from servemark import results
from servemark.report import export

TONIC = '[[deployment]]\nstack = "tonic"\n'


def faulty(fault, name=None, startup_timeout="60s"):
    command = [
        "{python}",
        str(Path(__file__).with_name("clustering_server.py")),
        "{port}",
        "{model}",
        fault,
    ]
    return (
        f'[[deployment]]\nstack = "command"\nname = {json.dumps(name or fault)}\n'
        f'command = {json.dumps(command)}\nprotocol = "clustering-grpc"\n'
        f'startup_timeout = "{startup_timeout}"\n'
    )


def write(folder, *deployments, repeat=1, concurrency=(4,), duration="400ms", timeout="10s"):
    path = folder / "experiment.toml"
    path.write_text(
        f"repeat = {repeat}\ninputs = 100\n[load]\nconcurrency = {list(concurrency)}\n"
        f'duration = "{duration}"\nwarmup = "100ms"\ntimeout = "{timeout}"\n' + "".join(deployments)
    )
    return path


def known(name, seconds, slots=1, quirk=None, extra=""):
    """A deployment of `oip_server.py`, for the checksum model."""
    program = str(Path(__file__).with_name("oip_server.py"))
    command = ["{python}", program, "{port}", str(slots), str(seconds), *[quirk] * bool(quirk)]
    return (
        f'[[deployment]]\nstack = "command"\nname = "{name}"\ncommand = {json.dumps(command)}\n'
        f'protocol = "oip-json"\n{extra}\n'
    )


def study(folder, text, *deployments, **options):
    """Runs an experiment on the checksum model, and gives its JSON report."""
    (folder / "study.toml").write_text(
        f'model = "checksum"\ninputs = 20\n{text}\n' + "".join(deployments)
    )
    servemark.run(folder / "study.toml", out=folder / "out", quiet=True, **options)
    return export.as_json(results.overview(folder / "out"))


def of_kind(report, kind):
    return [finding for finding in report["findings"] if finding["kind"] == kind]

"""Writes small experiment files."""

import json
from pathlib import Path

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

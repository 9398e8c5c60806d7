"""Loads a model's export as a server would, in the test's own process."""

from dataclasses import asdict

from servemark.servers import runtimes
from servemark.servers.config import Config
from servemark.stacks.recipe import ARTIFACT_FORMATS


def config_of(model, runtime, folder, **changes):
    settings = {
        **asdict(model.signature),
        "folder": str(folder),
        "runtime": runtime,
        "artifact": str(model.exports[ARTIFACT_FORMATS[runtime]](folder)),
        "finite_only": model.finite_only,
        "options": dict(model.options),
        "device": "cpu",
        "host": "127.0.0.1",
        "ports": {},
        "protocols": [],
        "workers": 1,
        "threads": 1,
        "max_message_bytes": 1 << 20,
    }
    return Config(**settings | changes)


def load(model, runtime, folder, **changes):
    return runtimes.load(config_of(model, runtime, folder, **changes))

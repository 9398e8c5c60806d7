"""Loads a model's export as a server would, in the test's own process."""

from dataclasses import asdict
from pathlib import Path

from servemark import catalog
from servemark.catalog.runtimes import RUNTIMES
from servemark.guest import runtimes
from servemark.guest.config import Config
from servemark.hosting import environments


def load(model, runtime, folder, **changes):
    config = Config(
        runtime,
        f"servemark.catalog.runtimes.loaders.{RUNTIMES[runtime].loader}",
        str(model.exports[RUNTIMES[runtime].format](folder)),
        **asdict(model.signature),
        options=dict(model.options),
        finite_only=model.finite_only,
        **changes,
    )
    return runtimes.load(config)


def provision(names, extra=()):
    """The Python of an environment with the pins of these stacks, runtimes and exporters."""
    pins = {file.stem: file for file in Path(catalog.__file__).parent.rglob("*.txt")}
    return environments.provision([pins[name] for name in names], extra)

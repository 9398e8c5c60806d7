"""Stores a load or a capacity search as a run of one setup, for `report` and `compare`."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from servemark.core.errors import InputError
from servemark.core.records import Deployment, Experiment, Load, Objective, Setup, Study, Trial
from servemark.loading.target import Prepared


def setup_of(prepared: Prepared, load: Load, study: Study) -> Setup:
    urls = " ".join(endpoint.url for endpoint in prepared.endpoints)
    deployment = Deployment(urls, "endpoint", "unknown", url=urls)
    return Setup(deployment, prepared.protocol, "tensor", prepared.batch, load, study)


@contextlib.contextmanager
def recording(
    out: Path | None, prepared: Prepared, setup: Setup, goal: Objective | None = None
) -> Iterator[Callable[[Trial], str | None]]:
    """The folder is claimed before the load, so that a refusal wastes no run.
    The same load into the same folder is one more repetition.

    Saving returns its error instead of raising it, since the figures are still worth showing.
    """
    if out is None:
        yield lambda _: None
        return
    from servemark import store
    from servemark.core import machine

    experiment = Experiment(
        setup.study, "unknown", data_digest=prepared.digest, setups=(setup,), objective=goal
    )
    with store.writing(out, experiment, machine.describe(), reuse_empty=True) as writer:

        def save(trial: Trial) -> str | None:
            settings = {
                "connections": str(sum(part.connections for part in trial.measurements)),
                "generator threads": str(setup.load.threads),
                "header names": ", ".join(name for name, _ in prepared.endpoints[0].headers),
            }
            distinct = len({request.body for request in prepared.requests})
            number = writer.count_trials()
            trial = replace(trial, repetition=number, distinct_inputs=distinct, settings=settings)
            try:
                writer.save(trial)
            except InputError as error:
                return str(error)
            return None

        yield save

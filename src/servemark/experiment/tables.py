"""From all of an experiment's `[[deployment]]` tables to setups, with each mistake at its line."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice, product
from pathlib import Path

from servemark.catalog.protocols import OF_LANGUAGE, PROTOCOLS
from servemark.catalog.stacks import STACKS
from servemark.core import limits
from servemark.core.errors import InputError
from servemark.experiment import deployments, own_requests, setups
from servemark.experiment.options import Options
from servemark.experiment.own_requests import Asking
from servemark.experiment.reader import Source, as_keys
from servemark.experiment.setups import Variant
from servemark.experiment.spec import OF_REQUESTS, DeploymentSpec, Spec
from servemark.records.objective import Objective, parse_search_slo
from servemark.records.planned import Setup


def check_keys(
    spec: Spec, source: Source, tables: Sequence[DeploymentSpec], named: bool, options: Options
) -> None:
    """`named` is whether the user has named a model."""
    for index, table in enumerate(spec.deployment):
        if mistake := deployments.mistake(table):
            raise source.error(["deployment", index, mistake[0]], mistake[1])
        keys = own_requests.keys_of(spec, table)
        if keys.speed is not None and not (keys.trace or spec.load.trace):
            raise source.error(["deployment", index, "speed"], "it needs a `trace`.")
        told = table.path or any(getattr(keys, key) is not None for key in OF_REQUESTS)
        bare = not (STACKS[table.stack].runtimes or table.protocol or told)
        if bare and (named or table.command):
            why = "say which protocol your server speaks, or give a `body` or a `path` to ask it."
            raise source.error(["deployment", index, "protocol"], why)
    taken = {key for table in (*spec.deployment, *tables) for key in own_requests.taken_by(table)}
    for key in (it for it in OF_REQUESTS if it not in taken and getattr(spec.load, it) is not None):
        if getattr(options, key, None) is not None:
            raise InputError(f"--{key.replace('_', '-')} is for a language model. Leave it out.")
        raise source.error(["load", key], own_requests.misplaced(key))
    prompted = tables and all(it.url and {*(it.protocol or ())} & {*OF_LANGUAGE} for it in tables)
    if prompted and "model" in spec.model_fields_set and not spec.model.endswith(".gguf"):
        why = "this takes a file. To name the model on a server, give its table a `model_name`."
        raise source.error(["model"], why)


def serving_of(
    spec: Spec, source: Source, variants: Sequence[Variant], options: Options
) -> tuple[tuple[Setup, ...], dict[str, Asking]]:
    """The setups, and what each deployment is sent. Reads and checks every file that they name."""
    serving: list[Setup] = []
    askings: dict[str, Asking] = {}
    goal = parse_search_slo(spec.objective.slo) if spec.objective else None
    tables, made = setups.tables_of(spec, options.stack), list[Asking]()
    for table in tables:
        with _placed(spec, source, table):
            new = Asking(own_requests.options_of(spec, table, source.path.parent), table.path)
        # Tables that send the same share their requests, which can be large.
        made.append(next((it for it in made if it == new), new))
    for variant, (table, asking) in product(variants, zip(tables, made, strict=True)):
        with _placed(spec, source, table):
            found = setups.expand(spec, table, asking, variant, variants[0].name, options.protocol)
            for setup in islice(found, max(0, limits.TRIALS + 1 - len(serving))):
                serving.append(setup)
                if askings.setdefault(name := setup.deployment.name, asking) is not asking:
                    raise InputError(f"another is called {name!r}. Give each its own `name`.")
                _check_sendable(setup, asking, goal)
    return tuple(serving), askings


@contextlib.contextmanager
def _placed(spec: Spec, source: Source, table: DeploymentSpec) -> Iterator[None]:
    """Gives an error the table's place, if that is in a file of the user's."""
    try:
        yield
    except InputError as error:
        if table not in spec.deployment or source.path.is_relative_to(Path(__file__).parent):
            raise
        place = "deployment", spec.deployment.index(table)
        raise source.error(place, as_keys(str(error))) from None


def _check_sendable(setup: Setup, asking: Asking, goal: Objective | None) -> None:
    if setup.deployment.url:
        _ = asking.endpoint
    streams = setup.protocol not in PROTOCOLS and asking.of(setup).workload.streams
    if (
        (held := goal if setup.study == "capacity" else setup.load.objective)
        and held.needs_streams
        and not streams
    ):
        raise InputError(
            f"{held.label} is about streams, and {setup.deployment.name} sends none. It needs a "
            "language model's protocol, or stream = true."
        )

"""The user's own model. It is loaded in another process, by the very code that will serve it."""

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from servemark.catalog.models import (
    batch_effect,
    columns,
    comparison,
    graphs,
    guesses,
    local,
    probing,
    unloadable,
)
from servemark.catalog.models.given import Found, Given
from servemark.catalog.models.local import Subject
from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import RUNTIMES
from servemark.core import files
from servemark.core.errors import InputError
from servemark.core.tensors import Signature, fixed_batch
from servemark.data import labels, texts
from servemark.data.source import read_source
from servemark.hosting import environments, interpreters

_UNREPEATABLE = "{} answers the same input differently each time, so only shapes are checked."


def open_found(found: Found, given: Given) -> Model:
    subject, name = found.subject, found.subject.name
    if given.method and found.guess is columns.guess:
        options = {key: it for key, it in subject.options.items() if key != "method"}
        chosen = {} if given.method == "predict" else {"method": given.method}
        subject = replace(subject, options=options | chosen)
    elif given.method not in (None, "predict"):
        raise methodless(name)
    if found.guess is guesses.from_data and not given.data:
        raise guesses.needs_data(name)
    with _running(subject, given) as ask:
        description, source = _described(ask, found), None
        if given.data:
            source = read_source(given.data, _takes_sentences(found, description, given.data))
            source = labels.split(source, given.labels)[0] if given.labels else source
        rule = partial(
            comparison.compare,
            coarse=bool(description.get("coarse")),
            classes=description.get("classes") or description.get("targets", ()),
        )
        probed = probing.probe(subject, ask, found.guess(name, description, source), source, rule)
        used = ask("read", Signature((), ()), [])[0]
    notes = (
        *found.doubts,
        *found.notes,
        *(f"{name} {it}" for it in description.get("notes", ())),
        *probed.notes,
    )
    notes += () if probed.repeatable else (_UNREPEATABLE.format(name),)
    notes += (batch_effect.NOTE.format(name, probed.batch_effect),) if probed.batch_effect else ()
    artifact = subject.artifact
    return Model(
        name,
        _digest(subject, probed.signature, found),
        probed.signature,
        {RUNTIMES[subject.runtime].format: found.export or (lambda _: Path(str(artifact)))},
        sample=probed.sample,
        reference=partial(subject.answer, probed.signature),
        compare=rule if probed.repeatable else lambda *_: None,
        options=subject.options,
        files=_files(found, [Path(it) for it in used["read"]]),
        requirements=subject.requirements,
        warning=found.warning,
        notes=notes,
        fixed_batch=fixed_batch(probed.signature.inputs),
        python=subject.python,
        repeatable=probed.repeatable,
        sameness=rule.keywords,
        batch_effect=probed.batch_effect,
        data=probed.data,
        subject=replace(subject, imported=tuple(used["imported"])),
        given=given,
        classes=tuple(description.get("targets", ())),
        neural=bool(description.get("neural")) or _is_network(subject),
    )


def _is_network(subject: Subject) -> bool:
    if subject.is_graph and isinstance(subject.artifact, Path):
        return graphs.is_network(subject.artifact)
    return RUNTIMES[subject.runtime].neural


def methodless(name: str) -> InputError:
    return InputError(
        f"--predict-with picks a method of a scikit-learn, XGBoost or LightGBM model, and {name} "
        "is none. Leave it out: all of its outputs are served."
    )


@contextlib.contextmanager
def _running(subject: Subject, given: Given) -> Iterator[local.Ask]:
    modules = RUNTIMES[subject.runtime].modules
    if given.python and (reason := interpreters.lacks(given.python, modules, given.requirements)):
        raise InputError(f"cannot load {subject.name}: {reason}.")
    try:
        with subject.running() as ask:
            yield ask
    except environments.InstallError:
        if subject.requirements == given.requirements:
            raise
        raise InputError(
            f"cannot load {subject.name}: it needs {', '.join(subject.requirements)}, which uv "
            f"could not install for Python {environments.PYTHON}; its reason is above. "
            f"{unloadable.SAME_ENVIRONMENT}."
        ) from None
    except local.CrashError as error:
        raise InputError(
            f"cannot load {subject.name}: {str(error).rstrip()}\nThe file may be damaged, or from "
            f"other versions of Python or its libraries. {unloadable.SAME_ENVIRONMENT}."
        ) from None


def _described(ask: local.Ask, found: Found) -> Mapping[str, Any]:
    try:
        return ask("describe", Signature((), ()), [])[0]
    except InputError as error:
        # Such as that another release wrote the file.
        raise InputError(" ".join([str(error), *found.doubts])) from None


def _takes_sentences(found: Found, description: Mapping[str, Any], data: Path) -> bool:
    """Whether a .txt file holds sentences. For a model that does not say, its lines do."""
    if found.guess is columns.guess:
        return not description["width"] and "words" in description["hints"][0]
    if found.guess is guesses.from_data:
        lone = len(description["parameters"]) < 2 and files.ending(data) == ".txt"
        return lone and texts.holds_sentences(data)
    return "words" in description or guesses.is_one_text(guesses.declared_inputs(description))


def _files(found: Found, read: list[Path]) -> tuple[Path, ...]:
    every = (*found.parts, *found.beside, *read)
    return tuple(dict.fromkeys(Path(os.path.normpath(it.absolute())) for it in every))


def _digest(subject: Subject, signature: Signature, found: Found) -> str:
    # These only read the file. Paths say where a model lies, and not what it is.
    packages = tuple(it for it in subject.requirements if it not in ("pyarrow", "cloudpickle"))
    digest = hashlib.sha256(repr((subject.name, packages, signature)).encode())
    if subject.options:
        options = json.dumps(subject.options, sort_keys=True, default=str)
        digest.update(re.sub(r'"/[^"]*"', "", options).encode())
    for part in found.parts:
        with part.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()

"""Runs the programs in `converters/`, keeps what they write, and makes a model of it."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from servemark.catalog import packing
from servemark.catalog.models import batch_effect, graphs, local, text
from servemark.catalog.models.local import Subject
from servemark.catalog.models.model import Model
from servemark.catalog.runtimes import FOR_ONNX, RUNTIMES
from servemark.codec import exchange
from servemark.core.errors import ServemarkError
from servemark.core.tensors import Signature, Tensors, request, rows
from servemark.data import Dataset
from servemark.hosting import environments, overlays
from servemark.hosting.bundle import write_files

ONNX, INT8 = "onnx", "onnx-int8"
CALIBRATION_ROWS = 32
_PROBED_ROWS = 24
_GAP = "\x1fmissing"
"""Stands for a missing text where the empty one is a value."""
_HERE = Path(__file__).parent
_FILE = "model.onnx"


def convert(model: Model, name: str, data: Dataset | None) -> Model:
    subject = model.subject
    if subject and not (subject.is_graph or subject.converter):
        raise ServemarkError(
            f"only scikit-learn, XGBoost, LightGBM and PyTorch models convert, and {model.name} "
            f"runs on {subject.runtime}. Export it yourself, and give it as NAME=FILE"
        )
    if name == INT8 and not model.neural:
        raise ServemarkError(f"int8 is for neural networks, and {model.name} is none")
    if name == ONNX and subject and subject.is_graph:
        return model
    if name == INT8 and subject and subject.converter and subject.converter.traces:
        return convert(convert(model, ONNX, data), INT8, data)
    with tempfile.TemporaryDirectory(prefix="servemark-") as work:
        if subject is None:  # A built-in model, which has an export of its own.
            export = model.exports["onnx"](Path(work))
            subject = Subject(model.name, FOR_ONNX.name, export, python=model.python)
        made = _as_model(model, _cached(model, subject, name, data))
    return _with_batch_effect(made, name, data)


def _signature(model: Model) -> Signature:
    """The original's, to any client."""
    inputs = (replace(it, filler=_GAP) if it.keeps_blanks else it for it in model.signature.inputs)
    return replace(model.signature, inputs=tuple(inputs))


def _spread(model: Model, data: Dataset | None, count: int, batch: int = 1) -> list[Tensors]:
    """Requests from all over the data, each of one row as often as a batch needs."""
    examples = data.tensors if data else model.sample(count, 0)
    chosen = np.unique(np.linspace(0, rows(examples) - 1, count, dtype=int))
    size = model.fixed_batch or batch
    return [request(model.signature.inputs, examples, np.full(size, row)) for row in chosen]


def digest_of(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _cached(model: Model, subject: Subject, name: str, data: Dataset | None) -> Path:
    """Made once for each model, calibration and version of the converters."""
    examples: list[Tensors] = []
    if subject.converter and subject.converter.traces:
        # The exporter would take a size of one for a constant.
        examples = _spread(model, data, 1, batch=2)
    elif subject.is_graph and name == INT8 and "text" not in subject.options:
        assert isinstance(subject.artifact, Path)
        convolves = "Conv" in graphs.operators(subject.artifact)
        examples = _spread(model, data, CALIBRATION_ROWS) if convolves else []
    key = hashlib.sha256(json.dumps([model.digest, asdict(_signature(model))]).encode())
    # A model's digest leaves out some of what it reads, such as a graph's external weights.
    for file in [*model.files, *sorted([*_HERE.glob("converters/*.py"), *_HERE.glob("pins/*")])]:
        key.update(digest_of(file).encode() if file.is_file() else b"")
    for tensors in examples if name == INT8 else ():
        key.update(Dataset(tensors).digest.encode())
    folder = environments.cache_folder() / "variants" / f"{name}-{key.hexdigest()[:24]}"
    return environments.made_once(folder, _FILE, partial(_write, model, subject, name, examples))


def _write(
    model: Model, subject: Subject, name: str, examples: Sequence[Tensors], folder: Path
) -> None:
    if subject.is_graph and name == ONNX:
        shutil.copyfile(str(subject.artifact), folder / _FILE)
        return
    runtime, converter = RUNTIMES[subject.runtime], subject.converter
    python = subject.python or runtime.python(subject.requirements)
    pins = ("onnx", *(converter.pins if converter else ()))
    path = overlays.provision(python, [_HERE / "pins" / f"{it}.txt" for it in pins])
    config = {
        **asdict(_signature(model)),
        "runtime": subject.runtime,
        "loader": packing.loader(runtime),
        "artifact": subject.artifact,
        "options": dict(subject.options),
    }
    task = {
        "config": config,
        "converter": converter and converter.module,
        "int8": name == INT8,
        "path": path,
    }
    with tempfile.TemporaryDirectory(prefix="servemark-") as work:
        write_files(packing.converters(), Path(work))
        Path(work, "task.json").write_text(json.dumps(task, default=str))
        exchange.write(Path(work, "examples"), examples)
        program = f"{packing.PACKAGE}.{packing.CONVERTERS}"
        local.execute(python, "-m", program, work, env={"PYTHONPATH": work})
        if (failure := Path(work, "failure.txt")).exists():
            raise ServemarkError(f"cannot convert {model.name}: {failure.read_text('utf-8')}")
        for file in (_FILE, "tokenizer.json"):
            if Path(work, file).exists():
                shutil.move(Path(work, file), folder / file)
    if recipe := subject.options.get("text"):
        for source, place in _text_files(recipe, folder).items():
            shutil.copyfile(source, place)


def _text_files(recipe: Mapping[str, Any], folder: Path) -> dict[Path, Path]:
    """Where each goes beside the graph, so that the folder is the whole variant."""
    steps = enumerate(recipe["steps"])
    places = {
        it["weights"]: folder / f"dense-{n}.safetensors" for n, it in steps if "weights" in it
    }
    return places | (
        {recipe["tokenizer"]: folder / "tokenizer.json"} if "tokenizer" in recipe else {}
    )


def _as_model(model: Model, file: Path) -> Model:
    options = {key: it for key, it in model.options.items() if key == "image_side"}
    needs = model.requirements if options else ()
    if recipe := model.options.get("text"):
        places = _text_files(recipe, file.parent)
        steps = [
            it | {"weights": places[it["weights"]]} if "weights" in it else it
            for it in recipe["steps"]
        ]
        options["text"] = {**recipe, "steps": steps, "tokenizer": file.with_name("tokenizer.json")}
        needs = (text.TOKENIZERS, *["safetensors"] * any("weights" in it for it in steps))
    # The user's interpreter serves it only if that is known to have ONNX Runtime.
    python = model.python if "onnx" in model.exports else None
    subject = Subject(model.name, FOR_ONNX.name, file, () if python else needs, options, python)
    return replace(
        model,
        digest=digest_of(file),
        signature=_signature(model),
        exports={"onnx": lambda _: file},
        reference=partial(subject.answer, _signature(model)),
        options=options,
        files=tuple(sorted(file.parent.iterdir())),
        requirements=subject.requirements,
        as_image=model.as_image and _as_model(model.as_image, file),
        python=python,
        subject=subject,
        prepare=lambda: None,
    )


def _with_batch_effect(model: Model, name: str, data: Dataset | None) -> Model:
    """As for any model. It is also the first proof that the file loads."""
    singles = _spread(model, data, _PROBED_ROWS)
    joins = model.repeatable and batch_effect.is_batchable(model.signature)
    groups = batch_effect.groups(singles, [len(singles)]) if joins else []
    answers = model.reference([*singles, *(batch_effect.joined(singles, it) for it in groups)])
    alone, together = answers[: len(singles)], answers[len(singles) :]
    effect = batch_effect.measure(singles, alone, groups, together, model.compare)
    notes = [batch_effect.NOTE.format(name, effect)] if effect and not model.batch_effect else []
    return replace(model, batch_effect=effect, notes=(*model.notes, *notes))

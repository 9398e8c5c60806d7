"""Opens the variants that are asked for, and measures the fidelity of each."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from servemark.catalog import variants
from servemark.catalog.models.model import Model
from servemark.catalog.variants import fidelity, remembered
from servemark.core import files, limits
from servemark.core.errors import InputError, ServemarkError
from servemark.core.tensors import Array
from servemark.data import Dataset, read_dataset, read_labels
from servemark.experiment import gguf_variants
from servemark.experiment.setups import Variant
from servemark.records.variants import ORIGINAL, Fidelity


def data_for(model: Model, data_file: Path | None, labels: str | None) -> Dataset | None:
    return model.data or read_dataset(data_file, model.signature, labels) if data_file else None


def open_variants(
    model: Model, data_file: Path | None, names: Sequence[str], labels: str | None = None
) -> list[Variant]:
    """The original first, whether it is named or not. One that fails is returned too.

    Open the model with the same `labels`, so that it is not sent that column.
    """
    others = _others(names, data_file, labels)
    data = data_for(model, data_file, labels)
    truth = read_labels(data_file, labels, model.classes) if data_file and labels else None
    if not others:
        return [Variant(ORIGINAL, "tensor", model, data)]
    base = _baseline(model, data, truth, others)
    opened = [Variant(ORIGINAL, "tensor", model, data, fidelity.of_original(base))]
    for name, file in others.items():
        try:
            form = variants.open_variant(model, name, file, data)
            own = data_for(form, data_file, labels) if file else data
            found = replace(fidelity.measure(base, form, own), variant_digest=form.digest)
            remembered.keep(remembered.place(model, form, data, labels), found)
        except ServemarkError as error:
            form, own = variants.failed(model, name, error), data
            found = Fidelity(name, "failed", form.failure)
        # A conversion runs on the user's interpreter, even where the server does not.
        python = ("--python", str(model.python)) if model.python and not form.python else ()
        options = ("--variant", f"{name}={file}" if file else name, *python)
        opened.append(Variant(name, "tensor", form, own, replace(found, options=options)))
    return opened


def _others(
    names: Sequence[str], data_file: Path | None, labels: str | None
) -> dict[str, str | None]:
    others = {name: file for name, file in variants.parse_all(names).items() if name != ORIGINAL}
    if labels and not data_file:
        raise InputError("--labels names a column of the data. Give the file with --data.")
    for path in filter(None, others.values()):
        if ":" not in path:  # Else it is a function or on a hub.
            files.check_size(Path(path), limits.DATA_BYTES)
    return others


def _baseline(
    model: Model, data: Dataset | None, truth: Array | None, others: Iterable[str]
) -> fidelity.Baseline:
    print(f"Comparing {', '.join(others)} with {model.name}.", file=sys.stderr)
    model.prepare()
    return fidelity.baseline(model, data, truth)


def recorded(opened: Sequence[Variant]) -> tuple[Fidelity, ...]:
    """For `Experiment.variants`. The original alone has nothing to be compared with."""
    return tuple(it.fidelity for it in opened) if len(opened) > 1 else ()


def to_serve(model: Model, data_file: Path | None, name: str, labels: str | None) -> Model:
    """For `serve`, which says how faithful the variant is, and refuses one that failed."""
    if name == ORIGINAL:
        return model
    if model.language:
        return gguf_variants.opened(*variants.parse(name))
    [(name, file)] = _others([name], data_file, labels).items()
    data = data_for(model, data_file, labels)
    model.prepare()
    try:
        form = variants.open_variant(model, name, file, data)
        place = remembered.place(model, form, data, labels)
        if not (found := remembered.recall(place)):
            truth = read_labels(data_file, labels, model.classes) if data_file and labels else None
            own = data_for(form, data_file, labels) if file else data
            found = fidelity.measure(_baseline(model, data, truth, [name]), form, own)
            remembered.keep(place, found)
    except ServemarkError as error:
        raise InputError(f"the variant {name} failed: {str(error).rstrip().rstrip('.')}.") from None
    rows = f"{found.rows:,} {'generated ' * found.generated}rows"
    note = f"{found.name} is exact on {rows}."
    if found.status == "lossy":
        note = (
            f"{found.name} differs on {found.different:,} of {rows}; its loss is {found.loss:.2%}."
        )
    return replace(form, notes=(*form.notes, note))

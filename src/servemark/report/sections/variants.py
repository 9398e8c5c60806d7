"""How faithful each variant is to the original."""

from collections.abc import Iterator, Mapping, Sequence

from servemark.analysis.proposal import unit_of
from servemark.core.units import figure
from servemark.records.variants import ORIGINAL, Fidelity
from servemark.report.document import NONE, Row, Section, Table

_LOSSES = {
    "top class": "the share of rows whose top class changes",
    "cosine": "the mean of 1 - cosine",
    "rms": "the RMS difference over the output's spread",
    "answers": "the share of answers at temperature 0 that differ",
}


def sections(
    variants: Sequence[Fidelity], more: Mapping[str, Row] | None = None
) -> Iterator[Section]:
    """`more` adds columns, with a row for each variant's name."""
    if not variants:
        return
    original = variants[0]
    units = _units(variants)
    whose = (
        f"generated {units}, as no --data was given" if original.generated else f"of your {units}"
    )
    losses = " or ".join(dict.fromkeys(_LOSSES[it.measure] for it in variants if it.measure))
    note = (
        f"Each variant answered the same {original.rows:,} {whose}. It is exact if every answer is "
        f"the same as the original's. Loss is {losses}."
    )
    if original.neighbours is not None:
        note += " Neighbours is the share of each row's ten nearest that stay among them."
    tables = [table(variants, more)]
    if failed := [[it.name, it.reason or ""] for it in variants if it.status == "failed"]:
        tables.append(Table("Variants that failed", ["Variant", "Reason"], failed, brief=True))
    yield Section("Variants", note, tables=tables)


def table(variants: Sequence[Fidelity], more: Mapping[str, Row] | None = None) -> Table:
    rows = (
        {**_row(it, variants[0], _units(variants)), **(more[it.name] if more else {})}
        for it in variants
    )
    made_up = " generated" * variants[0].generated
    return Table.of(
        f"Fidelity on {variants[0].rows:,}{made_up} {_units(variants)}", rows, brief=True
    )


def _units(variants: Sequence[Fidelity]) -> str:
    return unit_of(next((it for it in variants if it.measure), variants[0])) + "s"


def _shown(value: float | None, style: str) -> str:
    return NONE if value is None else format(value, style)


def _row(found: Fidelity, original: Fidelity, units: str) -> Row:
    compared = found.name != ORIGINAL and found.loss is not None
    row = {
        "Variant": found.name,
        "Fidelity": found.status,
        f">{units.capitalize()} that differ": f"{found.different:,}" if compared else NONE,
        ">Loss": f"{figure(100 * found.loss)}%" if compared and found.loss is not None else NONE,
    }
    if original.cosine_mean is not None:
        row[">Cosine, mean"] = _shown(found.cosine_mean, ".4f")
        row[">Worst"] = _shown(found.cosine_worst, ".4f")
        row[">Neighbours"] = _shown(found.neighbours, ".1%")
    if original.metric:
        row[f">{original.metric[0].upper()}{original.metric[1:]}"] = _shown(found.score, ".4f")
        row[">Change"] = _shown(found.score_change if compared else None, "+.4f")
    return row

"""The public JSON with one value in each column: for CSV and for data frames."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from servemark.analysis.overview import Overview
from servemark.report.export import as_json

_NOT_TABULAR = (
    "failures",
    "per_second",
    "urls",
    "generators",
    "probes",
    "usage",
    "settings",
    "log_tail",
)


def flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """A trial or a training row with one value per column: `latency_ms_p99`, `failed_timeout`."""
    columns: dict[str, Any] = {}
    for key, value in row.items():
        if key == "failed":
            columns[key] = sum(value.values())
        if key.endswith("interval"):
            value = dict(zip(("low", "high"), value or (None, None), strict=True))
        if key in _NOT_TABULAR or (key == "codec" and value is None):
            continue
        if isinstance(value, dict):
            columns |= {f"{key}_{inner}": item for inner, item in value.items()}
        else:
            columns[key] = " ".join(map(str, value)) if isinstance(value, list) else value
    return columns


def as_csv(overview: Overview) -> str:
    """A row per trial; for a run that only trains, a row per fit."""
    data = as_json(overview)
    rows = [flat(row) for row in data["trials"] or data["training"]]
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list({key: None for row in rows for key in row}), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value

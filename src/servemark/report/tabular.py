"""The public JSON with one value in each column: for CSV and for data frames."""

import csv
import io
from collections.abc import Mapping
from typing import Any

from servemark.analysis.overview import Overview
from servemark.report.export import as_json

_LISTS = ("failures", "per_second", "urls", "generators", "probes", "usage")
_OF_TRAFFIC = ("routes", "stages", "timeline", "breaches")
_NOT_TABULAR = (*_LISTS, *_OF_TRAFFIC, "settings", "log_tail")


def flat(row: Mapping[str, Any]) -> dict[str, Any]:
    """A trial or a training row with one value per column: `latency_ms_p99`, `failed_timeout`."""
    columns: dict[str, Any] = {}
    for key, value in row.items():
        if key == "failed":
            columns[key] = sum(value.values())
        if key.endswith("interval"):
            value = dict(zip(("low", "high"), value or (None, None), strict=True))
        if key in _NOT_TABULAR or (key in ("codec", "stream") and value is None):
            continue
        if isinstance(value, dict):
            columns |= _nested(key, value)
        else:
            columns[key] = " ".join(map(str, value)) if isinstance(value, list) else value
    return columns


def _nested(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {} if isinstance(value, list) else {key: value}
    return {k: v for inner, it in value.items() for k, v in _nested(f"{key}_{inner}", it).items()}


def as_csv(overview: Overview) -> str:
    """A row per trial; for a run that only trains, a row per fit."""
    data = as_json(overview)
    rows = [flat(row) for row in data["trials"] or data["training"]]
    text, columns = io.StringIO(), dict.fromkeys(key for row in rows for key in row)
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _inert(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def _inert(value: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula; an apostrophe keeps it text."""
    risky = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if risky else value

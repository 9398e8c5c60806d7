"""The regression gate's result: for a terminal, a pull-request comment, or a program."""

from typing import Any

from rich.console import Console

from servemark.analysis.gate import METRICS, Change, Comparison
from servemark.core.units import figure, plural
from servemark.report import markdown
from servemark.report.console import show_table
from servemark.report.document import Table, bounds, centre

COMMENT_ROWS = 60
"""GitHub takes 65,536 characters in a comment."""
_URGENCY = ("now fails", "regression", "not clear", "improvement", "within threshold")


def _verdict(comparison: Comparison) -> str:
    found = len(comparison.regressions)
    outcome = f"Failed: {plural(found, 'regression')}" if found else "Passed: no clear regression"
    return (
        f"{outcome} over {100 * comparison.threshold:g}%, in "
        f"{plural(len(comparison.changes), 'comparison')}."
    )


def _table(changes: list[Change]) -> Table:
    rows = [
        [
            c.name,
            METRICS[c.metric][0],
            figure(c.before),
            figure(c.after),
            centre(c.ratio),
            bounds(c.ratio),
            c.verdict,
        ]
        for c in changes
    ]
    return Table(
        "Run over baseline",
        ["Trial", "Metric", ">Baseline", ">Run", ">Ratio", ">95% interval", "Verdict"],
        rows,
    )


def _by_urgency(comparison: Comparison) -> list[Change]:
    return sorted(comparison.changes, key=lambda change: _URGENCY.index(change.verdict))


def show(comparison: Comparison, console: Console) -> None:
    table = _table(_by_urgency(comparison))
    show_table(console, table.title, table.columns, table.rows)
    for line in (
        "",
        *(f"warning: {warning}" for warning in comparison.warnings),
        _verdict(comparison),
    ):
        console.print(line, soft_wrap=True)


def as_markdown(comparison: Comparison) -> str:
    changes = _by_urgency(comparison)
    notable = [change for change in changes[:COMMENT_ROWS] if change.verdict != "within threshold"]
    blocks = [
        f"### {_verdict(comparison)}",
        *(f"> {markdown.escape(w)}" for w in comparison.warnings),
    ]
    if notable:
        blocks.append(markdown.table(_table(notable)))
    if quiet := changes[len(notable) : COMMENT_ROWS]:
        blocks += [
            f"<details><summary>{len(quiet)} within the threshold</summary>",
            markdown.table(_table(quiet)),
            "</details>",
        ]
    if changes[COMMENT_ROWS:]:
        blocks.append(
            f"{len(changes) - COMMENT_ROWS} more are left out; `--format json` has them all."
        )
    return "\n\n".join(blocks) + "\n"


def as_json(comparison: Comparison) -> dict[str, Any]:
    return {
        "passed": not comparison.regressions,
        "fail_over": comparison.threshold,
        "warnings": comparison.warnings,
        "comparisons": [
            {
                "trial": change.name,
                "metric": change.metric,
                "baseline": change.before,
                "run": change.after,
                "ratio": change.ratio and change.ratio.value,
                "interval": [change.ratio.low, change.ratio.high]
                if change.ratio and change.ratio.low
                else None,
                "verdict": change.verdict,
            }
            for change in comparison.changes
        ],
    }

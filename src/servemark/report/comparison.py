"""The regression gate's result: for a terminal, a pull-request comment, or a program."""

import math
import shlex
from typing import Any

from rich.console import Console

from servemark.analysis import streams
from servemark.analysis.gate import AnswerChange, Comparison
from servemark.analysis.judging import FAILING, METRICS, UNDECIDED, VERDICTS, Change
from servemark.analysis.latency import latency_ms
from servemark.core.units import figure, plural
from servemark.records.measurement import Measurement
from servemark.report import markdown
from servemark.report.console import show_table
from servemark.report.document import Row, Table, with_interval

COMMENT_ROWS = 60
"""GitHub takes 65,536 characters in a comment."""
_QUIET = ("within threshold", "skipped in both")
_REMEDIES = {
    "missing": "The run lacks trials. Give it the baseline's experiment, or resume it with the "
    "same --out.",
    "busy machine": "The machine was busy during some trials, enough to cause or hide a change. "
    "Measure again on a quieter one.",
    "no baseline": "Some trials have no sound figure in the baseline. Measure the baseline again.",
}


def _percent(share: float) -> str:
    return f"{figure(100 * share, 2)}%"


def _headline(comparison: Comparison) -> str:
    threshold, made = f"{100 * comparison.limits.threshold:g}%", comparison.changes
    total = plural(len(made) - len(comparison.having("skipped in both")), "comparison")
    if comparison.verdict == "passed":
        share = comparison.answers.share
        but = f" But {_percent(share)} of the model's answers changed." if share else ""
        return f"Passed: no clear regression over {threshold}, in {total}.{but}"
    if comparison.verdict == "inconclusive":
        undecided = len(comparison.having(*UNDECIDED))
        return f"Inconclusive: {undecided} of {total} could hide a regression over {threshold}."
    causes = []
    if missing := len(comparison.having("missing")):
        causes.append(f"{plural(missing, 'setup')} with trials missing")
    missed = sum(change.metric == "objective" for change in comparison.having(*FAILING))
    if worse := len(comparison.having(*FAILING)) - missing - missed:
        causes.append(plural(worse, "regression"))
    if missed:
        causes.append(f"{plural(missed, 'limit')} of the objective missed")
    if comparison.answers_fail:
        causes.append(f"answers {'not compared' if comparison.answers.obstacle else 'changed'}")
    return f"Failed: {', '.join(causes)}, in {total} with a threshold of {threshold}."


def _power(comparison: Comparison) -> str:
    said = []
    undecided = comparison.having("not clear", "inconclusive")
    weak = [change for change in undecided if change.metric != "ok_share"]
    if detectable := comparison.detectable:
        which = "" if all(change.detectable for change in weak) else " of known noise"
        least = _percent(detectable)
        said.append(f"The smallest loss that every comparison{which} could see is {least}.")
    if comparison.sides and weak:
        said.append(_longer(comparison, weak))
    elif needed := comparison.repetitions_needed:
        said.append(f"Seeing one as small as the threshold takes {needed} repetitions of each run.")
    elif any(change.detectable for change in weak):
        said.append("No likely number of repetitions would show one as small as the threshold.")
    if not comparison.sides and any(not change.detectable for change in weak):
        said.append("Some have too few repetitions to show their noise. Make 3 or more of each.")
    if len(weak) < len(undecided):
        said.append("Errors rose past their budget, but perhaps by chance. Send more requests.")
    return " ".join(said)


def _longer(comparison: Comparison, weak: list[Change]) -> str:
    if not all(change.detectable for change in weak):
        return "Some have too few requests or rounds to show their noise. Send more."
    if not (needed := comparison.repetitions_needed):
        return "No likely length of run would show one as small as the threshold."
    times = max(2, math.ceil(needed / comparison.rounds))
    return (
        f"Seeing one as small as the threshold takes about {times} times the --duration or "
        "--requests, or for stages and traces the --rounds."
    )


def _answers(comparison: Comparison) -> str:
    answers, most = comparison.answers, comparison.limits.max_loss
    whose = f"The {answers.variant} variant's" if answers.variant else "The model's"
    if answers.share is None:
        return f"{whose} answers could not be compared: {answers.obstacle}."
    asked = "prompts" if answers.agreement else "requests" if comparison.sides else "rows"
    text = f"{whose} answers changed for {_percent(answers.share)} of the {asked}"
    text += f" ({answers.changed:,} of {answers.compared:,})"
    if most is not None:
        text += f", where --max-loss allows {100 * most:g}%"
    if answers.rescored:
        text += f". In another {answers.rescored:,} the scores moved, but not the top class"
    if answers.left_out:
        text += f". Another {answers.left_out:,} got no answer, or were past the limits"
    if answers.agreement and answers.agreement.different:
        text += f". The median one parts after {answers.agreement.median_at:,} characters"
    return f"{text}.{_unsteady(answers)}"


def _unsteady(answers: AnswerChange) -> str:
    said = f" In {answers.unsteady:,} of them A differs as much from itself." * bool(
        answers.unsteady
    )
    if fields := answers.unsteady_fields:
        options = " ".join(f"--ignore {shlex.quote(field)}" for field in fields)
        said += f" A alone gives another {', '.join(fields)} when asked again: try {options}."
    return said


def _notes(comparison: Comparison) -> list[str]:
    remedies = [text for verdict, text in _REMEDIES.items() if comparison.having(verdict)]
    if comparison.sides:
        named = zip("AB", comparison.sides, strict=True)
        remedies = [" ".join(f"{letter} is {seen.url}." for letter, seen in named if seen.url)]
    return list(filter(None, [*remedies, _power(comparison), _answers(comparison)]))


def _examples(comparison: Comparison) -> list[str]:
    return [f"{request}: {how}" for request, how in comparison.answers.examples]


def _row(change: Change, sides: tuple[str, str]) -> Row:
    return {
        "Trial": change.name,
        "Metric": METRICS[change.metric][0],
        f">{sides[0]}": _value(change, change.before),
        f">{sides[1]}": _value(change, change.after),
        **with_interval(">Ratio", change.ratio),
        ">Could see": change.detectable and _percent(change.detectable),
        "Verdict": change.verdict,
    }


def _value(change: Change, value: float) -> str | None:
    """A share needs more digits, since its budget is a tenth of a per cent."""
    return figure(value, 4 if change.metric == "ok_share" else 3) if value else None


def _table(comparison: Comparison, changes: list[Change]) -> Table:
    sides = ("A", "B") if comparison.sides else ("Baseline", "Run")
    title = "B over A" if comparison.sides else "Run over baseline"
    return Table.of(title, (_row(change, sides) for change in changes))


def _by_urgency(comparison: Comparison) -> list[Change]:
    return sorted(comparison.changes, key=lambda change: VERDICTS.index(change.verdict))


def show(comparison: Comparison, console: Console) -> None:
    show_table(console, _table(comparison, _by_urgency(comparison)))
    warnings = (f"warning: {warning}" for warning in comparison.warnings)
    examples = (f"  {example}" for example in _examples(comparison))
    lines = ("", *warnings, *_notes(comparison), *examples, _headline(comparison))
    console.print(*lines, sep="\n", soft_wrap=True)


def as_markdown(comparison: Comparison) -> str:
    changes = _by_urgency(comparison)
    # Two servers' figures are few, and are what was asked for.
    folded = () if comparison.sides else _QUIET
    notable = [change for change in changes[:COMMENT_ROWS] if change.verdict not in folded]
    blocks = [f"### {_headline(comparison)}", *map(markdown.escape, _notes(comparison))]
    blocks += filter(None, [markdown.bullets(_examples(comparison))])
    blocks += [f"> {markdown.escape(warning)}" for warning in comparison.warnings]
    if notable:
        blocks.append(markdown.table(_table(comparison, notable)))
    if quiet := changes[len(notable) : COMMENT_ROWS]:
        summary = f"<summary>{len(quiet)} within the threshold, or skipped in both runs</summary>"
        blocks += [f"<details>{summary}", markdown.table(_table(comparison, quiet)), "</details>"]
    if more := len(changes[COMMENT_ROWS:]):
        blocks.append(f"{more} more are left out; `--format json` has them all.")
    return "\n\n".join(blocks) + "\n"


def _side(seen: Measurement) -> dict[str, Any]:
    return {
        **{name: getattr(seen, name) for name in ("url", "sent", "ok", "wrong", "unsent")},
        "failed": seen.failed_by_kind,
        "throughput_rps": seen.throughput_rps,
        "latency_ms": latency_ms(seen.latency),
        "stream": streams.summary(seen),
    }


def as_json(comparison: Comparison) -> dict[str, Any]:
    limits, answers = comparison.limits, comparison.answers
    return {
        # Scripts take this for the exit status, as it always was. `verdict` tells more.
        "passed": not comparison.stops_a_build,
        "verdict": comparison.verdict,
        "fail_over": limits.threshold,
        "error_budget": limits.error_budget,
        "max_loss": limits.max_loss,
        "detectable": comparison.detectable,
        "repetitions_needed": comparison.repetitions_needed,
        "answers": {
            "compared": answers.compared,
            "different": answers.changed,
            "share": answers.share,
            "rescored": answers.rescored,
            "variant": answers.variant,
            "reason": answers.obstacle,
            "left_out": answers.left_out,
            "examples": [{"request": it, "difference": how} for it, how in answers.examples],
            "unsteady": answers.unsteady,
            "unsteady_fields": list(answers.unsteady_fields),
            "median_divergence": answers.agreement and answers.agreement.median_at,
        },
        **({"rounds": comparison.rounds} if comparison.sides else {}),
        **dict(zip("ab", map(_side, comparison.sides), strict=False)),
        "warnings": comparison.warnings,
        "comparisons": [
            {
                "trial": change.name,
                "metric": change.metric,
                "baseline": change.before,
                "run": change.after,
                "ratio": change.ratio and change.ratio.value,
                "interval": change.ratio and change.ratio.bounds,
                "verdict": change.verdict,
                "detectable": change.detectable,
                "repetitions_needed": change.repetitions_needed,
            }
            for change in comparison.changes
        ],
    }

"""A run that an earlier release planned otherwise ends as it began."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from servemark.core.errors import InputError
from servemark.experiment.plan import Plan
from servemark.records import store
from servemark.records.planned import Experiment, Setup

NO_NATIVE_SERVER = "this run was begun before tonic served ONNX models; use another --out for that"


def as_begun(plan: Plan, out: Path) -> Plan:
    """Releases up to 0.2.0 warmed no server until steady, and the two kinds of result must not
    be pooled."""
    try:
        past = store.read(out)
    except InputError:
        return plan
    hurried = _with_linfa(plan.hurried(), past.experiment)
    plan = _with_linfa(plan, past.experiment)
    if past.trials and plan.experiment != past.experiment == hurried.experiment:
        print(
            f"warning: {out} was begun with steady = false, and goes on so. "
            "For production settings and a full warm-up, use another --out.",
            file=sys.stderr,
        )
        return hurried
    return plan


def _with_linfa(plan: Plan, past: Experiment) -> Plan:
    """Their tonic had only linfa, and was skipped for a model that now gets ONNX Runtime."""
    old, new = set(past.setups), set(plan.experiment.setups)
    swapped = _on_tonic(old - new, "linfa") and _on_tonic(new - old, "onnxruntime")
    if not swapped or "centroids" in plan.variants[0].model.exports:
        return plan
    skipped = {it: why for it, why in plan.skipped.items() if it in old}
    skipped |= dict.fromkeys(old - new, NO_NATIVE_SERVER)
    return replace(plan, experiment=replace(plan.experiment, setups=past.setups), skipped=skipped)


def _on_tonic(setups: Iterable[Setup], runtime: str) -> bool:
    return {(it.deployment.stack, it.deployment.runtime) for it in setups} == {("tonic", runtime)}

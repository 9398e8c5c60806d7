"""The public JSON's `recommendation` and `candidates`. Keys only get added."""

from typing import Any

from servemark.analysis import recommendation, standings, streams
from servemark.analysis.cells import Cell
from servemark.analysis.decision import Fleet
from servemark.analysis.intervals import Estimate
from servemark.analysis.overview import Overview
from servemark.records.measured import Trial
from servemark.records.measurement import merge
from servemark.records.planned import Experiment, Setup

_SETTINGS = ("variant", "stack", "runtime", "cores", "workers", "threads", "max_batch")


def _entry(setup: Setup, capacity: Estimate | None, experiment: Experiment) -> dict[str, Any]:
    return {
        "deployment": setup.deployment.name,
        **{key: getattr(setup, key) for key in ("protocol", "payload", "batch")},
        "capacity_rps": capacity and capacity.value,
        "interval": capacity and capacity.bounds,
        **dict.fromkeys(("verdict", "replicas", "cost_per_million", "cost_per_million_tokens")),
        **_rates(None),
        "command": recommendation.serve_command(setup, experiment),
        **{key: getattr(setup.deployment, key) for key in _SETTINGS},
    }


def _rates(cell: Cell | None) -> dict[str, Any]:
    figures = {"goodput_rps": "goodput_rps", "output_tokens_per_s": "tokens_per_s"}
    return {key: (cell and cell.centre(name)) or None for key, name in figures.items()} | {
        "thin_evidence": bool(cell and cell.thin)
    }


def at_capacity(trial: Trial) -> dict[str, Any]:
    """Of the probe that confirmed it."""
    seen = merge(trial.measurements)
    tokens = streams.tokens_per_s(seen, trial.capacity.rps if trial.capacity else None)
    return {"goodput_rps": seen.goodput_rps, "output_tokens_per_s": tokens}


def _speedup(found: Estimate | None) -> dict[str, Any]:
    return {"speedup": found and found.value, "speedup_interval": found and found.bounds}


def of_searches(overview: Overview) -> dict[str, Any]:
    experiment = overview.run.experiment
    groups = recommendation.candidates(overview.cells, experiment).values()
    ranked = [candidate for group in groups for candidate in group]
    entries = [
        _entry(it.cell.setup, it.capacity, experiment)
        | {
            "verdict": it.verdict or None,
            "replicas": it.replicas,
            "cost_per_million": it.cost_per_million,
            "cost_per_million_tokens": it.token_cost,
            **_rates(it.cell),
        }
        for it in ranked
    ]
    best = None
    if ranked and ranked[0].verdict in ("best", "tie"):
        best = entries[0] | _speedup(recommendation.speedup(ranked[0].cell, overview.cells))
    return {"recommendation": best, "candidates": entries}


def _fleet(fleet: Fleet, experiment: Experiment) -> dict[str, Any]:
    return _entry(fleet.entrant.setup, None if fleet.held else fleet.capacity, experiment) | {
        "throughput_rps": fleet.basis.centre(),
        **_rates(fleet.basis),
        "cost_per_million_tokens": fleet.token_cost,
        "replicas": fleet.replicas,
        "monthly_cost": fleet.monthly_cost,
        "objective_tested": fleet.searched,
        "lower_bound": fleet.basis.at_least,
    }


def of_race(overview: Overview) -> dict[str, Any]:
    experiment, decision, best = overview.run.experiment, overview.decision, None
    if decision and not decision.doubt:
        plain = decision.before and _fleet(decision.before, experiment)
        best = _fleet(decision.after, experiment) | {"verdict": "best", "plain": plain}
        best |= _speedup(decision.speedup)
    entries = []
    field = standings.entrants(overview.cells, experiment)
    for it, verdict in standings.verdicts(field, experiment).items():
        final = it.final("capacity" if experiment.objective else "load")
        figure = "capacity_rps" if experiment.objective else "throughput_rps"
        entry = _entry(it.setup, final.estimate(figure) if final else None, experiment)
        entries.append(
            entry
            | _rates(final)
            | {"verdict": verdict or None, "screened_rps": it.screen.centre() or None}
        )
    return {"recommendation": best, "candidates": entries}

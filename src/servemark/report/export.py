"""The report as data: the public JSON. Keys only get added."""

from dataclasses import asdict
from typing import Any

from servemark.analysis.cells import UNKNOWN, Cell, Reading
from servemark.analysis.finding import Finding
from servemark.analysis.fleet import SCALE_DOWN_S
from servemark.analysis.overview import Overview
from servemark.analysis.recommendation import token_cost
from servemark.analysis.summary import generators, of_trial, summarise
from servemark.records.measured import Capacity, Probe, Trial
from servemark.records.objective import Objective
from servemark.records.planned import Experiment
from servemark.records.variants import Fidelity
from servemark.report import advice

_SETTINGS = ("runtime", "cores", "workers", "threads", "replicas", "max_batch", "cache", "device")


def as_json(overview: Overview) -> dict[str, Any]:
    run = overview.run
    return {
        "experiment": run.experiment.name,
        "model": run.experiment.model,
        "seed": run.experiment.seed,
        "started": run.started,
        "machine": asdict(run.machine),
        "findings": [_finding(finding) for finding in overview.findings],
        **(advice.of_race(overview) if run.experiment.race else advice.of_searches(overview)),
        "fleet": _fleet(overview),
        "trials": [_trial(c, r, run.experiment) for c in overview.cells for r in c.readings],
        "training": overview.trained.rows,
        "variants": [_variant(fidelity) for fidelity in run.experiment.variants],
    }


def _fields(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _fleet(overview: Overview) -> dict[str, Any] | None:
    sizing = overview.run.experiment.sizing
    if not ((traffic := sizing.traffic) and overview.fleets):
        return None
    best, *plain = (
        {
            "deployment": it.name,
            "replicas": it.fixed.most_replicas,
            **_fields(it, "replica_rps", "start_s", "start_measured"),
            "caveat": it.caveat or None,
            "fixed": asdict(it.fixed),
            "autoscaled": asdict(it.autoscaled),
        }
        for it in overview.fleets
    )
    return {
        "computed": True,
        "trace": _fields(traffic, "name", "speed", "seconds", "mean_rps", "peak_rps", "peak_s")
        | {"requests": sum(traffic.counts)},
        "headroom": sizing.headroom,
        "autoscaler": {"window_s": traffic.step_s, "scale_down_s": SCALE_DOWN_S, "min_replicas": 1},
        **best,
        "plain": next(iter(plain), None),
    }


def _variant(fidelity: Fidelity) -> dict[str, Any]:
    return {key: value for key, value in asdict(fidelity).items() if key != "options"}


def _probe(probe: Probe) -> dict[str, Any]:
    return {
        "rate": probe.load.rate,
        "passed": probe.verdict == "passed",
        **_fields(probe, "verdict", "violations"),
        **summarise([probe.measurement], probe.load),
    }


def capacity(trial: Trial, found: Capacity, goal: Objective) -> dict[str, Any]:
    confirmed = trial.measurements
    return {
        "capacity_rps": found.rps or 0.0,
        **_fields(found, "limited_by", "note"),
        "flags": of_trial(trial)["flags"],
        "objective": asdict(goal),
        **advice.at_capacity(trial),
        "probes": [_probe(probe) for probe in found.probes],
        "generators": generators(confirmed, found.probes[-1].load) if confirmed else [],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    ratio = finding.ratio
    return {
        **vars(finding),
        "ratio": ratio and ratio.value,
        "interval": ratio and ratio.bounds,
        "clear": ratio and ratio.clear_of(1),
    }


def _trial(cell: Cell, reading: Reading, experiment: Experiment) -> dict[str, Any]:
    trial, setup = reading.trial, cell.setup
    # `load` is told nothing about the server.
    told = experiment.model != UNKNOWN
    return {
        "deployment": cell.name,
        "stack": setup.deployment.stack,
        **(_fields(setup.deployment, *_SETTINGS) if told else dict.fromkeys(_SETTINGS)),
        **_fields(setup, "study", "repeats", "protocol", "payload", "batch"),
        **_fields(setup.load, "concurrency", "rate"),
        **_fields(trial, "repetition", "status", "reason"),
        **summarise(trial.measurements, setup.load, trial.usage),
        "flags": list(reading.flags),
        **_fields(trial, "wrong_before_load", "distinct_inputs", "ready_s", "first_ms", "model_ms"),
        "never_seen_p50_ms": reading.figures.get("fresh_ms"),
        "repeated_p50_ms": reading.figures.get("repeated_ms"),
        "cache_hit_rate": trial.cache_hit_rate,
        "capacity_rps": reading.figures.get("capacity_rps"),
        "probes": [_probe(probe) for probe in trial.capacity.probes] if trial.capacity else [],
        "codec": trial.codec and asdict(trial.codec),
        "usage": [sample._asdict() for sample in trial.usage],
        **_fields(trial, "settings", "log_tail"),
        "ranked": cell.ranked and trial.status == "ok",
        "variant": setup.deployment.variant,
        "stage": setup.stage,
        "contention": trial.contention and asdict(trial.contention),
        **_fields(trial, "rounds", "heat"),
        "rows_per_s": reading.figures.get("rows_per_s"),
        "cost_per_million_tokens": token_cost(
            reading.figures.get("tokens_per_s"), setup, experiment.sizing
        ),
    }

"""The report as data: the public JSON. Keys only get added."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from servemark.analysis import recommendation
from servemark.analysis.cells import Reading, by_payload, of_study
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import estimate
from servemark.analysis.overview import Overview
from servemark.analysis.summary import generators, summarise
from servemark.core.measurement import Measurement
from servemark.core.records import Capacity, Objective, Probe


def as_json(overview: Overview) -> dict[str, Any]:
    run = overview.run
    return {
        "experiment": run.experiment.name,
        "model": run.experiment.model,
        "seed": run.experiment.seed,
        "started": run.started,
        "machine": asdict(run.machine),
        "findings": [_finding(finding) for finding in overview.findings],
        "candidates": _candidates(overview),
        "trials": [
            {**_trial(reading), "ranked": cell.ranked and reading.trial.status == "ok"}
            for cell in overview.cells
            for reading in cell.readings
        ],
        "training": [
            {
                **asdict(result.setup),
                **{key: value for key, value in asdict(result).items() if key != "setup"},
                "seconds_interval": [spread.low, spread.high] if spread and spread.low else None,
            }
            for cell in overview.training
            for spread in [estimate(cell.seconds) if cell.seconds else None]
            for result in cell.results
        ],
    }


def _candidates(overview: Overview) -> list[dict[str, Any]]:
    experiment = overview.run.experiment
    return [
        {
            "deployment": candidate.cell.name,
            **{key: getattr(candidate.cell.setup, key) for key in ("protocol", "payload", "batch")},
            "capacity_rps": candidate.capacity.value,
            "interval": candidate.capacity.low
            and [candidate.capacity.low, candidate.capacity.high],
            "verdict": candidate.verdict or None,
            "replicas": candidate.replicas,
            "cost_per_million": candidate.cost_per_million,
            "command": recommendation.serve_command(candidate.cell.setup, experiment),
        }
        for group in by_payload(of_study(overview.cells, "capacity")).values()
        for candidate in recommendation.candidates(group, experiment.sizing)
    ]


def _probe(probe: Probe) -> dict[str, Any]:
    return {
        "rate": probe.load.rate,
        "passed": probe.verdict == "passed",
        "verdict": probe.verdict,
        "violations": probe.violations,
        **summarise([probe.measurement], probe.load),
    }


def capacity(found: Capacity, goal: Objective, confirmed: Sequence[Measurement]) -> dict[str, Any]:
    return {
        "capacity_rps": found.rps or 0.0,
        "limited_by": found.limited_by,
        "note": found.note,
        "objective": asdict(goal),
        "probes": [_probe(probe) for probe in found.probes],
        "generators": generators(confirmed, found.probes[-1].load) if confirmed else [],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    ratio = finding.ratio
    return {
        **vars(finding),
        "ratio": ratio and ratio.value,
        "interval": [ratio.low, ratio.high] if ratio and ratio.low else None,
        "clear": ratio and ratio.clear_of(1),
    }


def _trial(reading: Reading) -> dict[str, Any]:
    trial, setup = reading.trial, reading.trial.setup
    deployment = setup.deployment
    return {
        "deployment": deployment.name,
        "stack": deployment.stack,
        "runtime": deployment.runtime,
        "cores": deployment.cores,
        "workers": deployment.workers,
        "threads": deployment.threads,
        "replicas": deployment.replicas,
        "max_batch": deployment.max_batch,
        "cache": deployment.cache,
        "device": deployment.device,
        "study": setup.study,
        "repeats": setup.repeats,
        "protocol": setup.protocol,
        "payload": setup.payload,
        "batch": setup.batch,
        "concurrency": setup.load.concurrency,
        "rate": setup.load.rate,
        "repetition": trial.repetition,
        "status": trial.status,
        "reason": trial.reason,
        **summarise(trial.measurements, setup.load, trial.usage),
        "flags": list(reading.flags),
        "wrong_before_load": trial.wrong_before_load,
        "distinct_inputs": trial.distinct_inputs,
        "ready_s": trial.ready_s,
        "first_ms": trial.first_ms,
        "model_ms": trial.model_ms,
        "never_seen_p50_ms": reading.figures.get("fresh_ms"),
        "repeated_p50_ms": reading.figures.get("repeated_ms"),
        "cache_hit_rate": trial.cache_hit_rate,
        "capacity_rps": reading.figures.get("capacity_rps"),
        "probes": [_probe(probe) for probe in trial.capacity.probes] if trial.capacity else [],
        "codec": trial.codec and asdict(trial.codec),
        "usage": [sample._asdict() for sample in trial.usage],
        "settings": trial.settings,
        "log_tail": trial.log_tail,
    }

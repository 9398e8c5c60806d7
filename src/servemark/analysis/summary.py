"""The summary of a measurement: the public JSON that `load --json` prints. Keys only get added."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from servemark.analysis import attainment, breaches, flags, resources, routes, streams, timeline
from servemark.analysis.latency import latency_ms
from servemark.records.load import Load
from servemark.records.measured import Trial, Usage
from servemark.records.measurement import Measurement, merge, merge_by
from servemark.records.objective import Objective


def _outcomes(seen: Measurement) -> dict[str, Any]:
    return {
        "sent": seen.sent,
        "ok": seen.ok,
        "wrong": seen.wrong,
        "unjudged": seen.unjudged,
        "failed": seen.failed_by_kind,
        "unsent": seen.unsent,
        "verified": seen.verified,
        "throughput_rps": seen.throughput_rps,
        "offered_rps": seen.offered_rps,
        "latency_ms": latency_ms(seen.latency),
        "failures": [
            {"class": f.kind, "code": f.code, "count": f.count, "message": f.message}
            for f in seen.failures
        ],
        "wrong_example": seen.wrong_example,
        "in_flight": {"peak": seen.peak_in_flight, "mean": seen.mean_in_flight},
        "connections": seen.connections,
        "reconnects": seen.reconnects,
        "retries": seen.retries,
    }


def worker_flags(part: Measurement, load: Load) -> list[str]:
    """One part has only a share of the concurrency and the samples, so those are not judged."""
    whole = ("limited-concurrency", "few-samples")
    return [flag for flag in flags.of_measurement(part, load) if flag not in whole]


def generators(parts: Sequence[Measurement], load: Load) -> list[dict[str, Any]]:
    return [
        {"worker": worker, **_outcomes(part), "flags": worker_flags(part, load)}
        for worker, part in merge_by("worker", parts).items()
    ]


def summarise(
    parts: Sequence[Measurement], load: Load, usage: Sequence[Usage] = ()
) -> dict[str, Any]:
    seen = merge(parts)
    exchanges = seen.exchanges or 1
    return {
        **_outcomes(seen),
        "duration_s": seen.window_s,
        "bytes_per_request": {"out": seen.bytes_out / exchanges, "in": seen.bytes_in / exchanges},
        "generator": {
            "cpu_s": seen.cpu_s,
            "lag_p99_ms": seen.lag.percentile_ms(99),
            "busy_share": seen.busy_share,
        },
        "flags": flags.of_measurement(seen, load),
        "incomplete": seen.incomplete,
        "per_second": [{"replies": s.latency.count, "failed": s.failed} for s in seen.seconds],
        "server": dict.fromkeys(resources.FIGURES) | resources.figures(usage, seen),
        "urls": [{"url": url, **_outcomes(part)} for url, part in merge_by("url", parts).items()],
        "generators": generators(parts, load),
        "routes": routes.summary(seen),
        "stream": streams.summary(seen),
        "stages": [asdict(stage) for stage in timeline.stages(seen, load)],
        "timeline": [asdict(moment) for moment in timeline.moments(seen)],
        "breaches": [asdict(it) | {"terms": [*it.terms]} for it in breaches.find(seen, load)],
        **(_held_to(load.objective, seen) if load.objective else {}),
    }


def _held_to(goal: Objective, seen: Measurement) -> dict[str, Any]:
    terms = attainment.terms(seen, goal)
    return {
        "goodput_rps": seen.goodput_rps,
        "objective": {
            "label": goal.label,
            "met": all(term.met for term in terms),
            "terms": [asdict(term) for term in terms],
        },
    }


def of_trial(trial: Trial) -> dict[str, Any]:
    seen = merge(trial.measurements)
    return summarise(trial.measurements, trial.setup.load, trial.usage) | {
        "flags": flags.of_trial(trial, seen, caches=False),
        "wrong_before_load": trial.wrong_before_load,
        "contention": trial.contention and asdict(trial.contention),
        "rounds": trial.rounds,
        **streams.of_trial(trial),
    }

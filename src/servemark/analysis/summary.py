"""The summary of a measurement: the public JSON that `load --json` prints. Keys only get added."""

from collections.abc import Sequence
from typing import Any

from servemark.analysis import flags, resources
from servemark.core.histogram import Histogram
from servemark.core.measurement import Measurement, merge, merge_by
from servemark.core.records import Load, Usage

PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "p999": 99.9}


def latency_ms(latency: Histogram) -> dict[str, float | None]:
    """Of the requests that got a successful reply. With none, there is no latency: not zero."""
    if not latency.count:
        return dict.fromkeys([*PERCENTILES, "min", "max", "mean"])
    values = [*latency.percentiles_ns(list(PERCENTILES.values())), latency.min_ns, latency.max_ns]
    named = zip([*PERCENTILES, "min", "max"], values, strict=True)
    return {**{name: ns / 1e6 for name, ns in named}, "mean": latency.mean_ms}


def _outcomes(seen: Measurement) -> dict[str, Any]:
    return {
        "sent": seen.sent,
        "ok": seen.ok,
        "wrong": seen.wrong,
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
    }

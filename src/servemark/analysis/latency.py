"""A histogram of times, as every summary gives it."""

from servemark.records.histogram import Histogram

PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "p999": 99.9}


def latency_ms(latency: Histogram) -> dict[str, float | None]:
    """Of the requests that got a successful reply. With none, there is no latency: not zero."""
    if not latency.count:
        return dict.fromkeys([*PERCENTILES, "min", "max", "mean"])
    values = [*latency.percentiles_ns(list(PERCENTILES.values())), latency.min_ns, latency.max_ns]
    named = zip([*PERCENTILES, "min", "max"], values, strict=True)
    return {**{name: ns / 1e6 for name, ns in named}, "mean": latency.mean_ms}

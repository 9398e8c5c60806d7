"""ghz's report, with its field names and units."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from servemark.ghz.settings import Settings
from servemark.records import histogram
from servemark.records.measurement import Measurement

PERCENTAGES = (10, 25, 50, 75, 90, 95, 99)
MARKS = 11

_STATUSES = {
    "timeout": "DeadlineExceeded",
    "reply-too-large": "ResourceExhausted",
    **dict.fromkeys(("abandoned", "gRPC CANCELLED"), "Canceled"),
    **dict.fromkeys(("connect", "tls", "disconnected"), "Unavailable"),
    **dict.fromkeys(("HTTP 429", "HTTP 502", "HTTP 503", "HTTP 504"), "Unavailable"),
    **dict.fromkeys(("protocol", "HTTP 400"), "Internal"),
    "HTTP 401": "Unauthenticated",
    "HTTP 403": "PermissionDenied",
    "HTTP 404": "Unimplemented",
}
_ECHOED = (
    *("call", "host", "proto", "protoset", "import-paths", "cacert", "cert", "key", "cname"),
    *("skipTLS", "authority", "rps", "concurrency", "total", "connections", "name", "skipFirst"),
    *("enable-compression", "async", "count-errors"),
)


def _status(code: str) -> str:
    """grpc-go's name for it."""
    if code in _STATUSES or not code.startswith("gRPC "):
        return _STATUSES.get(code, "Unknown")
    return code.removeprefix("gRPC ").title().replace("_", "")


def _error(code: str, message: str | None) -> str:
    return f"rpc error: code = {_status(code)} desc = {message}"


def _stamp(moment: datetime, precision: str) -> str:
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def options(settings: Settings, data: Any, metadata: Any) -> dict[str, Any]:
    times = {
        "duration": settings["max-duration"] or settings["duration"],
        "timeout": settings["timeout"],
        "dial-timeout": settings["connect-timeout"],
        "keepalive": settings["keepalive"],
    }
    listed = metadata if isinstance(metadata, list) else [metadata or {}]
    optional = {
        **{name: settings[name] for name in _ECHOED},
        **{name: round(seconds * 1e9) for name, seconds in times.items()},
        "data": data,
        "metadata": {name: "[hidden]" for it in listed if isinstance(it, dict) for name in it},
    }
    return {
        **{name: value for name, value in optional.items() if value},
        "insecure": settings["insecure"],
        "binary": bool(settings["binary"] or settings["binary-file"]),
        **{
            name: round(value * 1e9) if name.endswith("duration") else value
            for name, value in settings.items()
            if name.startswith(("load-", "concurrency-"))
        },
        "CPUs": settings["cpus"] or 1,
    }


def cut_as_asked(seen: Measurement) -> int:
    """The streams that we ended at --stream-call-count or --stream-call-duration."""
    return sum(it.count for it in seen.failures if it.cause == "gRPC CANCELLED: context canceled")


def figures(seen: Measurement, ended: datetime, settings: Settings) -> dict[str, Any]:
    dropped = "abandoned" if settings["duration-stop"] == "ignore" else None
    failures = [failure for failure in seen.failures if failure.code != dropped]
    errors: Counter[str] = Counter()
    statuses = Counter({"OK": seen.ok})
    for failure in failures:
        errors[_error(failure.code, failure.message)] += failure.count
        statuses[_status(failure.code)] += failure.count
    latency, last_ns = seen.latency, round(seen.last_finish_s * 1e9)
    done = seen.ok + (cut_as_asked(seen) if seen.stream else 0)
    if settings["count-errors"]:
        latency, done = histogram.merge([latency, seen.failed_latency]), statuses.total()
    total_ns = last_ns - min((sample.start_ns for sample in seen.samples), default=0)
    span_ns = latency.max_ns - latency.min_ns
    marks = [latency.min_ns + span_ns * step / (MARKS - 1) for step in range(MARKS)]
    percentiles = latency.percentiles_ns(PERCENTAGES) if latency.count else []
    return {
        "date": _stamp(ended, "seconds"),
        "count": statuses.total(),
        "total": total_ns,
        "average": round(latency.mean_ms * 1e6),
        "fastest": latency.min_ns,
        "slowest": latency.max_ns,
        "rps": done / total_ns * 1e9 if total_ns else 0.0,
        "errorDistribution": dict(errors),
        "statusCodeDistribution": dict(+statuses),
        "latencyDistribution": [
            {"percentage": percentage, "latency": ns}
            for percentage, ns in zip(PERCENTAGES, percentiles, strict=False)
        ],
        "histogram": [
            {"mark": mark / 1e9, "count": count, "frequency": count / latency.count}
            for mark, count in zip(marks, latency.binned(marks), strict=True)
            if latency.count
        ],
        "details": [
            {
                "timestamp": _stamp(
                    ended - timedelta(microseconds=(last_ns - start_ns - latency_ns) / 1000),
                    "microseconds",
                ),
                "latency": latency_ns,
                "error": _error(code, message) if code else "",
                "status": _status(code) if code else "OK",
            }
            for _, start_ns, latency_ns, code, message in seen.samples
            if not code or code != dropped
        ],
    }

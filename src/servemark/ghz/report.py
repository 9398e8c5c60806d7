"""ghz's report, with its field names and units."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from typing import Any

from servemark.core.measurement import Failure, Measurement
from servemark.ghz.settings import Settings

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
)


def _status(code: str) -> str:
    """grpc-go's name for it."""
    if code in _STATUSES or not code.startswith("gRPC "):
        return _STATUSES.get(code, "Unknown")
    return code.removeprefix("gRPC ").title().replace("_", "")


def _error(failure: Failure) -> str:
    return f"rpc error: code = {_status(failure.code)} desc = {failure.message}"


def _stamp(moment: datetime, precision: str) -> str:
    return moment.astimezone(UTC).isoformat(timespec=precision).replace("+00:00", "Z")


def options(settings: Settings, data: Any, metadata: Any) -> dict[str, Any]:
    times = {
        "duration": settings["max-duration"] or settings["duration"],
        "timeout": settings["timeout"],
        "dial-timeout": settings["connect-timeout"],
    }
    listed = metadata if isinstance(metadata, list) else [metadata or {}]
    optional = {
        **{name: settings[name] for name in _ECHOED},
        **{name: round(seconds * 1e9) for name, seconds in times.items()},
        "data": data,
        "metadata": {name: "[hidden]" for fields in listed for name in fields},
    }
    return {
        **{name: value for name, value in optional.items() if value},
        "insecure": settings["insecure"],
        "binary": bool(settings["binary"] or settings["binary-file"]),
        "load-schedule": "const",
        "concurrency-schedule": "const",
        "CPUs": settings["cpus"],
    }


def figures(seen: Measurement, ended: datetime, drop_abandoned: bool) -> dict[str, Any]:
    dropped = "abandoned" if drop_abandoned else None
    failures = [failure for failure in seen.failures if failure.code != dropped]
    errors: Counter[str] = Counter()
    statuses = Counter({"OK": seen.ok})
    for failure in failures:
        errors[_error(failure)] += failure.count
        statuses[_status(failure.code)] += failure.count
    latency, last_ns = seen.latency, round(seen.last_finish_s * 1e9)
    total_ns = last_ns - min((sample.start_ns for sample in seen.samples), default=0)
    span_ns = latency.max_ns - latency.min_ns
    marks = [latency.min_ns + span_ns * step / (MARKS - 1) for step in range(MARKS)]
    percentiles = latency.percentiles_ns(PERCENTAGES) if latency.count else []
    described = {None: ("", "OK")} | {f.code: (_error(f), _status(f.code)) for f in failures}
    return {
        "date": _stamp(ended, "seconds"),
        "count": statuses.total(),
        "total": total_ns,
        "average": round(latency.mean_ms * 1e6),
        "fastest": latency.min_ns,
        "slowest": latency.max_ns,
        "rps": seen.ok / total_ns * 1e9 if total_ns else 0.0,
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
                "error": described[code][0],
                "status": described[code][1],
            }
            for _, start_ns, latency_ns, code in seen.samples
            if code in described
        ],
    }


def _time(ns: int) -> str:
    return f"{ns / 1e9:.2f} s" if ns >= 1e9 else f"{ns / 1e6:.2f} ms" if ns >= 1e4 else f"{ns} ns"


def summary(report: dict[str, Any]) -> str:
    tallest = max((entry["count"] for entry in report["histogram"]), default=1)
    blocks = {
        "Summary": [
            *([f"Name:\t\t{report['name']}"] if "name" in report else []),
            f"Count:\t{report['count']}",
            *(
                f"{k.title()}:\t{_time(report[k])}"
                for k in ("total", "slowest", "fastest", "average")
            ),
            f"Requests/sec:\t{report['rps']:.2f}",
        ],
        "Response time histogram": [
            f"{entry['mark'] * 1000:.3f} "
            f"[{entry['count']}]\t|{'∎' * round(40 * entry['count'] / tallest)}"
            for entry in report["histogram"]
        ],
        "Latency distribution": [
            f"{entry['percentage']} % in {_time(entry['latency'])}"
            for entry in report["latencyDistribution"]
        ],
        "Status code distribution": [
            f"[{status}]   {count} responses"
            for status, count in report["statusCodeDistribution"].items()
        ],
        "Error distribution": [
            f"[{n}]   {text}" for text, n in report["errorDistribution"].items()
        ],
    }
    return "".join(
        f"\n{title}:\n" + "".join(f"  {line}\n" for line in lines)
        for title, lines in blocks.items()
        if lines
    )

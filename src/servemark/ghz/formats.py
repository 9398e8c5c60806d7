"""A report in each of ghz's formats."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import accumulate
from typing import Any

Report = dict[str, Any]
TAG_CHARACTERS = 10_000
"""InfluxDB refuses a line whose tags pass 64 KiB."""
_SCHEDULE = ("schedule", "start", "end", "step", "step-duration", "max-duration")


def _time(ns: int) -> str:
    return f"{ns / 1e9:.2f} s" if ns >= 1e9 else f"{ns / 1e6:.2f} ms" if ns >= 1e4 else f"{ns} ns"


def _summary(report: Report) -> str:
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


def _csv(report: Report) -> str:
    out = io.StringIO()
    rows = [(f"{it['latency'] / 1e6:.2f}", it["status"], it["error"]) for it in report["details"]]
    # An error begins with our own words, so no spreadsheet takes it for a formula.
    csv.writer(out, lineterminator="\n").writerows([("duration (ms)", "status", "error"), *rows])
    return out.getvalue()


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def _nanoseconds(stamp: str) -> int:
    return round(datetime.fromisoformat(stamp).timestamp() * 1e6) * 1000


def _go_duration(ns: int) -> str:
    if 0 < ns < 1e9:
        return f"{ns / 1e6:g}ms"
    minutes, rest = divmod(ns, 60 * 10**9)
    hours = f"{minutes // 60}h" * (minutes >= 60)
    return hours + f"{minutes % 60}m" * bool(minutes) + f"{rest / 1e9:.11g}s"


def _influx_tags(report: Report) -> str:
    """ghz's quotes are part of a tag's value, and stay so that its series go on."""
    options = report["options"]
    names = ("name", "proto" if "proto" in options else "protoset", "call", "host")
    tags = {n.replace("protoset", "Protoset"): _compact(options[n]) for n in names if n in options}
    tags["n"] = options.get("total", 0)
    for what, tag, key in (("concurrency", "c", "concurrency"), ("load", "rps", "rps")):
        if options[f"{what}-schedule"] == "const":
            tags[tag] = options.get(key, 0)
            continue
        for name in (f"{what}-{part}" for part in _SCHEDULE):
            tags[name] = _go_duration(options[name]) if "duration" in name else options[name]
    tags["z"] = options.get("duration", 0)
    for name in ("timeout", "dial-timeout", "keepalive"):
        tags[name.replace("-", "_")] = f"{options.get(name, 0) / 1e9:g}"
    tags["data"] = _compact(_compact(options.get("data"))[:TAG_CHARACTERS])
    for name, value in (("metadata", options.get("metadata")), ("tags", report.get("tags"))):
        tags[name] = _compact(_compact(value)[:TAG_CHARACTERS] if value else "")
    return ",".join(name + "=" + re.sub("[ ,=]", r"\\\g<0>", str(it)) for name, it in tags.items())


def _influx_summary(report: Report) -> str:
    errors = sum(report["errorDistribution"].values())
    latencies = {it["percentage"]: it["latency"] for it in report["latencyDistribution"]}
    fields = [f"{key}={report[key]}" for key in ("count", "total", "average", "fastest", "slowest")]
    fields.append(f"rps={report['rps']:.2f}")
    fields += [f"{key}={latencies[p]}" for key, p in (("median", 50), ("p95", 95)) if latencies]
    tags = f"{_influx_tags(report)},errors={errors},has_errors={_compact(errors > 0)}"
    return f"ghz_run,{tags} {','.join(fields)},errors={errors} {_nanoseconds(report['date'])}\n"


def _influx_details(report: Report) -> str:
    tags, lines, taken = _influx_tags(report), [], set()
    for it in report["details"]:
        at = _nanoseconds(it["timestamp"])
        # InfluxDB keeps only one point of a series for each nanosecond.
        while at in taken:
            at += 1
        taken.add(at)
        fields = f'latency={it["latency"]},error={_compact(it["error"])},status="{it["status"]}"'
        lines.append(f"ghz_detail,{tags},hasError={_compact(bool(it['error']))} {fields} {at}\n")
    return "".join(lines)


def _labels(report: Report) -> dict[str, str]:
    options = {
        **dict.fromkeys(("name", "import-paths"), ""),
        **dict.fromkeys(("skipTLS", "async", "count-errors"), False),
        **dict.fromkeys(("rps", "total", "skipFirst", "duration", "timeout", "keepalive"), 0),
        **report["options"],
        "end-reason": report["endReason"],
    }
    options["import-paths"] = ",".join(options["import-paths"])
    flat = [what for what in ("load", "concurrency") if options[f"{what}-schedule"] == "const"]
    left_out = {"data", "metadata", *(f"{what}-{part}" for what in flat for part in _SCHEDULE)}
    return {
        name.replace("-", "_"): value if isinstance(value, str) else _compact(value)
        for name, value in options.items()
        if name not in left_out
    }


def _prometheus(report: Report) -> str:
    from prometheus_client import Metric, generate_latest
    from prometheus_client.registry import Collector

    labels, marks = _labels(report), report["histogram"]
    timed = sum(it["count"] for it in marks)
    gauges = {
        key: report[key] for key in ("count", "total", "average", "fastest", "slowest", "rps")
    }
    gauges["errors"] = sum(report["errorDistribution"].values())
    below = dict(zip((str(it["mark"]) for it in marks), accumulate(it["count"] for it in marks)))  # noqa: B905
    quantiles = {str(it["percentage"] / 100): it["latency"] for it in report["latencyDistribution"]}
    spreads = (
        ("histogram", "histogram", "_bucket", "le", below | {"+Inf": timed}, 1e-9),
        ("latency", "summary", "", "quantile", quantiles, 1),
    )

    class Figures(Collector):
        def collect(self) -> Iterator[Metric]:
            for key, value in gauges.items():
                metric = Metric(f"ghz_run_{key}", f"The run's {key}.", "gauge")
                metric.add_sample(metric.name, labels, value)
                yield metric
            for key, kind, suffix, label, values, scale in spreads:
                unit = "nanoseconds" if scale == 1 else "seconds"
                metric = Metric(f"ghz_run_{key}", f"Latency, in {unit}.", kind)
                for edge, value in values.items():
                    metric.add_sample(metric.name + suffix, labels | {label: edge}, value)
                metric.add_sample(f"{metric.name}_sum", labels, report["average"] * timed * scale)
                metric.add_sample(f"{metric.name}_count", labels, timed)
                yield metric

    return generate_latest(Figures()).decode()


def _html(report: Report) -> str:
    from servemark.analysis.flags import ADVICE
    from servemark.report import charts, html
    from servemark.report.document import Document, Section, Table, Tile

    options, count = report["options"], report["count"]
    shares = {f"p{it['percentage']}": it["latency"] for it in report["latencyDistribution"]}
    spread = {"Fastest": report["fastest"], **shares, "Slowest": report["slowest"]}
    bars = [
        charts.Point(f"up to {it['mark'] * 1000:.3f} ms", it["count"], label=f"{it['count']:,}")
        for it in report["histogram"]
        if it["count"] or report["slowest"] > report["fastest"]
    ]
    outcomes = [
        Table.of(
            title,
            (
                {title: name, ">Calls": n, ">Share": f"{n / count:.2%}"}
                for name, n in counts.items()
            ),
        )
        for title, counts in (
            ("Status", report["statusCodeDistribution"]),
            ("Error", report["errorDistribution"]),
        )
        if counts
    ]
    settings = _labels(report) | {
        k: _compact(options[k]) for k in ("data", "metadata") if k in options
    }
    settings |= {"tags": _compact(report["tags"])} if "tags" in report else {}
    for name in settings:
        if re.search("duration|timeout|keepalive", name) and settings[name] != "0":
            settings[name] = _go_duration(int(settings[name]))
    rows = [(name, it[:1000]) for name, it in settings.items() if it not in ("", "0", "false")]
    sections = [
        Section("Outcomes", tables=outcomes),
        Section("Options", tables=[Table("As given", ("Option", "Value"), rows)]),
    ]
    tiles = [Tile(f"{report['rps']:,.2f}", "requests a second")]
    if bars:
        table = Table.of("Distribution", [{f">{name}": _time(ns) for name, ns in spread.items()}])
        chart = charts.bars("Histogram", "calls", bars, ["calls"])
        chart.spec["layer"][0]["encoding"]["color"] = {"value": charts.PALETTE[0]}
        sections.insert(0, Section("Latency", charts=[chart], tables=[table]))
        tiles += [Tile(_time(report["average"]), "average"), Tile(_time(shares["p99"]), "p99")]
    good = report["statusCodeDistribution"].get("OK", 0)
    document = Document(
        report.get("name") or options["call"],
        f"{options['call']} at {options['host']}, {report['date']}",
        [
            f"{good:,} of {count:,} calls succeeded, in {_time(report['total'])}.",
            *(f"{flag}: {ADVICE[flag]}" for flag in report["flags"]),
        ],
        [],
        sections,
        tiles,
    )
    return html.render(document)


FORMATS: dict[str, Callable[[Report], str]] = {
    "summary": _summary,
    "csv": _csv,
    "json": lambda report: json.dumps(report) + "\n",
    "pretty": lambda report: json.dumps(report, indent=2) + "\n",
    "html": _html,
    "influx-summary": _influx_summary,
    "influx-details": _influx_details,
    "prometheus": _prometheus,
}
WITH_DETAILS = ("csv", "influx-details")

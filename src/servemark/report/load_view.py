"""What `servemark load` shows in a terminal when it ends."""

import math
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from servemark.analysis import attainment, breaches, breakdown, flags, resources, routes, timeline
from servemark.analysis.latency import latency_ms
from servemark.analysis.summary import worker_flags
from servemark.core import units
from servemark.core.units import figure
from servemark.records.load import Load
from servemark.records.measured import Trial, Usage
from servemark.records.measurement import (
    SHOWN_PER_CODE,
    Measurement,
    merge,
    merge_by,
    merge_failures,
)
from servemark.records.objective import Objective
from servemark.report import stream_view
from servemark.report.console import show_table
from servemark.report.document import Row, Table

BAR_WIDTH = 40
_LATENCIES = ("min", "mean", "p50", "p90", "p95", "p99", "p999", "max")


def show(trial: Trial, to: Console) -> None:
    parts, load, seen = trial.measurements, trial.setup.load, merge(trial.measurements)
    raised = flags.of_trial(trial, seen, caches=False)
    lines = _totals(seen, load, "generator-bound" in raised) | stream_view.lines(seen)
    if load.objective:
        lines["Goodput"] = f"{figure(seen.goodput_rps)} req/s were right and within the limits"
    lines |= stream_view.answers(trial.agreement) | _server(trial.usage, seen)
    for name, text in lines.items():
        to.print(Text.assemble((f"{name:<12}", "bold"), text), soft_wrap=True)
    if (latency := seen.latency).count:
        named = latency_ms(latency)
        row = {f">{name.replace('999', '99.9')}": named[name] for name in _LATENCIES}
        show_table(to, Table.of("Latency, ms", [row]))
        show_table(to, stream_view.times(seen))
        bins: list[Row] = [
            {">Up to ms": edge, ">Replies": count, " ": "■" * math.ceil(BAR_WIDTH * of_fullest)}
            for edge, count, of_fullest in breakdown.bins(latency)
        ]
        show_table(to, Table.of("Histogram", bins))
    show_table(to, by_stage(seen, load))
    show_table(to, stream_view.by_stage(seen, load))
    show_table(to, by_route(seen))
    show_shares(parts, load, to)
    show_table(to, stream_view.divergences(trial.agreement))
    failures = merge_failures(seen.failures, SHOWN_PER_CODE)
    rows = [[f.kind, f"{f.count:,}", f.code, f.message] for f in failures]
    if seen.wrong_example:
        rows.append(["wrong", f"{seen.wrong:,}", "", seen.wrong_example])
    show_table(to, Table("Failures", ["Class", ">Count", "Code", "Example"], rows))
    show_table(to, Table.of("Flags", ({"Flag": f, "Advice": flags.ADVICE[f]} for f in raised)))
    if load.objective:
        show_table(to, objective(seen, load.objective))
    if told := breaches.in_words(seen, load):
        to.print(Text("\n".join(["", *told])), soft_wrap=True)


def objective(seen: Measurement, goal: Objective, of: str = "") -> Table:
    rows: list[Row] = [
        {
            "Limit": term.label,
            ">Found": "-"
            if term.found is None
            else figure(term.found) + term.unit.replace("ms", " ms"),
            "Result": "met" if term.met else "missed",
        }
        for term in attainment.terms(seen, goal)
    ]
    return Table.of(f"Objective{of}", rows, brief=True)


def by_stage(seen: Measurement, load: Load, of: str = "") -> Table:
    rows: list[Row] = [
        {
            "Stage": f"{it.stage}: {it.label}",
            ">Offered": it.offered_rps,
            ">Achieved": it.achieved_rps,
            ">Backlog": it.backlog,
            **{f">{key} ms": it.latency_ms[key] for key in ("p50", "p99")},
            ">Errors": it.wrong + it.failed + it.unsent,
            "Objective": {None: "", True: "met", False: "missed"}[it.met],
        }
        for it in timeline.stages(seen, load)
    ]
    return Table.of(f"By stage{of}", rows, brief=True)


def by_route(seen: Measurement, of: str = "") -> Table:
    rows: list[Row] = [
        {
            "Route": it["route"],
            **{f">{key.title()}": it[key] for key in ("sent", "wrong", "failed")},
            ">Req/s": it["throughput_rps"],
            **{f">{key} ms": it["latency_ms"][key] for key in ("p50", "p99")},
        }
        for it in routes.summary(seen)
    ]
    return Table.of(f"By route{of}", rows, brief=True)


def show_shares(parts: Sequence[Measurement], load: Load, to: Console) -> None:
    for field, title in (("url", "URL"), ("worker", "Dask worker")):
        if len(each := merge_by(field, parts)) > 1:
            show_table(to, shares(title, each, load))


def shares(by: str, parts: Mapping[str, Measurement], load: Load, of: str = "") -> Table:
    rows: list[Row] = [
        {
            by: name,
            ">Sent": part.sent,
            ">OK": part.ok,
            ">Req/s": part.throughput_rps,
            **{f">{key} ms": latency_ms(part.latency)[key] for key in ("p50", "p99")},
            "Flags": ", ".join(worker_flags(part, load)),
        }
        for name, part in parts.items()
    ]
    return Table.of(f"By {by}{of}", rows, brief=True)


def _server(usage: Sequence[Usage], seen: Measurement) -> dict[str, str]:
    if not (used := resources.figures(usage, seen)):
        return {}
    parts = ["CPU unknown (a process ended or restarted)"]
    if "cpu_cores" in used:
        parts = [f"{figure(used['cpu_cores'])} cores busy"]
    if "cpu_ms_per_request" in used:
        parts.append(f"{figure(used['cpu_ms_per_request'])} CPU ms per request")
    return {"Server": ", ".join([*parts, f"{units.size(used['peak_rss_bytes'])} at most"])}


def _totals(seen: Measurement, load: Load, bound: bool) -> dict[str, str]:
    checked = f"{seen.verified:,} verified" if seen.judged else "replies not checked"
    offered = f" achieved, {figure(seen.offered_rps)} offered" if seen.offered_rps else ""
    unjudged = f"{seen.unjudged:,} unjudged + " if seen.unjudged else ""
    level, cap = load.concurrency, load.max_in_flight
    bytes_out, bytes_in = map(units.size, breakdown.bytes_per_request(seen))
    return {
        "Target": f"{seen.url}, {load.label}, for {units.duration(seen.window_s)}",
        "Throughput": f"{'at least ' * bound}{figure(seen.throughput_rps)} req/s{offered}",
        "Requests": f"{seen.sent:,} sent = {seen.ok:,} ok + {seen.wrong:,} wrong + "
        f"{unjudged}{seen.failed:,} failed; {seen.unsent:,} unsent; {checked}",
        "In flight": f"{figure(seen.mean_in_flight)} on average, {seen.peak_in_flight:,} at most; "
        + (f"{level:,} asked" if level else f"capped at {cap:,}"),
        "Connections": f"{seen.connections:,} opened, {seen.reconnects:,} reconnects, "
        f"{seen.retries:,} retries",
        "Per request": f"{bytes_out} out, {bytes_in} in",
        "Generator": f"{figure(seen.cpu_s)} CPU s, {seen.busy_share:.0%} busy, "
        f"p99 lag {figure(seen.lag.percentile_ms(99))} ms",
    }

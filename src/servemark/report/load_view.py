"""What `servemark load` shows in a terminal when it ends."""

import math
from collections.abc import Mapping, Sequence

from rich.console import Console
from rich.text import Text

from servemark.analysis import flags, resources
from servemark.analysis.summary import latency_ms, worker_flags
from servemark.core import units
from servemark.core.histogram import Histogram
from servemark.core.measurement import Measurement, merge, merge_by
from servemark.core.records import Load, Objective, Probe, Usage
from servemark.core.units import figure
from servemark.report.console import show_table
from servemark.report.document import NONE, Table

BINS, BAR_WIDTH = 12, 40


def show(parts: Sequence[Measurement], load: Load, usage: Sequence[Usage], to: Console) -> None:
    seen = merge(parts)
    raised = flags.of_measurement(seen, load)
    for name, text in (*_totals(seen, load, "generator-bound" in raised), *_server(usage, seen)):
        to.print(Text.assemble((f"{name:<12}", "bold"), text), soft_wrap=True)
    if (latency := seen.latency).count:
        named = latency_ms(latency)
        order = ("min", "mean", "p50", "p90", "p95", "p99", "p999", "max")
        columns = [f">{name.replace('999', '99.9')}" for name in order]
        show_table(to, "Latency, ms", columns, [[figure(named[name] or 0) for name in order]])
        show_table(to, "Histogram", [">Up to ms", ">Replies", " "], _histogram(latency))
    show_shares(parts, load, to)
    rows = [[f.kind, f"{f.count:,}", f.code, f.message] for f in seen.failures]
    if seen.wrong_example:
        rows.append(["wrong", f"{seen.wrong:,}", "", seen.wrong_example])
    if rows:
        show_table(to, "Failures", ["Class", ">Count", "Code", "Example"], rows)
    if raised:
        show_table(to, "Flags", ["Flag", "Advice"], [[flag, flags.ADVICE[flag]] for flag in raised])


def show_shares(parts: Sequence[Measurement], load: Load, to: Console) -> None:
    for field, title in (("url", "URL"), ("worker", "Dask worker")):
        if len(each := merge_by(field, parts)) > 1:
            table = breakdown(title, each, load)
            show_table(to, table.title, table.columns, table.rows)


def breakdown(by: str, parts: Mapping[str, Measurement], load: Load) -> Table:
    rows = [
        [name, f"{part.sent:,}", f"{part.ok:,}", figure(part.throughput_rps)]
        + [figure(part.latency.percentile_ms(n)) if part.latency.count else NONE for n in (50, 99)]
        + [", ".join(worker_flags(part, load))]
        for name, part in parts.items()
    ]
    return Table(
        f"By {by}", [by, ">Sent", ">OK", ">Req/s", ">p50 ms", ">p99 ms", "Flags"], rows, brief=True
    )


def describe_probe(probe: Probe, goal: Objective) -> str:
    seen = probe.measurement
    outcome = {
        "passed": "passed",
        "late": "failed: too many were late",
        "errors": "failed: over the error budget",
        "backlog": "failed: a queue built up",
    }[probe.verdict]
    return (
        f"{figure(probe.load.rate or 0):>9} req/s: p{goal.percentile:g} "
        f"{figure(seen.latency.percentile_ms(goal.percentile))} ms, {probe.violations:,} "
        "violations "
        f"in {seen.sent + seen.unsent:,}; {outcome}"
    )


def _server(usage: Sequence[Usage], seen: Measurement) -> list[tuple[str, str]]:
    if not (used := resources.figures(usage, seen)):
        return []
    parts = ["CPU unknown (a process ended or restarted)"]
    if "cpu_cores" in used:
        parts = [f"{figure(used['cpu_cores'])} cores busy"]
    if "cpu_ms_per_request" in used:
        parts.append(f"{figure(used['cpu_ms_per_request'])} CPU ms per request")
    return [("Server", ", ".join([*parts, f"{units.size(used['peak_rss_bytes'])} at most"]))]


def _totals(seen: Measurement, load: Load, bound: bool) -> list[tuple[str, str]]:
    checked = f"{seen.verified:,} verified" if seen.judged else "replies not checked"
    offered = f" achieved, {figure(seen.offered_rps)} offered" if seen.offered_rps else ""
    asked = (
        f"{load.concurrency:,} asked" if load.concurrency else f"capped at {load.max_in_flight:,}"
    )
    each = [units.size(total / (seen.exchanges or 1)) for total in (seen.bytes_out, seen.bytes_in)]
    return [
        ("Target", f"{seen.url}, {load.label}, for {units.duration(seen.window_s)}"),
        ("Throughput", f"{'at least ' * bound}{figure(seen.throughput_rps)} req/s{offered}"),
        (
            "Requests",
            f"{seen.sent:,} sent = {seen.ok:,} ok + {seen.wrong:,} wrong + {seen.failed:,} failed; "
            f"{seen.unsent:,} unsent; {checked}",
        ),
        (
            "In flight",
            f"{figure(seen.mean_in_flight)} on average, {seen.peak_in_flight:,} at most; {asked}",
        ),
        (
            "Connections",
            f"{seen.connections:,} opened, {seen.reconnects:,} reconnects, "
            f"{seen.retries:,} retries",
        ),
        ("Per request", f"{each[0]} out, {each[1]} in"),
        (
            "Generator",
            f"{figure(seen.cpu_s)} CPU s, {seen.busy_share:.0%} busy, "
            f"p99 lag {figure(seen.lag.percentile_ms(99))} ms",
        ),
    ]


def _histogram(latency: Histogram) -> list[list[str]]:
    """Bins of equal ratio, so that a long tail does not squeeze the body into one bar."""
    least = max(latency.min_ns, 1)
    growth = max(latency.max_ns / least, 1)
    bins = max(1, min(BINS, math.ceil(math.log(growth, 1.02))))
    edges = [least * growth ** ((step + 1) / bins) for step in range(bins)]
    counts = latency.binned(edges)
    return [
        [figure(edge / 1e6), f"{count:,}", "■" * math.ceil(BAR_WIDTH * count / max(counts))]
        for edge, count in zip(edges, counts, strict=True)
    ]

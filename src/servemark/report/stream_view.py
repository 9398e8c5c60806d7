"""What `servemark load` shows of streams."""

from servemark.analysis import streams, timeline
from servemark.analysis.latency import latency_ms
from servemark.core.units import figure
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.streams import Agreement
from servemark.report.document import Row, Table

_TIMES = {"ttft": "TTFT", "tpot": "TPOT", "gap": "Gap", "stall": "Longest stall"}
_COLUMNS = ("min", "mean", "p50", "p90", "p99", "max")
_SIZES = {"prompt_tokens": "in", "cached_tokens": "cached", "output_tokens": "out"}
_SOURCES = {
    "usage": "counted by the server",
    "chunks": "one for each chunk, as the server gave no count",
    "mixed": "counted by the server for only some streams",
}


def lines(seen: Measurement) -> dict[str, str]:
    if not (stream := seen.stream) or not (source := streams.token_source(stream)):
        return {}
    rates = [f"{figure(streams.tokens_per_s(seen) or 0)} a second in all"]
    if each := streams.per_user(stream):
        rates.append(f"{figure(each)} for the median user")
    sizes = streams.per_request(stream)
    means = [
        f"{figure(size)} {it}" for key, it in _SIZES.items() if (size := sizes[key]) is not None
    ]
    return {"Tokens": f"{', '.join(rates)}; a request has {', '.join(means)}; {_SOURCES[source]}"}


def answers(found: Agreement | None) -> dict[str, str]:
    if not found:
        return {}
    alike = found.compared - found.different
    parts = [f"{alike:,} of {found.compared:,} under load were the same when asked alone"]
    if found.different:
        parts.append(f"the others part after {found.median_at:,} characters, at the median")
    if found.unsteady:
        parts.append(f"{found.unsteady:,} also differ from one asking to the next, with no load")
    if found.unanswered:
        parts.append(f"{found.unanswered:,} more got no answer alone")
    return {"Answers": "; ".join(parts)}


def divergences(found: Agreement | None, sides: tuple[str, str] = ("Under load", "Alone")) -> Table:
    rows: list[Row] = [
        {
            "In": it.part,
            ">At": it.at,
            "After": it.before,
            sides[0]: it.first or "(the end)",
            sides[1]: it.second or "(the end)",
        }
        for it in (found.examples if found else ())
    ]
    return Table.of("Where answers part", rows)


def times(seen: Measurement) -> Table:
    rows: list[Row] = []
    for field, name in _TIMES.items():
        if seen.stream and (histogram := getattr(seen.stream, field)).count:
            found = latency_ms(histogram)
            rows.append({" ": name, **{f">{key}": found[key] for key in _COLUMNS}})
    return Table.of("Stream, ms", rows)


def by_stage(seen: Measurement, load: Load, of: str = "") -> Table:
    rows: list[Row] = [
        {
            "Stage": f"{it.stage}: {it.label}",
            **{
                f">{_TIMES[name]} {key}": it.stream[f"{name}_ms"][key]
                for name in ("ttft", "tpot")
                for key in ("p50", "p99")
            },
        }
        for it in timeline.stages(seen, load)
        if it.stream
    ]
    return Table.of(f"Streams by stage{of}, ms", rows, brief=True)

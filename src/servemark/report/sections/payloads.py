"""Where a request's time and bytes go, and what the wire form changes."""

from collections.abc import Iterator, Sequence

from servemark.analysis import breakdown, protocols
from servemark.analysis.cells import Cell, by_payload, grouped, labels
from servemark.core import units
from servemark.report.charts import Point, bars
from servemark.report.document import Row, Section, Table, with_interval

_TITLES = {
    "transport": "Transport: gRPC over binary REST",
    "encoding": "Encoding: binary REST over JSON",
    "transport and encoding": "Both: gRPC over JSON REST",
}


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if effects := list(protocols.effects(cells)):
        yield _effects(effects)
    if measured := [cell for cell in cells if cell.values("encode_ms")]:
        yield _anatomy(measured)


def _effects(effects: Sequence[protocols.Effect]) -> Section:
    several = len({effect.payload for effect in effects}) > 1

    def point(e: protocols.Effect) -> Point:
        return Point(e.top.setup.deployment.stack + f", {e.request_size}" * several, e.ratio)

    figures = [
        bars(title, "Ratio of throughput; 1 is no difference", points)
        for factor, title in _TITLES.items()
        if (points := [point(effect) for effect in effects if effect.factor == factor])
    ]
    rows = [
        {
            "Effect": _TITLES[e.factor],
            "Payload": e.payload,
            "On": e.where,
            **with_interval(">Ratio", e.ratio),
        }
        for e in effects
    ]
    note = (
        "gRPC and binary REST carry the same bytes, so their ratio is the transport's effect. "
        "Binary and JSON REST share a transport, so theirs is the encoding's."
    )
    return Section("REST against gRPC", note, figures, [Table.of("Effects on throughput", rows)])


def _anatomy(cells: Sequence[Cell]) -> Section:
    names, tables = labels(cells), []
    for payload, group in by_payload(cells).items():
        loads = grouped(group, lambda cell: names[cell.setup]).items()
        rows = (_costs(name, min(own, key=lambda cell: cell.centre("p50"))) for name, own in loads)
        tables.append(Table.of(f"Per request, {payload}", rows))
    note = (
        "Bytes on the wire include headers. The client encodes and decodes outside the timer. "
        "Model is the model's own time in a bare process. Stack is the rest of the median latency "
        "at concurrency 1, or, without such a trial, of the server's CPU time per request."
    )
    return Section("Payloads", note, tables=tables)


def _costs(name: str, lightest: Cell) -> Row:
    sent, received = breakdown.bytes_per_request(lightest.counted[0].seen)
    return {
        "Deployment": name,
        ">Sent": units.size(sent),
        ">Received": units.size(received),
        ">Encode ms": lightest.estimate("encode_ms"),
        ">Decode ms": lightest.estimate("decode_ms"),
        ">Model ms": lightest.estimate("model_ms"),
        ">Stack ms": protocols.stack_ms(lightest),
    }

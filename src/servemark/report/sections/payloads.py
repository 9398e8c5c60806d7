"""Where a request's time and bytes go, and what the wire form changes."""

from collections.abc import Iterator, Sequence

from servemark.analysis import protocols
from servemark.analysis.cells import Cell, by_payload, labels
from servemark.analysis.intervals import estimate
from servemark.core import units
from servemark.core.units import figure
from servemark.report import charts
from servemark.report.document import NONE, Section, Table, bounds, centre


def sections(cells: Sequence[Cell]) -> Iterator[Section]:
    if effects := list(protocols.effects(cells)):
        yield _effects(effects)
    measured = [cell for cell in cells if cell.counted and cell.counted[0].trial.codec]
    if measured:
        yield _anatomy(measured)


def _effects(effects: Sequence[protocols.Effect]) -> Section:
    titles = {
        "transport": "Transport: gRPC over binary REST",
        "encoding": "Encoding: binary REST over JSON",
        "transport and encoding": "Both: gRPC over JSON REST",
    }
    several = len({effect.payload for effect in effects}) > 1
    figures = []
    for factor, title in titles.items():
        own = [effect for effect in effects if effect.factor == factor]
        names = [
            e.top.setup.deployment.stack + f", {protocols.request_size(e.top)}" * several
            for e in own
        ]
        if own:
            points = [charts.Point(name, e.ratio) for name, e in zip(names, own, strict=True)]
            figures.append(
                charts.bars(title, "Ratio of throughput; 1 is no difference", points, names)
            )
    rows = [
        [titles[e.factor], e.payload, e.where, centre(e.ratio), bounds(e.ratio)] for e in effects
    ]
    return Section(
        "REST against gRPC",
        "gRPC and binary REST carry the same bytes, so their ratio is the transport's effect. "
        "Binary and JSON REST share a transport, so theirs is the encoding's.",
        figures,
        [
            Table(
                "Effects on throughput",
                ["Effect", "Payload", "On", ">Ratio", ">95% interval"],
                rows,
            )
        ],
    )


def _anatomy(cells: Sequence[Cell]) -> Section:
    names, tables = labels(cells), []
    columns = [
        "Deployment",
        ">Sent",
        ">Received",
        ">Encode ms",
        ">Decode ms",
        ">Model ms",
        ">Stack ms",
    ]
    for payload, group in by_payload(cells).items():
        lightest: dict[str, Cell] = {}
        for cell in sorted(group, key=lambda cell: cell.centre("p50")):
            lightest.setdefault(names[cell.setup], cell)
        rows = [
            [name, *_costs(lightest[name])] for name in dict.fromkeys(names[c.setup] for c in group)
        ]
        tables.append(Table(f"Per request, {payload}", columns, rows))
    return Section(
        "Payloads",
        "Bytes on the wire include headers. The client encodes and decodes outside the timer. "
        "Model is the model's own time in a bare process. Stack is the rest of the median latency "
        "at concurrency 1, or, without such a trial, of the server's CPU time per request.",
        tables=tables,
    )


def _costs(cell: Cell) -> list[str]:
    seen, load, model_ms = cell.counted[0].seen, cell.setup.load, cell.centre("model_ms")
    codecs = [reading.trial.codec for reading in cell.counted if reading.trial.codec]
    whole_ms = cell.centre("p50" if load.concurrency == 1 else "cpu_ms_per_request")
    return [
        *(units.size(total / (seen.exchanges or 1)) for total in (seen.bytes_out, seen.bytes_in)),
        centre(estimate([codec.encode_ms for codec in codecs])),
        centre(estimate([codec.decode_ms for codec in codecs])),
        figure(model_ms) if model_ms else NONE,
        # Batching and caching can make a server quicker than the model alone.
        figure(whole_ms - model_ms) if whole_ms > model_ms > 0 else NONE,
    ]

"""Findings on REST against gRPC, which keep the transport's effect apart from the encoding's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.analysis import finding
from servemark.analysis.cells import Cell, at_reference_load, by_payload
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import Estimate, ratio
from servemark.core import units


@dataclass(frozen=True)
class Effect:
    """Two cells that differ in one thing, as nearly as the stacks allow."""

    factor: str
    payload: str
    top: Cell
    bottom: Cell

    @property
    def ratio(self) -> Estimate:
        return ratio(self.top.values("throughput_rps"), self.bottom.values("throughput_rps"))

    @property
    def where(self) -> str:
        names = dict.fromkeys((self.top.name, self.bottom.name))
        return " against ".join(names)


# The factor, then the wire forms above and below the line. A protocol's name ends in its form.
_CONTRASTS = (("transport", "grpc", "binary"), ("encoding", "binary", "json"))
_WORDS = {"grpc": "gRPC", "binary": "binary REST", "json": "JSON REST"}
_OUR_OWN = ("grpcio", "fastapi")


def _form(cell: Cell) -> str:
    return cell.setup.protocol.rpartition("-")[2]


def _server(cell: Cell) -> object:
    """Our two light stacks speak one transport each, so together they stand for one server."""
    deployment = cell.setup.deployment
    if deployment.stack in _OUR_OWN:
        return replace(deployment, name="", stack="")
    return deployment


def effects(cells: Sequence[Cell]) -> Iterator[Effect]:
    # At a set rate every throughput is that rate.
    closed = [cell for cell in cells if cell.ranked and not cell.setup.load.rate]
    usable = [cell for cell in closed if cell.setup.protocol != "clustering-grpc"]
    for payload, group in by_payload(usable).items():
        servers: dict[object, dict[str, Cell]] = defaultdict(dict)
        for cell in at_reference_load(group):
            servers[_server(cell)][_form(cell)] = cell
        for forms in servers.values():
            both = [("transport and encoding", "grpc", "json")] * ("binary" not in forms)
            for factor, top, bottom in (*_CONTRASTS, *both):
                if top in forms and bottom in forms:
                    yield Effect(factor, payload, forms[top], forms[bottom])


def request_size(cell: Cell) -> str:
    codec = cell.counted[0].trial.codec
    return units.size(codec.request_bytes) if codec else "unknown size"


def findings(cells: Sequence[Cell], lead: bool) -> Iterator[Finding]:
    """With `lead`, the smallest and the largest payload's findings open the report."""
    found = list(effects(cells))
    ends = {effect.payload for effect in (*found[:1], *found[-1:])}
    for effect in found:
        top, bottom, measured = (
            _WORDS[_form(effect.top)],
            _WORDS[_form(effect.bottom)],
            effect.ratio,
        )
        if measured.value < 1:
            top, bottom, measured = bottom, top, measured.inverse()
        about = f"with {effect.payload} ({request_size(effect.top)})"
        claim = (
            f"{top} serves {finding.times(measured)} the requests of {bottom} {about}, "
            f"{finding.interval(measured)}."
        )
        if finding.is_tie(measured):
            claim = finding.tie(top, bottom, about, measured).replace("There", "there", 1)
        differs = effect.top.name != effect.bottom.name
        context = (
            f"The server differs too: {effect.where}." if differs else f"Both on {effect.where}."
        )
        if any("generator-bound" in cell.flags for cell in (effect.top, effect.bottom)):
            context += " The generator limited one of them."
        text = f"{effect.factor.capitalize()}: {claim} {context}"
        yield Finding(
            effect.factor.replace(" ", "-"),
            text,
            top,
            bottom,
            measured,
            lead and effect.payload in ends,
        )

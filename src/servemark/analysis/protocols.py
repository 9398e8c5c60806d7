"""Findings on REST against gRPC, which keep the transport's effect apart from the encoding's."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from servemark.analysis.cells import Cell, at_reference_load, by_payload, caveat, grouped, ratio_of
from servemark.analysis.finding import Finding, stated, times
from servemark.analysis.intervals import Estimate
from servemark.core import units

GRPC, BINARY, JSON = "gRPC", "binary REST", "JSON REST"
_FORMS = {("grpc", "binary"): GRPC, ("http", "binary"): BINARY, ("http", "json"): JSON}
"""By transport and encoding. Any other pair shares neither with a rival, so it shows no effect."""
_APART = [("transport", GRPC, BINARY), ("encoding", BINARY, JSON)]
_TOGETHER = [("transport and encoding", GRPC, JSON)]


class Effect(NamedTuple):
    """Two cells that differ in one thing, as nearly as the stacks allow."""

    factor: str
    payload: str
    top: Cell
    bottom: Cell
    ratio: Estimate

    @property
    def where(self) -> str:
        return " against ".join(dict.fromkeys((self.top.name, self.bottom.name)))

    @property
    def request_size(self) -> str:
        sizes = self.top.values("request_bytes")
        return units.size(sizes[0]) if sizes else "unknown size"


def _form(cell: Cell) -> str:
    return _FORMS.get((cell.wire.transport, cell.wire.encoding), "")


def _server(cell: Cell) -> object:
    deployment, shared = cell.setup.deployment, cell.wire.server
    return replace(deployment, name="", stack=shared) if shared else deployment


def effects(cells: Sequence[Cell]) -> Iterator[Effect]:
    # At a set rate every throughput is that rate.
    usable = (cell for cell in cells if cell.ranked and _form(cell) and not cell.setup.load.rate)
    for payload, group in by_payload(usable).items():
        for own in grouped(at_reference_load(group), _server).values():
            forms = {_form(cell): cell for cell in own}
            for factor, *pair in _APART if BINARY in forms else _TOGETHER:
                if (top := forms.get(pair[0])) and (bottom := forms.get(pair[1])):
                    yield Effect(factor, payload, top, bottom, ratio_of(top, bottom))


def findings(cells: Sequence[Cell], lead: bool) -> Iterator[Finding]:
    """With `lead`, the smallest and the largest payload's findings open the report."""
    found = list(effects(cells))
    ends = {effect.payload for effect in (*found[:1], *found[-1:]) if lead}
    for effect in found:
        top, bottom, ratio = _form(effect.top), _form(effect.bottom), effect.ratio
        if ratio.value < 1:
            top, bottom, ratio = bottom, top, ratio.inverse()
        about = f"with {effect.payload} ({effect.request_size})"
        claim = f"{top} serves {times(ratio)} the requests of {bottom} {about}"
        claim = stated(ratio, claim, top, bottom, about).replace("There", "there", 1)
        server = "Both on" if effect.top.name == effect.bottom.name else "The server differs too:"
        text = f"{effect.factor.capitalize()}: {claim} {server} {effect.where}."
        text += " The generator limited one of them." * (effect.top.bound or effect.bottom.bound)
        text += caveat(effect.top, effect.bottom)
        kind = effect.factor.replace(" ", "-")
        yield Finding(kind, text, top, bottom, ratio, effect.payload in ends)


def stack_ms(cell: Cell) -> float | None:
    """What a request costs beyond the model's own time."""
    whole_ms = cell.centre("p50" if cell.setup.load.concurrency == 1 else "cpu_ms_per_request")
    # Batching and caching can make a server quicker than the model alone.
    return whole_ms - model_ms if whole_ms > (model_ms := cell.centre("model_ms")) > 0 else None

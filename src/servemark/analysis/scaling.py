"""Findings on how throughput grows with load, with cores and with the client's style."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from servemark.analysis import usl
from servemark.analysis.cells import Cell, caveat, cores_of, grouped, labels, ranked, ratio_of
from servemark.analysis.finding import Finding, interval, stated, times
from servemark.analysis.intervals import Estimate
from servemark.core.units import figure, plural
from servemark.records.load import Load
from servemark.records.planned import ORIGINAL, Setup

NEAR_PEAK = 0.9
LIGHT_CONCURRENCY = 4
"""A sweep shows a knee only if it starts at or below this."""


class Curve(NamedTuple):
    """One deployment under rising concurrency."""

    name: str
    cells: dict[int, Cell]

    @property
    def is_sweep(self) -> bool:
        return len(self.cells) >= usl.FEWEST_POINTS and min(self.cells) <= LIGHT_CONCURRENCY

    @property
    def knee(self) -> Cell:
        """The lightest load that gets near the peak. Beyond it, more load is only more waiting."""
        enough = NEAR_PEAK * max(cell.centre() for cell in self.cells.values())
        return next(cell for cell in self.cells.values() if cell.centre() >= enough)

    @property
    def saturated(self) -> Cell:
        """The heaviest load. The best of several would be biased upwards by noise."""
        return self.cells[max(self.cells)]


def curves(cells: Sequence[Cell]) -> Iterator[Curve]:
    closed = [cell for cell in ranked(cells, "load") if cell.setup.load.concurrency]
    names, several = labels(cells), len({(c.setup.payload, c.setup.batch) for c in closed}) > 1
    for group in grouped(closed, lambda cell: replace(cell.setup, load=Load())).values():
        setup, levels = group[0].setup, {cell.setup.load.concurrency or 0: cell for cell in group}
        name = names[setup] + f", {setup.payload} batch {setup.batch}" * several
        yield Curve(name, dict(sorted(levels.items())))


class Step(NamedTuple):
    """One size of a deployment, against the smallest of its family."""

    name: str
    cell: Cell
    size: int
    speedup: Estimate
    efficiency: float


class Family(NamedTuple):
    """Deployments that differ only in how much they are given."""

    name: str
    unit: str
    steps: Sequence[Step]

    @property
    def law(self) -> usl.Law | None:
        return usl.fit([step.size for step in self.steps], [s.cell.centre() for s in self.steps])

    @property
    def projection(self) -> dict[float, float]:
        """Throughput by size, from the largest that was measured to twice that."""
        law, sizes = self.law, [self.steps[-1].size * factor for factor in (1, 1.5, 2)]
        return {size: law.throughput(size) for size in sizes} if law and law.fits else {}


def _unsized(curve: Curve) -> Setup:
    setup = curve.saturated.setup
    # Only the name says which table of the experiment a deployment came from.
    name = setup.deployment.name.partition(" (")[0]
    name += f" ({setup.deployment.variant})" * (setup.deployment.variant != ORIGINAL)
    deployment = replace(setup.deployment, name=name, cores=0, workers=0, replicas=0)
    return replace(setup, deployment=deployment, load=Load())


def families(cells: Sequence[Cell]) -> Iterator[Family]:
    groups = grouped(curves(cells), _unsized)
    for kind, own in groups.items():
        group, threads = list(own), kind.deployment.threads
        if threads > 1 and all(cores_of(curve.saturated.setup) > 1 for curve in group):
            # Threads are a way to use more cores, so they too are held against a single one.
            plain = groups.get(replace(kind, deployment=replace(kind.deployment, threads=1)), ())
            group += [curve for curve in plain if cores_of(curve.saturated.setup) == 1][:1]
        # A size that failed at the top load must not be compared at a lighter one.
        common = set.intersection(*(set(curve.cells) for curve in group))
        setups = [curve.saturated.setup for curve in group]
        unit, sizes = "core", [cores_of(setup) for setup in setups]
        if len(set(sizes)) == 1:
            unit, sizes = "worker", [s.deployment.workers * s.deployment.replicas for s in setups]
        if common and len(set(sizes)) > 1:
            (least, first), *larger = sorted(zip(sizes, group, strict=True), key=lambda p: p[0])
            steps = [Step(first.name, first.cells[max(common)], least, Estimate(1), 1)]
            for size, (name, levels) in larger:
                gain = ratio_of(cell := levels[max(common)], steps[0].cell)
                steps.append(Step(name, cell, size, gain, gain.value * least / size))
            name = f"{kind.deployment.name}, {kind.protocol}" + f", {threads} threads" * (
                threads > 1
            )
            yield Family(name, unit, steps)


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    for curve in curves(cells):
        if curve.is_sweep:
            yield _knee(curve)
            if law := usl.fit(list(curve.cells), [cell.centre() for cell in curve.cells.values()]):
                yield _projection(curve.name, "concurrency", law, max(curve.cells))
    for family in families(cells):
        first, *larger = family.steps
        for step in larger:
            text = (
                f"{step.name} serves {'at least ' * step.cell.bound}{times(step.speedup)} the "
                f"requests of {plural(first.size, family.unit)}, {interval(step.speedup)}: a "
                f"parallel efficiency of {step.efficiency:.0%}."
            )
            if "hyperthreads" in step.cell.flags:
                text += " Some of its cores were threads of one physical core."
            if "shared-cores" in step.cell.flags:
                text += " It shared its cores with the generator."
            text += caveat(first.cell, step.cell)
            yield Finding("scaling", text, step.name, first.name, step.speedup, step is larger[-1])
        if law := family.law:
            yield _projection(family.name, f"{family.unit}s", law, larger[-1].size)
    yield from _clients(ranked(cells, "clients"))


def _knee(curve: Curve) -> Finding:
    knee, last = curve.knee, curve.saturated
    text = (
        f"has its knee at {knee.setup.load.label}: {figure(knee.centre())} requests a second, "
        f"with a p99 of {figure(knee.centre('p99'))} ms. At {last.setup.load.label} it serves "
        f"{figure(last.centre())}, with a p99 of {'at least ' * ('short-warm-up' in last.flags)}"
        f"{figure(last.centre('p99'))} ms."
    )
    if knee is last:
        text = f"was still gaining at {last.setup.load.label}, so its knee lies there or beyond."
    headline = last.setup.deployment.cores == 1
    return Finding(
        "knee", f"{curve.name} {text}{caveat(knee, last)}", curve.name, headline=headline
    )


def _projection(name: str, axis: str, law: usl.Law, largest: int) -> Finding:
    text = (
        f"The Universal Scalability Law does not describe {name} over {axis}: it misses a point "
        f"by {law.worst_error:.0%}."
    )
    if law.fits:
        text = (
            f"Over {axis}, the Universal Scalability Law fits {name} with contention "
            f"{law.contention:.3f} and coherence {law.coherence:.2g}. A projection, not a "
            f"measurement: {figure(law.throughput(2 * largest))} requests a second at {2 * largest}"
        )
        text += f", and a peak near {law.peak_at:.0f}." if law.peak_at else "."
    return Finding("projection", text, name)


def _calls(cell: Cell) -> int:
    """In flight on each connection."""
    return (cell.setup.load.concurrency or 1) // (cell.setup.load.connections or 1)


def client_style(cell: Cell) -> str:
    calls = _calls(cell)
    transport = {"grpc": "gRPC", "http": "REST"}.get(cell.wire.transport, cell.setup.protocol)
    return f"synchronous {transport}" if calls == 1 else f"{transport} multiplexing {calls} calls"


def _clients(cells: Sequence[Cell]) -> Iterator[Finding]:
    groups = grouped(cells, lambda c: (c.setup.load.connections, c.setup.payload, c.setup.batch))
    for position, ((connections, *_), group) in enumerate(groups.items()):
        plain = [cell for cell in group if _calls(cell) == 1]
        rest = [cell for cell in plain if cell.wire.transport == "http"]
        pairs = [(a, b) for a in group if a not in plain for b in plain if a.name == b.name]
        pairs += [(a, b) for a in group if a not in rest for b in rest[:1]]
        for a, b in pairs:
            found, count = ratio_of(a, b), plural(connections or 1, "connection")
            first, second = (f"{client_style(cell)} ({cell.name})" for cell in (a, b))
            claim = f"With {count}, {first} serves {times(found)} the requests of {second}"
            text = stated(found, claim, first, second, f"on {count}") + caveat(a, b)
            yield Finding("clients", text, first, second, found, not position and a.name == b.name)

"""Findings on how throughput grows with load, with cores and with the client's style."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from servemark.analysis import finding, usl
from servemark.analysis.cells import Cell, labels, of_study
from servemark.analysis.finding import Finding
from servemark.analysis.intervals import Estimate, ratio
from servemark.core.units import figure, plural

NEAR_PEAK = 0.9
GOOD_FIT = 0.15
LIGHT_CONCURRENCY = 4
"""A sweep shows a knee only if it starts at or below this."""


@dataclass(frozen=True)
class Curve:
    """One deployment under rising concurrency."""

    name: str
    cells: Sequence[Cell]

    @property
    def rates(self) -> list[float]:
        return [cell.centre("throughput_rps") for cell in self.cells]

    @property
    def levels(self) -> list[int]:
        return [cell.setup.load.concurrency or 0 for cell in self.cells]

    @property
    def is_sweep(self) -> bool:
        return len(self.cells) >= usl.FEWEST_POINTS and self.levels[0] <= LIGHT_CONCURRENCY

    @property
    def knee(self) -> Cell:
        """The lightest load that gets near the peak. Beyond it, more load is only more waiting."""
        enough = NEAR_PEAK * max(self.rates)
        return next(
            cell for cell, rate in zip(self.cells, self.rates, strict=True) if rate >= enough
        )

    @property
    def saturated(self) -> Cell:
        """The heaviest load. The best of several would be biased upwards by noise."""
        return self.cells[-1]


def curves(cells: Sequence[Cell]) -> list[Curve]:
    names, groups = labels(cells), defaultdict(list)
    for cell in of_study(cells, "load"):
        setup = cell.setup
        if cell.ranked and setup.load.concurrency:
            groups[setup.deployment, setup.protocol, setup.payload, setup.batch].append(cell)
    several = len({key[2:] for key in groups}) > 1
    return [
        Curve(
            names[group[0].setup] + f", {payload} batch {batch}" * several,
            sorted(group, key=lambda cell: cell.setup.load.concurrency or 0),
        )
        for (_, _, payload, batch), group in groups.items()
    ]


@dataclass(frozen=True)
class Step:
    """One size of a deployment, against the smallest of its family."""

    curve: Curve
    size: int
    speedup: Estimate
    efficiency: float


@dataclass(frozen=True)
class Family:
    """Deployments that differ only in how much they are given."""

    name: str
    unit: str
    steps: Sequence[Step]

    @property
    def law(self) -> usl.Law | None:
        rates = [step.curve.saturated.centre("throughput_rps") for step in self.steps]
        return usl.fit([step.size for step in self.steps], rates)


def families(cells: Sequence[Cell]) -> Iterator[Family]:
    groups = defaultdict(list)
    for curve in curves(cells):
        setup = curve.saturated.setup
        name = setup.deployment.name.partition(" (")[0]
        kind = replace(setup.deployment, name=name, cores=0, workers=0, replicas=0)
        groups[kind, setup.protocol, setup.payload, setup.batch].append(curve)
    for (kind, protocol, *_), whole in groups.items():
        # A size that failed at the top load must not be compared at a lighter one.
        common = set.intersection(*(set(curve.levels) for curve in whole))
        if not common:
            continue
        group = [replace(c, cells=c.cells[: c.levels.index(max(common)) + 1]) for c in whole]
        members = [curve.saturated.setup.deployment for curve in group]
        unit = "core" if len({d.cores * d.replicas for d in members}) > 1 else "worker"
        sizes = [(d.cores if unit == "core" else d.workers) * d.replicas for d in members]
        if len(set(sizes)) > 1:
            ordered = sorted(zip(sizes, group, strict=True), key=lambda pair: pair[0])
            least, base = ordered[0][0], ordered[0][1].saturated.values("throughput_rps")
            steps = [Step(ordered[0][1], least, Estimate(1), 1)]
            for size, curve in ordered[1:]:
                speedup = ratio(curve.saturated.values("throughput_rps"), base)
                steps.append(Step(curve, size, speedup, speedup.value * least / size))
            yield Family(f"{kind.name}, {protocol}", unit, steps)


def findings(cells: Sequence[Cell]) -> Iterator[Finding]:
    for curve in curves(cells):
        if curve.is_sweep:
            yield _knee(curve)
            yield from _projection(
                curve.name, "concurrency", usl.fit(curve.levels, curve.rates), curve.levels[-1]
            )
    for family in families(cells):
        first = family.steps[0]
        for step in family.steps[1:]:
            bound = "at least " * ("generator-bound" in step.curve.saturated.flags)
            text = (
                f"{step.curve.name} serves {bound}{finding.times(step.speedup)} the requests of "
                f"{plural(first.size, family.unit)}, {finding.interval(step.speedup)}: a parallel "
                f"efficiency of {step.efficiency:.0%}."
            )
            if "hyperthreads" in step.curve.saturated.flags:
                text += " Some of its cores were threads of one physical core."
            yield Finding(
                "scaling",
                text,
                step.curve.name,
                first.curve.name,
                step.speedup,
                step is family.steps[-1],
            )
        yield from _projection(family.name, f"{family.unit}s", family.law, family.steps[-1].size)
    yield from _clients([cell for cell in of_study(cells, "clients") if cell.ranked])


def _knee(curve: Curve) -> Finding:
    knee, last = curve.knee, curve.saturated
    hedge = "at least " * ("short-warm-up" in last.flags)
    text = (
        f"{curve.name} has its knee at {knee.setup.load.label}: "
        f"{figure(knee.centre('throughput_rps'))} requests a second, with a p99 of "
        f"{figure(knee.centre('p99'))} ms. At {last.setup.load.label} it serves "
        f"{figure(last.centre('throughput_rps'))}, with a p99 of {hedge}"
        f"{figure(last.centre('p99'))} ms."
    )
    if knee is last:
        text = (
            f"{curve.name} was still gaining at {last.setup.load.label}, so its knee lies there "
            "or beyond."
        )
    return Finding("knee", text, curve.name, headline=curve.saturated.setup.deployment.cores == 1)


def _projection(name: str, axis: str, law: usl.Law | None, largest: int) -> Iterator[Finding]:
    if law is None:
        return
    text = (
        f"The Universal Scalability Law does not describe {name} over {axis}: it misses a point "
        f"by {law.worst_error:.0%}."
    )
    if law.worst_error <= GOOD_FIT:
        text = (
            f"Over {axis}, the Universal Scalability Law fits {name} with contention "
            f"{law.contention:.3f} and coherence {law.coherence:.2g}. A projection, not a "
            "measurement: "
            f"{figure(law.throughput(2 * largest))} requests a second at {2 * largest}"
        )
        text += f", and a peak near {law.peak_at:.0f}." if law.peak_at else "."
    yield Finding("projection", text, name)


def client_style(cell: Cell) -> str:
    load = cell.setup.load
    calls = (load.concurrency or 1) // (load.connections or 1)
    transport = "gRPC" if cell.setup.protocol.endswith("grpc") else "REST"
    return f"synchronous {transport}" if calls == 1 else f"{transport} multiplexing {calls} calls"


def _clients(cells: Sequence[Cell]) -> Iterator[Finding]:
    groups = defaultdict(list)
    for cell in cells:
        groups[cell.setup.load.connections or 1, cell.setup.payload, cell.setup.batch].append(cell)
    for position, ((connections, *_), group) in enumerate(groups.items()):
        plain = [cell for cell in group if client_style(cell).startswith("synchronous")]
        rest = [cell for cell in plain if client_style(cell).endswith("REST")]
        pairs = [
            (top, low) for top in group if top not in plain for low in plain if low.name == top.name
        ]
        pairs += [(top, low) for top in group if top not in rest for low in rest[:1]]
        for top, low in pairs:
            found = ratio(top.values("throughput_rps"), low.values("throughput_rps"))
            first, second = (f"{client_style(cell)} ({cell.name})" for cell in (top, low))
            where = f"on {plural(connections, 'connection')}"
            text = (
                f"With {where[3:]}, {first} serves {finding.times(found)} the requests of "
                f"{second}, {finding.interval(found)}."
            )
            if finding.is_tie(found):
                text = finding.tie(first, second, where, found)
            yield Finding(
                "clients", text, first, second, found, position == 0 and top.name == low.name
            )

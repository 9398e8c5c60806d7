"""Groups the repetitions of each setup, and reduces each trial to its figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from servemark.analysis import evidence, flags, resources, streams
from servemark.analysis.intervals import Estimate, estimate, ratio
from servemark.analysis.latency import latency_ms
from servemark.core.units import plural
from servemark.records.measured import Run, Trial
from servemark.records.measurement import Measurement, merge
from servemark.records.objective import Objective
from servemark.records.planned import Setup, Study

K = TypeVar("K")
T = TypeVar("T")

FEWEST_FOR_MEDIAN = 7
BUSY_CONCURRENCY = 16
BUSY = "busy-machine"
UNKNOWN = "unknown"
"""Stored as the model or the runtime of a server that did not say."""


class Wire(NamedTuple):
    """What the catalogue knows of a setup. A stored protocol that it lacks has empty fields."""

    transport: str
    encoding: str
    server: str
    """Shared by stacks that are one server behind different transports."""


@dataclass(frozen=True)
class Reading:
    """One trial, with what is computed from it."""

    trial: Trial
    seen: Measurement
    flags: tuple[str, ...]
    figures: dict[str, float]
    """By name: `throughput_rps`, each of the summary's latencies, the server's usage, and what
    `_of_streams` gives."""


@dataclass(frozen=True)
class Cell:
    setup: Setup
    wire: Wire
    readings: tuple[Reading, ...]
    wrong_anywhere: bool
    """Whether this deployment gave a wrong answer in any trial of the run."""

    @property
    def name(self) -> str:
        return self.setup.deployment.name

    @property
    def trials(self) -> list[Trial]:
        return [reading.trial for reading in self.readings]

    @property
    def failed(self) -> bool:
        return any(trial.status == "failed" for trial in self.trials)

    @property
    def errors(self) -> int:
        return sum(r.seen.failed + r.seen.wrong + r.seen.unsent for r in self.readings)

    def over_budget(self, goal: Objective | None) -> bool:
        """Whether more of its requests lacked a right answer than the objective, or its default,
        allows."""
        due = sum(r.seen.sent + r.seen.unsent for r in self.counted)
        lacking = due - sum(r.seen.accepted for r in self.counted)
        return lacking > (goal or Objective()).error_budget * due

    @property
    def streamed(self) -> bool:
        return any(r.seen.stream and r.seen.stream.chunks for r in self.readings)

    @property
    def thin(self) -> str | None:
        """What is left unproven, if a search of its had to make do with too few requests."""
        searches = (r.trial.capacity for r in self.counted if r.trial.capacity)
        return next(filter(None, map(evidence.thin, searches)), None)

    @property
    def bound(self) -> bool:
        return "generator-bound" in self.flags

    @property
    def at_least(self) -> bool:
        """Whether its throughput or capacity is only a lower bound."""
        return self.bound or "rough-search" in self.flags

    @cached_property
    def counted(self) -> tuple[Reading, ...]:
        """A trial cut short by a crash is left out. One with wrong answers is shown, unranked.

        Trials on a busy machine are left out too, if enough others remain for an interval.
        """
        usable = [r for r in self.readings if r.trial.status == "ok" or "wrong-answers" in r.flags]
        quiet = [reading for reading in usable if BUSY not in reading.flags]
        return tuple(quiet if len(quiet) > 1 else usable)

    @property
    def busy(self) -> bool:
        """Whether its figures rest on a trial during which the machine was busy."""
        return any(BUSY in reading.flags for reading in self.counted)

    @property
    def ranked(self) -> bool:
        return not self.wrong_anywhere and min(self.values(), default=0) > 0

    def values(self, figure: str = "throughput_rps") -> list[float]:
        return [reading.figures[figure] for reading in self.counted if figure in reading.figures]

    def centre(self, figure: str = "throughput_rps") -> float:
        """Zero if no trial has the figure."""
        return estimate(self.values(figure) or [0]).value

    def estimate(self, figure: str = "throughput_rps") -> Estimate | None:
        values = self.values(figure)
        return estimate(values) if values else None

    @cached_property
    def flags(self) -> tuple[str, ...]:
        raised = {flag for reading in self.readings for flag in reading.flags}
        if flags.varies(self.values()):
            raised.add("unstable")
        return tuple(flag for flag in flags.ADVICE if flag in raised)


def ratio_of(top: Cell, bottom: Cell, figure: str = "throughput_rps") -> Estimate:
    """Every ratio between two cells of a run is taken here: in pairs, if they took turns."""
    tops, bottoms = (
        {r.trial.heat: r.figures[figure] for r in cell.counted if figure in r.figures}
        for cell in (top, bottom)
    )
    shared = [heat for heat in tops if heat and heat in bottoms]
    if len(shared) == min(len(top.values(figure)), len(bottom.values(figure))):
        return estimate([tops[heat] / bottoms[heat] for heat in shared])
    return ratio(top.values(figure), bottom.values(figure))


def caveat(*cells: Cell) -> str:
    """To follow a finding that rests on these cells."""
    return " The machine was busy, so this is in doubt: measure again." * any(c.busy for c in cells)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In order of first appearance."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def cores_of(setup: Setup) -> int:
    return setup.deployment.cores * setup.deployment.replicas


def _of_streams(seen: Measurement, capacity_rps: float | None) -> dict[str, float | None]:
    """Times are in ms, and named as an objective names them: `ttft.p99`."""
    if not (stream := seen.stream):
        return {}
    return {
        f"{metric}.{name}": value
        for metric in ("ttft", "tpot", "gap", "stall")
        for name, value in latency_ms(getattr(stream, metric)).items()
    } | {
        "tokens_per_s": streams.tokens_per_s(seen, capacity_rps) or (None if seen.ok else 0.0),
        "tokens_per_s_per_user": streams.per_user(stream),
        **streams.per_request(stream),
    }


def _figures(trial: Trial, seen: Measurement) -> dict[str, float]:
    known: dict[str, float | None] = {
        name: getattr(trial, name) for name in ("ready_s", "first_ms", "model_ms", "cache_hit_rate")
    }
    known |= asdict(trial.codec) if trial.codec else {}
    if trial.capacity:
        known["capacity_rps"] = capacity = trial.capacity.rps or 0
        known["capacity_per_core"] = capacity / cores_of(trial.setup)
    if trial.measurements:
        used = resources.figures(trial.usage, seen)
        known |= latency_ms(seen.latency) | used | _of_streams(seen, known.get("capacity_rps"))
        probes = trial.capacity.probes if trial.capacity else ()
        if (probes[-1].load if probes else trial.setup.load).objective:
            known["goodput_rps"] = seen.goodput_rps
        known |= {"throughput_rps": seen.throughput_rps, "ok_share": seen.ok_share}
        known["throughput_per_core"] = seen.throughput_rps / cores_of(trial.setup)
        known["rows_per_s"] = seen.throughput_rps * trial.setup.batch
        if "cpu_cores" in used:
            known["busy_percent"] = 100 * used["cpu_cores"] / cores_of(trial.setup)
    if trial.setup.study == "repeats" and len(seen.latency_by_group) == 2:
        fresh, repeated = (
            group.percentile_ms(50) if group.count >= FEWEST_FOR_MEDIAN else None
            for group in seen.latency_by_group
        )
        known |= {"fresh_ms": fresh, "repeated_ms": repeated}
        known["repeat_speedup"] = fresh and repeated and fresh / repeated
    return {name: value for name, value in known.items() if value is not None}


def cells_of(run: Run, wire_of: Callable[[Setup], Wire]) -> list[Cell]:
    """In the experiment's order, not the shuffled one in which they ran."""
    trials = sorted(run.trials, key=lambda trial: trial.repetition)
    measured = [(t, seen, _figures(t, seen)) for t in trials for seen in [merge(t.measurements)]]
    caching = {
        trial.setup.deployment
        for trial, _, figures in measured
        if figures.get("repeat_speedup", trial.repeat_speedup or 1) >= flags.CACHE_SPEEDUP
    }
    readings = [
        Reading(t, seen, tuple(flags.of_trial(t, seen, t.setup.deployment in caching)), figures)
        for t, seen, figures in measured
    ]
    wrong = {r.trial.setup.deployment for r in readings if "wrong-answers" in r.flags}
    by_setup = dict.fromkeys(run.experiment.setups) | grouped(readings, lambda r: r.trial.setup)
    return [
        Cell(setup, wire_of(setup), tuple(own), setup.deployment in wrong)
        for setup, own in by_setup.items()
        if own
    ]


def of_study(cells: Sequence[Cell], study: Study) -> list[Cell]:
    return [cell for cell in cells if cell.setup.study == study and not cell.setup.stage]


def ranked(cells: Sequence[Cell], study: Study) -> list[Cell]:
    return [cell for cell in of_study(cells, study) if cell.ranked]


def _payload(cell: Cell) -> str:
    if cell.setup.protocol.startswith(("openai", "ollama")) and cell.setup.batch == 1:
        return "prompts"
    if cell.setup.payload == "body":
        return "requests as given"
    noun = {"image": "image file", "prompts": "prompt"}.get(cell.setup.payload, "row")
    return f"{plural(cell.setup.batch, noun)} per request"


def by_payload(cells: Iterable[Cell]) -> dict[str, list[Cell]]:
    """Cells that carry the same requests, and so may be compared, under a name for those."""
    return grouped(cells, _payload)


def labels(cells: Sequence[Cell]) -> dict[Setup, str]:
    """What to call each contestant: the protocol is named only where there are several."""
    several = len({cell.setup.protocol for cell in cells}) > 1
    return {c.setup: f"{c.name}, {c.setup.protocol}" if several else c.name for c in cells}


def at_reference_load(cells: Sequence[Cell]) -> list[Cell]:
    """The cells at the first load that keeps a server busy, or else at the last."""
    loads = [cell.setup.load for cell in cells]
    busy = (load for load in loads if load.schedule or (load.concurrency or 0) >= BUSY_CONCURRENCY)
    chosen = next(busy, loads[-1]).label
    return [cell for cell in cells if cell.setup.load.label == chosen]

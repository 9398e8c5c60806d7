"""Finds the highest Poisson rate at which an objective holds."""

import itertools
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, field, replace
from typing import TypeVar

from servemark.analysis import attainment, evidence, flags, streams
from servemark.core import limits
from servemark.core.errors import ServemarkError
from servemark.core.units import duration, figure
from servemark.engine.run import Watcher
from servemark.measure import probing
from servemark.measure.probing import HOPELESS as HOPELESS
from servemark.records.load import Load
from servemark.records.measured import Capacity, Contention, Probe
from servemark.records.measurement import Measurement
from servemark.records.objective import CLEAR_LOSER, RESOLUTION, Objective

T = TypeVar("T")
Steps = Generator[tuple[Load, Watcher | None], tuple[Measurement, Contention | None], T]
"""Yields each load to put on the server, and is sent what that measured."""
Tell = Callable[[Probe | str], None]
"""Hears of each probe, and of how long a search of streams will take."""

FIRST_GUESS, STEP_UP, STEP_DOWN, LOWEST_SHARE = 0.8, 1.25, 2, 1 / 64
SATURATING_CONCURRENCY = 64
FEWEST_ALONE = 5
LARGEST_POOL = 512
STREAM_LEVELS, WAVES = (4, 16, 64, 256, 1024), 3
USUAL_PROBES, FEWEST_STREAMS = 11, 20
DRAIN_LIMIT_S = 60
MOST_CONFIRMATIONS, MOST_REPEATS = 6, 6
RATE_LIMITS = ("HTTP 429", "gRPC RESOURCE_EXHAUSTED")
REFILL_S = 1.0
LONG_PROBE_S = 20
"""No figure of a clear loser's is worth a probe that the evidence rule stretches beyond this."""


@dataclass(frozen=True)
class Stakes:
    """What lets a search among rivals end early."""

    cores: int = 1
    passed_per_core: list[float] = field(default_factory=list)
    """Every rate that has passed. Rivals share the list."""
    allowance_s: float = math.inf


class DroppedError(Exception):
    """A search gave up before any rate had passed."""


def _rate_limited(seen: Measurement) -> int:
    refusals = (it for it in seen.failures if it.kind == "rejected" and it.code in RATE_LIMITS)
    return sum(failure.count for failure in refusals)


def _streamed(seen: Measurement) -> bool:
    return bool(seen.stream and seen.stream.chunks)


def _seconds(probe: Load) -> float:
    return (probe.requests or 0) / (probe.rate or math.inf)


class Search:
    """`base.duration_s` is the least that a probe lasts. Evidence may ask for longer."""

    def __init__(
        self,
        urls: int,
        base: Load,
        goal: Objective,
        tell: Tell,
        stakes: Stakes | None = None,
    ) -> None:
        self._goal, self._tell, self._stakes = goal, tell, stakes or Stakes()
        self._base = replace(base, concurrency=None, rate=None, duration_s=None, warmup_s=0.0)
        self._shape = probing.Shape(goal, self._base, base.duration_s or 0)
        self._urls, self._warmup_s, self._idle_ms = urls, base.warmup_s, 0.0
        self._seeds = itertools.count(1000 * base.seed % 2**31)
        self._probes: list[Probe] = []
        self._repeats_left, self._confirming = MOST_REPEATS, False
        self._spent_s, self._at_most = 0.0, math.inf
        self._largest_pool = 0
        self.contention: Contention | None = None
        """The worst among the loads that decided the result."""

    def progress(self, probe: Load) -> float:
        """Short probes go first, and may spare a slow rival its long ones. Rivals wait for each
        other to confirm, so that the probes which count most are close."""
        return self._spent_s + _seconds(probe) + 1e9 * self._confirming

    def check(self, probe: Load) -> None:
        """Raises DroppedError if nothing has passed yet, and the probe is not worth its time."""
        if any(it.verdict == "passed" for it in self._probes):
            return
        if self._outclassed and _seconds(probe) > max(LONG_PROBE_S, 2 * self._shape.seconds):
            raise DroppedError(
                f"dropped from the search: it serves at most {figure(self._at_most)} requests a "
                "second, under half the leader's capacity per core"
            )
        if self._spent_s + _seconds(probe) > self._stakes.allowance_s:
            raise DroppedError(
                f"testing {self._goal.label} at {figure(probe.rate or 0)} requests a second takes "
                f"{duration(_seconds(probe))}, which the budget does not allow"
            )

    @property
    def _several(self) -> bool:
        """Whether there is more than one way to miss the objective that is worth naming."""
        return bool(self._goal.also or self._shape.stream_s)

    @property
    def _outclassed(self) -> bool:
        leader = max(self._stakes.passed_per_core, default=0) * self._stakes.cores
        return self._at_most < CLEAR_LOSER * leader

    def _may_refine(self, rate: float) -> bool:
        needed_s = (self._count(rate, 1) + self._count(rate, 2)) / rate
        if self._thin(rate):
            # A larger probe finds what small ones missed, so confirming may take several.
            needed_s += self._stakes.allowance_s / 4
        return not self._outclassed and self._spent_s + needed_s <= self._stakes.allowance_s

    def _thin(self, rate: float) -> bool:
        return self._count(rate, 1) < evidence.probe_size(self._goal)

    def _count(self, rate: float, stretch: int) -> int:
        by_time = math.ceil(rate * self._shape.seconds * stretch)
        wanted = evidence.probe_size(self._goal)
        if self._shape.stream_s:
            # Proof can take hours of streams. Within a budget, thin evidence is better than none,
            # and the most of it goes to the confirmation.
            whole_s = self._stakes.allowance_s
            left_s = whole_s - self._spent_s
            seconds = whole_s / 12 if stretch == 1 else min(whole_s / 4, left_s / 2)
            wanted = int(min(wanted, max(FEWEST_STREAMS, rate * seconds)))
        return max(by_time, wanted)

    def run(self) -> Steps[Capacity]:
        alone = yield from self._alone()
        if self._missed_alone(alone) and self._may_repeat(alone, self.contention):
            alone = yield from self._alone()
        if cause := self._missed_alone(alone):
            return self._none(f"even with one request at a time, {cause}")
        self._idle_ms = alone.latency.percentile_ms(50)
        ceiling, full = yield from (self._fill if _streamed(alone) else self._saturate)(alone)
        lowest = max(0.1, LOWEST_SHARE * ceiling)
        broken = alone.failed - alone.failed_by_kind.get("rejected", 0)
        if faulty := broken > max(1, 10 * self._goal.error_budget * alone.sent):
            # What fails with no other request in flight will not mend at ever slower probes.
            lowest = max(lowest, alone.throughput_rps / 4)
        low, high = yield from self._bracket(FIRST_GUESS * ceiling, lowest)
        if not low:
            why = f", where {self._why(self._probes[-1])}" * self._several
            why += f". Even one at a time, {broken:,} of {alone.sent:,} requests fail" * faulty
            return self._none(f"the lowest rate tried was {figure(high)} requests a second{why}")
        while high / low > RESOLUTION and self._may_refine(low):
            middle = math.sqrt(low * high)
            low, high = (middle, high) if (yield from self._passes(middle)) else (low, middle)
        rough = high / low > RESOLUTION
        if low > ceiling and full:
            low = yield from self._sustainable(low, ceiling)
        # Among many probes one passes by luck, so the answer must pass a fresh and longer one.
        self._confirming = True
        for step in range(MOST_CONFIRMATIONS):
            if (yield from self._undisturbed(low, stretch=2)).verdict == "passed":
                return self._above_floors(self._found(low, rough))
            low /= RESOLUTION ** ((step + 1) * (1 + self._thin(low)))
        return self._none("no rate that passed once passed again, so the server is erratic")

    def _saturate(self, alone: Measurement) -> Steps[tuple[float, bool]]:
        """The most requests a second that it gave, and whether more in flight would be no use."""
        seen, lost = yield self._closed(max(self._urls, SATURATING_CONCURRENCY)), None
        if seen.kept_connections > SATURATING_CONCURRENCY / 2:
            self._largest_pool = LARGEST_POOL
        if seen.failed:
            yield from self._drain(seen)
        ceiling = max(it.accepted / it.last_finish_s for it in (seen, alone) if it.ok)
        queued = seen.latency.percentile_ms(50) > 4 * self._idle_ms
        if queued and not (lost and lost.busy):
            self._at_most = ceiling
        return ceiling, queued

    def _fill(self, alone: Measurement) -> Steps[tuple[float, bool]]:
        """Likewise for streams, of which one server takes 2 at once and another 500. So their
        number rises until that gains little."""
        ceiling, full, loaded = alone.throughput_rps, False, alone
        self._spent_s += alone.last_finish_s
        for level in (self._urls * it for it in STREAM_LEVELS):
            seen, lost = yield self._waves(level, WAVES * level), None
            self._spent_s += seen.last_finish_s
            if seen.failed:
                yield from self._drain(seen)
                break
            if seen.kept_connections > SATURATING_CONCURRENCY / 2:
                self._largest_pool = LARGEST_POOL
            gain, loaded = seen.throughput_rps / ceiling, seen
            ceiling, full = max(ceiling, seen.throughput_rps), gain < 1.25
            if full and not (lost and lost.busy):
                self._at_most = ceiling
            hurried = self._spent_s + 4 * seen.last_finish_s > self._stakes.allowance_s / 2
            if gain < 1.5 or hurried or level >= STREAM_LEVELS[-1]:
                break
        self._shape = self._shape.of_streams(alone, loaded)
        self._tell(self._forecast(FIRST_GUESS * ceiling))
        return ceiling, full

    def _waves(self, level: int, requests: int) -> Load:
        """A closed loop by count, with time for a server that takes its streams one by one."""
        timeout_s = max(self._base.timeout_s, min(2 * level * self._idle_ms / 1000, limits.SECONDS))
        return replace(self._base, concurrency=level, requests=requests, timeout_s=timeout_s)

    def _forecast(self, rate: float) -> str:
        count, size = self._count(rate, 1), evidence.probe_size(self._goal)
        each_s = self._shape.warmup_s + count / rate + self._shape.stream_s
        whole_s = max(2 * each_s, min(USUAL_PROBES * each_s, self._stakes.allowance_s))
        text = (
            f"This search takes about {duration(float(f'{whole_s:.2g}'))}: each probe sends "
            f"{count:,} requests, at first {figure(rate)} a second."
        )
        if count < size:
            return f"{text} Full evidence takes {size:,}, which the budget does not allow."
        return text + " A lower percentile needs fewer." * (count == size > 100)

    def _sustainable(self, rate: float, ceiling: float) -> Steps[float]:
        """A short probe can pass a rate at which the queue would grow for ever. But a server that
        batches may only have wanted more in flight, so it gets as many as the objective allows."""
        in_flight = math.ceil(rate * self._shape.stay_s)
        if self._shape.stream_s:
            level = min(2 * in_flight + self._urls, probing.MOST_IN_FLIGHT)
            load = self._waves(level, max(WAVES * level, self._count(rate, 1)))
        else:
            level = max(self._urls, SATURATING_CONCURRENCY, min(in_flight, LARGEST_POOL))
            load = self._closed(level)
        seen, lost = yield load, None
        self._spent_s += seen.last_finish_s * bool(self._shape.stream_s)
        if seen.failed:
            yield from self._drain(seen)
        sound = not (seen.failed or (lost and lost.busy) or flags.generator_bound(seen))
        return min(rate, max(ceiling, seen.throughput_rps)) if sound else rate

    def _alone(self) -> Steps[Measurement]:
        alone, self.contention = yield self._closed(self._urls), None
        if not alone.ok and _rate_limited(alone):
            # The warm-up used up the allowance.
            yield from self._drain(alone)
            alone, self.contention = yield replace(self._closed(self._urls), warmup_s=0.0), None
        if alone.sent < FEWEST_ALONE:
            counted = replace(self._base, concurrency=self._urls, requests=FEWEST_ALONE)
            alone, self.contention = yield counted, None
        return alone

    def _missed_alone(self, alone: Measurement) -> str | None:
        """One request after another can pass a rate limit, which a lower rate would keep to."""
        limited = _rate_limited(alone)
        codes = "".join(f" ({failure.code})" for failure in alone.failures[:1])
        failing = f"{alone.failed:,} of {alone.sent:,} fail{codes}"
        if not alone.ok:
            return failing
        for limit, found_ms, missed, asked in evidence.counts(alone, self._goal):
            if found_ms is None:
                return f"no reply has a {limit.metric}, which takes a stream of several chunks"
            if evidence.clearly_missed(missed - limited, asked - limited, limit):
                slow = f"{limit.name} is {figure(found_ms)} ms"
                return failing if alone.failed > limited else slow
        return None

    def _may_repeat(self, seen: Measurement, lost: Contention | None) -> bool:
        """A generator that was late although it had little to do was stalled with the machine."""
        late = seen.lag.max_ns > min(self._goal.waits_ms, default=math.inf) * 1e6 / 2
        disturbed = (lost and lost.busy) or (late and seen.busy_share < flags.BUSY_SHARE)
        self._repeats_left -= bool(disturbed)
        return bool(disturbed) and self._repeats_left >= 0

    def _undisturbed(self, rate: float, stretch: int = 1) -> Steps[Probe]:
        """A stall of the machine is not the server's limit."""
        probe = yield from self._probe(rate, stretch)
        while (
            probe.verdict != "passed"
            and not _rate_limited(probe.measurement)
            and self._may_repeat(probe.measurement, probe.contention)
        ):
            probe = yield from self._probe(rate, stretch)
        return probe

    def _closed(self, concurrency: int) -> Load:
        seconds = min(1.0, self._shape.seconds) or 1.0
        return replace(
            self._base, concurrency=concurrency, duration_s=seconds, warmup_s=self._warmup_s
        )

    def _bracket(self, rate: float, lowest: float) -> Steps[tuple[float, float]]:
        """A rate that passes, or zero, and a higher one that fails."""
        step = STEP_UP
        if (yield from self._passes(rate)):
            while (
                rate * step < limits.RATE
                and self._may_refine(rate)
                and (yield from self._passes(rate * step))
            ):
                rate, step = rate * step, min(2, step**2)
            return rate, rate * step
        while rate / step >= lowest:
            if (yield from self._passes(rate / step)):
                return rate / step, rate
            rate, step = rate / step, min(STEP_DOWN, step**2)
        return 0, rate

    def _passes(self, rate: float) -> Steps[bool]:
        probe = yield from self._undisturbed(rate)
        # One hiccup of the server can sink a rate that the server takes in its stride.
        seen = probe.measurement
        if probe.verdict == "late" and all(
            attainment.times_of(seen, it.limit.metric).percentile_ms(50) < it.limit.limit_ms / 3
            for it in evidence.failed(probe, self._goal) or evidence.counts(seen, self._goal)
        ):
            probe = yield from self._probe(rate)
        return probe.verdict == "passed"

    def _probe(self, rate: float, stretch: int = 1) -> Steps[Probe]:
        goal = self._goal
        count = self._count(rate, stretch)
        pool = self._shape.pool(rate, self._urls, self._largest_pool)
        load = self._shape.load(rate, count, pool, next(self._seeds))
        seen, lost = yield load, probing.hopeless(goal, count)
        if load.warm_connections and seen.yielded_connections:
            # The server has room for fewer, so the pool itself made requests wait.
            self._largest_pool = 0
            self._spent_s += load.warmup_s + seen.window_s
            yield from self._drain(seen)
            return (yield from self._probe(rate, stretch))
        errors = seen.failed + seen.unsent - seen.failed_by_kind.get("abandoned", 0)
        worst = evidence.weakest(evidence.counts(seen, goal))
        kept = replace(seen, samples=(), seconds=(), arrivals=())
        probe = Probe(load, kept, worst.violations, "passed", lost)
        if errors > goal.error_budget * count:
            probe = replace(probe, verdict="errors")
        elif flags.falls_behind(seen):
            probe = replace(probe, verdict="backlog")
        elif seen.incomplete or not worst.passed:
            probe = replace(probe, verdict="late")
        self._probes.append(probe)
        self._spent_s += load.warmup_s + seen.window_s
        if probe.verdict == "passed":
            self._stakes.passed_per_core.append(rate / self._stakes.cores)
        elif probe.verdict == "backlog" and not (lost and lost.busy):
            self._at_most = min(self._at_most, rate)
        self._tell(probe)
        if seen.incomplete or errors:
            yield from self._drain(seen)
        return probe

    def _drain(self, overload: Measurement) -> Steps[None]:
        """The server may still be working through requests that we walked away from."""
        if _rate_limited(overload):
            time.sleep(REFILL_S)
        patience_s = max(DRAIN_LIMIT_S, 20 * self._shape.stream_s, 20 * self._idle_ms / 1000)
        deadline, each = (
            time.monotonic() + patience_s,
            1 if _streamed(overload) or self._shape.stream_s else 5,
        )
        while time.monotonic() < deadline:
            seen, _ = yield (
                replace(self._base, concurrency=self._urls, requests=each * self._urls),
                None,
            )
            usual_ms = max(1000 * self._shape.stay_s, 2 * self._idle_ms)
            if seen.ok and seen.latency.percentile_ms(50) <= usual_ms:
                return
            time.sleep(0.1)
        raise ServemarkError(
            f"the server did not recover within {patience_s:.0f} s of an overload."
        )

    def _why(self, probe: Probe) -> str:
        if probe.verdict == "errors":
            return "requests fail"
        labels = [it.limit.label for it in evidence.failed(probe, self._goal)]
        return f"it misses {' and '.join(labels)}" if labels else "a queue builds up"

    def _above_floors(self, found: Capacity) -> Capacity:
        """No lower rate would give more, so a floor that is missed here is missed everywhere."""
        terms = attainment.terms(found.probes[-1].measurement, replace(self._goal, limit_ms=0.0))
        if short := [term for term in terms[: len(self._goal.floors)] if not term.met]:
            below = " and ".join(f"{it.label} (it is {figure(it.found or 0)})" for it in short)
            note = f"No rate was found that meets {below}. {found.note}"
            return replace(found, rps=None, note=note)
        thin = evidence.thin(found)
        return replace(found, note=f"{found.note} {thin}") if thin else found

    def _none(self, reason: str) -> Capacity:
        self.contention = self._probes[-1].contention if self._probes else self.contention
        note = f"No rate meets {self._goal.label}: {reason}."
        return Capacity(None, "server", note, tuple(self._probes))

    def _found(self, rate: float, rough: bool) -> Capacity:
        above = [p for p in self._probes if p.verdict != "passed" and (p.load.rate or 0) > rate]
        # Of several at one rate, the last is the least disturbed.
        nearest = min(above[::-1], key=lambda probe: probe.load.rate or 0, default=self._probes[-1])
        deciding = filter(None, (nearest.contention, self._probes[-1].contention))
        self.contention = max(deciding, key=lambda lost: (lost.busy, lost.share), default=None)
        times = replace(self._goal, floors=()).label
        note = f"{times} holds up to {figure(rate)} requests a second"
        tokens = streams.tokens_per_s(self._probes[-1].measurement, rate)
        note += f" ({figure(tokens)} output tokens a second)." if tokens else "."
        if nearest.verdict == "errors" and _rate_limited(nearest.measurement):
            note += " Above that the server rejects requests, as a rate limit does."
            return Capacity(rate, "rejections", note, tuple(self._probes))
        if rough:
            note += " The search ended early, so the server may take more."
            return Capacity(rate, "search", note, tuple(self._probes))
        busy = self.contention and self.contention.busy
        if flags.generator_bound(nearest.measurement) and not busy:
            note += " The generator was the limit, so the server may take more."
            return Capacity(rate, "generator", note, tuple(self._probes))
        if above and self._several:
            note += f" Above that {self._why(nearest)}."
        return Capacity(rate, "server", note, tuple(self._probes))

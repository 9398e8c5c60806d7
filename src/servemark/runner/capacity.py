"""Finds the highest Poisson rate at which an objective holds."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import replace

from servemark.analysis import flags
from servemark.core import limits, objective
from servemark.core.errors import ServemarkError
from servemark.core.measurement import Measurement
from servemark.core.objective import RESOLUTION
from servemark.core.records import Capacity, Load, Objective, Probe
from servemark.core.units import figure
from servemark.generator.engine import Live, Watcher

Apply = Callable[[Load, Watcher | None], Measurement]
"""Puts one load on the server."""

FIRST_GUESS, STEP_UP, STEP_DOWN, LOWEST_SHARE = 0.8, 1.25, 2, 1 / 64
SATURATING_CONCURRENCY = 64
FEWEST_ALONE = 5
PROBE_WARMUP_S, LARGEST_POOL = 0.25, 512
DRAIN_LIMIT_S = 60
MOST_CONFIRMATIONS = 6
HOPELESS = "the objective could no longer be met"


def violations(seen: Measurement, goal: Objective) -> int:
    return seen.latency.count_over(goal.limit_ms * 1e6) + seen.failed + seen.unsent + seen.wrong


class Search:
    """`base.duration_s` is the least that a probe lasts. Evidence may ask for longer."""

    def __init__(
        self, apply: Apply, urls: int, base: Load, goal: Objective, tell: Callable[[Probe], None]
    ) -> None:
        self._load_server, self._goal, self._tell = apply, goal, tell
        self._base = replace(base, concurrency=None, rate=None, duration_s=None, warmup_s=0.0)
        # A queue that grows slowly needs time to pass a generous limit.
        self._probe_s = max(base.duration_s or 0, 10 * goal.limit_ms / 1000)
        self._urls, self._warmup_s, self._idle_ms = urls, base.warmup_s, 0.0
        self._seeds = itertools.count(1000 * base.seed % 2**31)
        self._probes: list[Probe] = []

    def run(self) -> Capacity:
        goal = self._goal
        alone = self._closed(self._urls, self._warmup_s)
        if alone.sent < FEWEST_ALONE:
            alone = self._apply(
                replace(self._base, concurrency=self._urls, requests=FEWEST_ALONE), None
            )
        if not alone.ok or objective.clearly_missed(violations(alone, goal), alone.sent, goal):
            cause = (
                f"p{goal.percentile:g} is {figure(alone.latency.percentile_ms(goal.percentile))} ms"
            )
            if alone.failed:
                cause = f"{alone.failed:,} of {alone.sent:,} fail ({alone.failures[0].code})"
            return self._none(f"even with one request at a time, {cause}")
        self._idle_ms = alone.latency.percentile_ms(50)
        saturating = self._closed(max(self._urls, SATURATING_CONCURRENCY), self._warmup_s)
        if saturating.failed:
            self._drain()
        ceiling = max(seen.ok / seen.last_finish_s for seen in (saturating, alone) if seen.ok)
        low, high = self._bracket(FIRST_GUESS * ceiling, max(0.1, LOWEST_SHARE * ceiling))
        if not low:
            return self._none(f"the lowest rate tried was {figure(high)} requests a second")
        while high / low > RESOLUTION:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if self._passes(middle) else (low, middle)
        # Among many probes one passes by luck, so the answer must pass a fresh and longer one.
        for step in range(MOST_CONFIRMATIONS):
            if self._probe(low, stretch=2).verdict == "passed":
                return self._found(low)
            low /= RESOLUTION ** (step + 1)
        return self._none("no rate that passed once passed again, so the server is erratic")

    def _apply(self, load: Load, watch: Watcher | None) -> Measurement:
        seen = self._load_server(load, watch)
        if seen.wrong_example:
            raise ServemarkError(f"wrong answers; {seen.wrong_example}")
        if seen.incomplete not in (None, HOPELESS):
            raise ServemarkError(seen.incomplete)
        return seen

    def _closed(self, concurrency: int, warmup_s: float) -> Measurement:
        seconds = min(1.0, self._probe_s)
        load = replace(self._base, concurrency=concurrency, duration_s=seconds, warmup_s=warmup_s)
        return self._apply(load, None)

    def _bracket(self, rate: float, lowest: float) -> tuple[float, float]:
        """A rate that passes, or zero, and a higher one that fails."""
        step = STEP_UP
        if self._passes(rate):
            while rate * step < limits.RATE and self._passes(rate * step):
                rate, step = rate * step, min(2, step**2)
            return rate, rate * step
        while rate / step >= lowest:
            if self._passes(rate / step):
                return rate / step, rate
            rate, step = rate / step, min(STEP_DOWN, step**2)
        return 0, rate

    def _passes(self, rate: float) -> bool:
        probe = self._probe(rate)
        # One hiccup of the machine can sink a rate that the server takes in its stride.
        if (
            probe.verdict == "late"
            and probe.measurement.latency.percentile_ms(50) < self._goal.limit_ms / 3
        ):
            probe = self._probe(rate)
        return probe.verdict == "passed"

    def _probe(self, rate: float, stretch: int = 1) -> Probe:
        goal = self._goal
        count = max(math.ceil(rate * self._probe_s * stretch), objective.requests_needed(2, goal))
        in_flight = min(max(Load.max_in_flight, math.ceil(2 * rate * goal.limit_ms / 1000)), 20_000)
        load = replace(
            self._base,
            rate=rate,
            arrivals="poisson",
            requests=count,
            timeout_s=max(self._base.timeout_s, 2 * goal.limit_ms / 1000),
            warmup_s=PROBE_WARMUP_S,
            warm_connections=self._pool(rate),
            max_in_flight=in_flight,
            seed=next(self._seeds),
        )
        seen = self._apply(load, self._hopeless(objective.violations_allowed(count, goal)))
        # What was in flight when we gave up is our doing, and says nothing of the server.
        abandoned = seen.failed_by_kind.get("abandoned", 0)
        missed, errors = violations(seen, goal) - abandoned, seen.failed + seen.unsent - abandoned
        probe = Probe(load, replace(seen, samples=(), seconds=()), missed, "passed")
        if errors > goal.error_budget * count:
            probe = replace(probe, verdict="errors")
        elif flags.falls_behind(seen):
            probe = replace(probe, verdict="backlog")
        elif seen.incomplete or not objective.holds(missed, seen.sent + seen.unsent, goal):
            probe = replace(probe, verdict="late")
        self._probes.append(probe)
        self._tell(probe)
        if seen.incomplete or errors:
            self._drain()
        return probe

    def _pool(self, rate: float) -> int:
        """HTTP connections to open beforehand. A busy server can be slow to accept new ones, which
        a client with a warm pool would never see. By Little's law, a server that meets a tail
        objective has about rate x limit in flight at most."""
        size = self._urls * 16 + math.ceil(3 * rate * self._goal.limit_ms / 1000)
        return size if self._goal.percentile >= 95 and size <= LARGEST_POOL else 0

    def _hopeless(self, allowed: int) -> Watcher:
        late_by_second: dict[int, int] = {}
        from_warm_up = 0

        def watch(live: Live) -> str | None:
            nonlocal from_warm_up
            # A second's histogram is good to 1%, and holds the warm-up's last replies too.
            from_warm_up = max(from_warm_up, live.from_warm_up)
            late_by_second[live.whole_seconds] = live.last_second.count_over(
                self._goal.limit_ms * 1.01e6
            )
            late = max(0, sum(late_by_second.values()) - from_warm_up)
            known = late + live.unsent + sum(f.count for f in live.failures)
            return HOPELESS if known > allowed else None

        return watch

    def _drain(self) -> None:
        """The server may still be working through requests that we walked away from."""
        deadline = time.monotonic() + DRAIN_LIMIT_S
        while time.monotonic() < deadline:
            seen = self._apply(
                replace(self._base, concurrency=self._urls, requests=5 * self._urls), None
            )
            if seen.ok and seen.latency.percentile_ms(50) <= max(
                self._goal.limit_ms, 2 * self._idle_ms
            ):
                return
            time.sleep(0.1)
        raise ServemarkError(f"the server did not recover within {DRAIN_LIMIT_S} s of an overload.")

    def _none(self, reason: str) -> Capacity:
        return Capacity(
            None, "server", f"No rate meets {self._goal.label}: {reason}.", tuple(self._probes)
        )

    def _found(self, rate: float) -> Capacity:
        above = [p for p in self._probes if p.verdict != "passed" and (p.load.rate or 0) > rate]
        nearest = min(above, key=lambda probe: probe.load.rate or 0, default=self._probes[-1])
        note = f"{self._goal.label} holds up to {figure(rate)} requests a second."
        if flags.generator_bound(nearest.measurement):
            note += " The generator was the limit, so the server may take more."
            return Capacity(rate, "generator", note, tuple(self._probes))
        return Capacity(rate, "server", note, tuple(self._probes))

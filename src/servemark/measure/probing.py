"""The shape of a search's probes, which follows from how long a request stays."""

import math
from dataclasses import dataclass, replace

from servemark.analysis import evidence, streams
from servemark.engine.lanes import OPEN_LOOP_SLOTS
from servemark.engine.run import Live, Watcher
from servemark.records.load import Load
from servemark.records.measurement import Measurement
from servemark.records.objective import Objective

WARMUP_S, MOST_IN_FLIGHT = 0.25, 20_000
WAITS_IN_A_PROBE, STREAMS_IN_A_PROBE = 10, 5
"""A queue that grows slowly needs time to pass a generous limit, or to show beside long streams."""
HOPELESS = "the objective could no longer be met"


@dataclass(frozen=True)
class Shape:
    goal: Objective
    base: Load
    least_s: float
    stream_s: float = 0.0
    """How long a stream lasts under load, if it meets no queue. Zero for plain replies."""

    def of_streams(self, alone: Measurement, loaded: Measurement) -> "Shape":
        """Streams slow down in company, but no further than a limit on their pace allows."""
        assert alone.stream
        flowing_ms = loaded.latency.mean_ms - (loaded.stream or alone.stream).ttft.mean_ms
        tokens = streams.mean(alone.stream.output_tokens) or 1
        paces = (tokens * it.limit_ms for it in self.goal.limits if it.metric == "tpot")
        slowed_ms = alone.stream.ttft.mean_ms + min([flowing_ms, *paces])
        return replace(self, stream_s=max(alone.latency.percentile_ms(90), slowed_ms) / 1000)

    @property
    def stay_s(self) -> float:
        """How long a request may be in flight while the objective holds."""
        whole = [limit.limit_ms for limit in self.goal.limits if limit.metric == "latency"]
        return max(whole) / 1000 if whole else self.stream_s + self.goal.wait_ms / 1000

    @property
    def seconds(self) -> float:
        waits_s = WAITS_IN_A_PROBE * self.goal.wait_ms / 1000
        return max(self.least_s, waits_s, STREAMS_IN_A_PROBE * self.stream_s)

    @property
    def warmup_s(self) -> float:
        """Until the first streams end, the server is emptier than that rate will keep it."""
        return WARMUP_S + self.stream_s

    def load(self, rate: float, count: int, pool: int, seed: int) -> Load:
        in_flight = max(Load.max_in_flight, math.ceil(2 * rate * self.stay_s))
        return replace(
            self.base,
            rate=rate,
            arrivals="poisson",
            requests=count,
            timeout_s=max(self.base.timeout_s, 2 * self.stay_s, 4 * self.stream_s),
            warmup_s=self.warmup_s,
            warm_connections=pool,
            max_in_flight=min(in_flight, MOST_IN_FLIGHT),
            seed=seed,
            objective=replace(self.goal, floors=()),
        )

    def pool(self, rate: float, urls: int, largest: int) -> int:
        """HTTP connections to open beforehand. A busy server can be slow to accept new ones, which
        a client with a warm pool would never see. By Little's law, a server that meets a tail
        objective has about rate x stay in flight at most. A simple server would wait on them, so
        only one that held most of the saturating load's connections at once gets any."""
        size = urls * OPEN_LOOP_SLOTS + math.ceil(3 * rate * self.stay_s)
        of_a_tail = any(limit.percentile >= 95 for limit in self.goal.limits)
        return size if of_a_tail and size <= largest else 0


def hopeless(goal: Objective, count: int) -> Watcher:
    """Ends a probe of so many requests as soon as any limit has more violations than it may."""
    allowed = [max(0, evidence.violations_allowed(count, limit)) for limit in goal.limits]

    def watch(live: Live) -> str | None:
        errors = live.unsent + sum(failure.count for failure in live.failures)
        # The engine counts streams with long gaps, whereas the limit is on all gaps together.
        missed = dict(enumerate(live.late))
        late = [missed.get(n, 0) * (it.metric != "gap") for n, it in enumerate(goal.limits)]
        lost = any(own + errors > most for own, most in zip(late, allowed, strict=True))
        return HOPELESS if lost else None

    return watch

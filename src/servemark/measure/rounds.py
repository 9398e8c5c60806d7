"""Cuts a closed loop into short rounds, and joins what they measured.

Rivals that take turns in such rounds meet the same drift of the machine, which then cancels.
"""

import math
from collections.abc import Generator, Sequence
from dataclasses import replace

from servemark.analysis import flags, resources
from servemark.measure import verdict
from servemark.measure.sending import Sender
from servemark.records.load import Load
from servemark.records.measured import Contention, Trial, Usage
from servemark.records.measurement import Measurement, chain, merge

ROUND_S, MOST_ROUNDS = 0.25, 100
LATENCIES_IN_A_ROUND, LATENCIES_TO_SETTLE, SETTLE_S = 8, 1.5, 0.02


def cut(load: Load, latency_s: float) -> list[Load]:
    """Empty if it must run whole: pauses would hide an open loop's queue, and a round needs
    several latencies. Each round first refills the server's queue, unmeasured."""
    if load.rate or load.shaped or load.requests or not load.duration_s:
        return []
    least_s = max(ROUND_S, LATENCIES_IN_A_ROUND * latency_s, load.duration_s / MOST_ROUNDS)
    # A power of two, so that the rounds add up to whole seconds.
    round_s = 2.0 ** math.ceil(math.log2(least_s))
    if load.duration_s < 2 * round_s:
        return []
    count = int(load.duration_s / round_s)
    each = replace(
        load,
        duration_s=round_s,
        warmup_s=SETTLE_S + LATENCIES_TO_SETTLE * latency_s,
        max_samples=load.max_samples // count,
    )
    return [
        *[each] * (count - 1),
        replace(each, duration_s=load.duration_s - (count - 1) * round_s),
    ]


def in_rounds(
    load: Load, sender: Sender, verified: Measurement
) -> Generator[float, None, Trial | None]:
    """None if rounds would not measure what the whole load does."""
    if not cut(load, verified.latency.min_ns / 1e9):
        return None
    warm_up = replace(load, duration_s=max(load.warmup_s, 0.1), warmup_s=0.0)
    warm = merge(sender.send(warm_up).measurements)
    if not warm.ok or warm.accepted < warm.sent:
        return None
    # By Little's law. The first requests to a cold server would overstate a percentile.
    loads, done = cut(load, (load.concurrency or 1) * warm.last_finish_s / warm.accepted), []
    for index, each in enumerate(loads):
        yield (index + 0.5) / len(loads)
        done.append(sender.send(each))
        if verdict.fault(done[-1].measurements):
            break
        timed_out = "timeout" in merge(done[-1].measurements).failed_by_kind
        if timed_out or (len(done) == 2 and all(_unsettled(it, each) for it in done)):
            return None
    return _joined(done) if done else None


def _unsettled(trial: Trial, load: Load) -> bool:
    """As when a server is slow to accept its connections."""
    return "short-warm-up" in flags.of_measurement(merge(trial.measurements), load)


def _joined(rounds: Sequence[Trial]) -> Trial:
    by_url = zip(*(it.measurements for it in rounds), strict=True)
    hit_rates = [it.cache_hit_rate for it in rounds if it.cache_hit_rate is not None]
    return replace(
        rounds[0],
        measurements=tuple(map(chain, by_url)),
        usage=_usage(rounds),
        contention=Contention.over([it.contention for it in rounds if it.contention]),
        cache_hit_rate=sum(hit_rates) / len(hit_rates) if hit_rates else None,
        rounds=len(rounds),
    )


def _usage(rounds: Sequence[Trial]) -> tuple[Usage, ...]:
    """A sample at each round's end, on a clock and a CPU count that stand still between rounds."""
    samples: list[Usage] = []
    at_s = cpu_s = 0.0
    for trial in rounds:
        seen = merge(trial.measurements)
        used = resources.figures(trial.usage, seen)
        if "cpu_cores" in used:
            at_s, cpu_s = at_s + seen.window_s, cpu_s + used["cpu_cores"] * seen.window_s
            samples.append(Usage(round(at_s, 4), round(cpu_s, 4), int(used["peak_rss_bytes"])))
    return (Usage(0.0, 0.0, samples[0].rss_bytes), *samples) if samples else ()

"""Reasons to doubt a trial, each with advice. docs/method.md gives the rules in words."""

import statistics

from servemark.core.measurement import Measurement
from servemark.core.records import Load, Trial

ADVICE = {
    "wrong-answers": "The server's answers differ from the reference, so it is not ranked. "
    "Check that it serves the same model.",
    "generator-bound": "The generator was out of CPU, so throughput is a lower bound and latency "
    "an upper one. Give it idle cores and more threads, or another machine.",
    "overloaded": "The server did not keep up, so latency is mostly queueing and grows with the "
    "length of the run. Lower the load, or add capacity.",
    "unstable": "Throughput varied by over 20% between seconds or repetitions. Warm up and run "
    "for longer, on a quieter machine.",
    "short-warm-up": "Requests from the warm-up were still waiting for much of the window, and "
    "are in no latency figure, so latency is understated. Warm up for longer.",
    "few-samples": "Too few replies to pin down p99, which takes 459. Run for longer.",
    "shared-cores": "Server and generator were not on separate cores, so each slowed the other. "
    "Use a Linux machine with two physical cores or more.",
    "hyperthreads": "Some of the server's cores were two threads of one physical core, which give "
    "less than two whole ones. Allow for that when you compare sizes, or use a larger machine.",
    "limited-concurrency": "Fewer requests were in flight than the load called for, because of the "
    "connections, the cap on requests in flight or the server's limit on streams. Raise those. Or "
    "a count of requests ran out for part of the load: give a duration instead.",
    "retried": "The server closed on over 1% of requests, which were sent again and may count as "
    "correct. A client that does not retry would see errors. Check the server's keep-alive limits.",
    "partly-verified": "The replies were too varied to keep them all, so only some were checked. "
    "Remove what changes in each reply, such as an id or a time.",
    "cached-inputs": "The server answers a repeated input much faster, and this trial cycled a "
    "small pool of inputs, so it mostly measured a cache. See servemark run caching.",
    "incomplete": "The load ended early, so the figures cover only part of it. Run it again.",
}

BUSY_SHARE = 0.9
CACHE_SPEEDUP = 1.5
UNSTABLE_SPREAD = 0.2
SAMPLES_FOR_P99 = 459
"""The fewest for which even the slowest bounds p99, with 99% confidence: 0.99 ** 459 < 0.01."""


def generator_bound(seen: Measurement) -> bool:
    if seen.busy_share >= BUSY_SHARE:
        return True
    # A starved generator is not busy but late. That matters when it is a fair part of the latency.
    latency, lag = seen.latency, seen.lag
    late_on_average = lag.mean_ms > max(0.5, 0.1 * latency.mean_ms)
    late_in_the_tail = lag.percentile_ms(99) > max(5, 0.5 * latency.percentile_ms(99))
    return bool(latency.count) and (late_on_average or (late_in_the_tail and lag.count >= 100))


def falls_behind(seen: Measurement) -> bool:
    """Whether a queue built up under an open loop."""
    if seen.offered_rps is None or not seen.ok:
        return False
    offered = seen.offered_rps * seen.window_s
    # A server that keeps up still has about one latency's worth of requests in hand at the end.
    in_hand = 2 * seen.offered_rps * seen.latency.percentile_ms(10) / 1000 + 5
    backlog = offered - seen.ok_in_window - seen.wrong - seen.failed
    return backlog > in_hand + 0.03 * offered


def _overloaded(seen: Measurement) -> bool:
    kinds = seen.failed_by_kind
    shed = kinds.get("rejected", 0) + kinds.get("timeout", 0) > 0.01 * seen.sent
    return shed or seen.unsent > 0.001 * seen.sent or falls_behind(seen)


def varies(values: list[float]) -> bool:
    return len(values) > 1 and statistics.stdev(values) > UNSTABLE_SPREAD * statistics.fmean(values)


def _unstable(seen: Measurement, load: Load) -> bool:
    # The first second may still be filling the server's queue.
    counts = [float(second.latency.count) for second in seen.seconds[1 : int(seen.window_s)]]
    # With few replies per second, or few per worker, counting alone makes the seconds differ.
    plenty = max(100, 5 * (load.concurrency or 0))
    return len(counts) >= 3 and max(counts) >= plenty and varies(counts)


def _short_warm_up(seen: Measurement, load: Load) -> bool:
    """By Little's law the latencies add up to the time that requests spent in flight. A server
    that is slow to accept its connections leaves some of that time to unmeasured requests."""
    in_flight_s = seen.mean_in_flight * seen.window_s
    comparable = load.warmup_s > 0 and seen.ok > 0 and not seen.failed
    return comparable and seen.latency.total_ns / 1e9 < 0.7 * in_flight_s


def of_measurement(seen: Measurement, load: Load) -> list[str]:
    wanted = min(load.concurrency or 0, seen.sent)
    capped = seen.unsent > 0 and load.rate is not None
    # A counted loop runs dry early if one of its URLs is quicker, or one reply very slow.
    plenty = load.requests and seen.sent >= 20 * wanted and not seen.failed
    short = seen.peak_in_flight < 0.9 * wanted or (plenty and seen.mean_in_flight < 0.75 * wanted)
    raised = {
        "wrong-answers": seen.wrong_example is not None,
        "generator-bound": generator_bound(seen),
        "overloaded": _overloaded(seen),
        "unstable": _unstable(seen, load),
        "short-warm-up": _short_warm_up(seen, load),
        "few-samples": 0 < seen.ok < SAMPLES_FOR_P99,
        "limited-concurrency": seen.ok > 0 and (short or capped),
        "retried": seen.retries > 0.01 * seen.sent,
        "partly-verified": seen.judged and seen.verified < seen.ok,
        "incomplete": seen.incomplete is not None,
    }
    return [flag for flag, up in raised.items() if up]


def of_trial(trial: Trial, seen: Measurement, caches: bool) -> list[str]:
    """`caches` says that some trial of the deployment proved it faster on repeated inputs."""
    study = trial.setup.study
    raised = dict.fromkeys(of_measurement(seen, trial.setup.load), True) | {
        "shared-cores": trial.shared_cores,
        "hyperthreads": trial.hyperthreads,
        "cached-inputs": caches and seen.sent > 1.1 * trial.distinct_inputs and study != "repeats",
    }
    if trial.wrong_before_load:
        raised["wrong-answers"] = True
    if trial.capacity:
        raised["generator-bound"] = trial.capacity.limited_by == "generator"
    if study in ("cold-start", "repeats"):
        # They report medians, and a server that is warming up is expected to vary.
        raised |= {"few-samples": False, "unstable": False}
    return [flag for flag in ADVICE if raised.get(flag)]

"""Reasons to doubt a trial, each with advice. docs/method.md gives the rules in words."""

import statistics

from servemark.analysis import evidence, streams
from servemark.records.histogram import Histogram
from servemark.records.load import Load
from servemark.records.measured import Trial
from servemark.records.measurement import Measurement
from servemark.records.streams import Lengths, Streams

ADVICE = {
    "wrong-answers": "The server's answers differ from the reference, so it is not ranked. "
    "Check that it serves the same model.",
    "busy-machine": "Other work, a CPU quota or the hypervisor took over 15% of the trial's CPU "
    "time, so the figures are too low and do not repeat. Measure again on a quieter machine.",
    "generator-bound": "The generator had no time to spare, or sent late, so throughput is a lower "
    "bound and latency an upper one. Give it idle cores and more threads, or another machine.",
    "overloaded": "The server did not keep up, so latency is mostly queueing and grows with the "
    "length of the run. Lower the load, or add capacity.",
    "unstable": "Throughput varied by over 20% between seconds or repetitions. Warm up and run "
    "for longer, on a quieter machine.",
    "short-warm-up": "Requests from the warm-up were still waiting for much of the window, and "
    "are in no latency figure, so latency is understated. Warm up for longer.",
    "short-run": "The run lasted too few of the server's replies to know its throughput within 5%. "
    "Run for longer: ten times the latency or more.",
    "few-samples": "Too few replies to pin down p99, which takes 459. Run for longer.",
    "shared-cores": "Server and generator were not on separate cores, so each slowed the other. "
    "Use a Linux machine with two physical cores or more.",
    "hyperthreads": "Some of the server's cores were two threads of one physical core, which give "
    "less than two whole ones. Allow for that when you compare sizes, or use a larger machine.",
    "limited-concurrency": "Fewer requests were in flight than the load called for, because of the "
    "connections, the cap on requests in flight or the server's limit on streams. Raise those. Or "
    "a count of requests ran out for part of the load: give a duration instead.",
    "retried": "The server closed on over 1% of requests, which were sent again and may count as "
    "correct. A client that does not retry would see errors. Check the server's keep-alive limits. "
    "llama.cpp closes after every stream, which is harmless.",
    "partly-verified": "The replies were too varied to keep them all, so some are unjudged, and "
    "throughput takes them to be as right as the rest. Remove what changes in each reply, such as "
    "an id or a time. Embeddings all differ: for those, a shorter load is judged whole.",
    "batch-dependent": "The model's answers depend on which requests share a batch, so replies "
    "under load were judged loosely. For the same answer every time, do not batch.",
    "cached-inputs": "The server answers a repeated input much faster, and this trial cycled a "
    "small pool of inputs, so it mostly measured a cache. See servemark run caching.",
    "rough-search": "The capacity search ended early, for a clear loser or for want of time, so "
    "the capacity is a lower bound. Run that candidate alone, or with a larger budget.",
    "thin-evidence": "The search had too few requests to prove the objective's percentile, so the "
    "capacity may be too high. Give it a larger budget, or ask for a lower percentile.",
    "streamed-replies": "The replies are streams, and only their ends were timed. Give --stream, "
    "or an LLM --protocol, for the time to the first event and for errors inside them.",
    "buffered": "Most streams came all at once, so the first token took as long as the last. The "
    "server or a proxy buffers them. For nginx, set proxy_buffering off.",
    "prompt-length": "By the server's own count, the prompts were over 5% off the length asked "
    "for. It may cut them short, or its template alone may be longer. Go by the counted length.",
    "answer-length": "By the server's own count, the answers were over 5% off the length asked "
    "for, so latency and requests a second are not those of that length. It may not heed "
    "ignore_eos, or its context may be full. Go by the counted length.",
    "uncounted-tokens": "The server did not count its tokens, so each chunk was taken for one and "
    "no length was checked. If a chunk holds several, TPOT is too high and tokens a second too "
    "low. Have the server report its usage, if it can.",
    "incomplete": "The load ended early, so the figures cover only part of it. Run it again.",
}

BUSY_SHARE = 0.9
CACHE_SPEEDUP = 1.5
UNSTABLE_SPREAD = 0.2
THROUGHPUT_DOUBT = 0.05
LENGTH_TOLERANCE = 0.05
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
    # A queue that comes and goes may happen to be a latency longer at the end.
    chance = min(seen.offered_rps * seen.latency.percentile_ms(10) / 1000, 0.03 * offered) + 5
    backlog = offered - seen.credit.replies - (seen.sent - seen.accepted)
    return backlog > chance + 0.03 * offered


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
    wanted = 0 if load.levels else min(load.concurrency or 0, seen.sent)
    capped = seen.unsent > 0 and bool(load.schedule)
    # A counted loop runs dry early if one of its URLs is quicker, or one reply very slow.
    plenty = load.requests and seen.sent >= 20 * wanted and not seen.failed
    short = seen.peak_in_flight < 0.9 * wanted or (plenty and seen.mean_in_flight < 0.75 * wanted)
    credit = seen.credit
    raised = {
        "wrong-answers": seen.wrong_example is not None,
        "generator-bound": generator_bound(seen),
        "overloaded": _overloaded(seen),
        "unstable": not load.shaped and _unstable(seen, load),
        "short-warm-up": _short_warm_up(seen, load),
        "short-run": credit.doubt > THROUGHPUT_DOUBT * credit.replies,
        "few-samples": 0 < seen.accepted < SAMPLES_FOR_P99,
        "limited-concurrency": seen.ok > 0 and (short or capped),
        "retried": seen.retries > 0.01 * seen.sent,
        "partly-verified": seen.unjudged > 0,
        "streamed-replies": seen.streamed > 0,
        "buffered": bool(seen.stream and streams.mostly_buffered(seen.stream)),
        "incomplete": seen.incomplete is not None,
    }
    return [flag for flag, up in raised.items() if up]


def _of_lengths(asked: Lengths, stream: Streams) -> dict[str, bool]:
    def missed(wanted: float | None, counts: Histogram) -> bool:
        found = streams.mean(counts)
        # Servers differ on whether the token that ends a text is one of its own.
        return bool(wanted and found and abs(found - wanted) > max(1, LENGTH_TOLERANCE * wanted))

    uncounted = stream.counted < stream.output_tokens.count
    return {
        "prompt-length": missed(asked.prompt, stream.prompt_tokens),
        "answer-length": not uncounted and missed(asked.output, stream.output_tokens),
        "uncounted-tokens": uncounted,
    }


def of_trial(trial: Trial, seen: Measurement, caches: bool) -> list[str]:
    """`caches` says that some trial of the deployment proved it faster on repeated inputs."""
    study = trial.setup.study
    raised = dict.fromkeys(of_measurement(seen, trial.setup.load), True) | {
        "shared-cores": trial.shared_cores,
        "hyperthreads": trial.hyperthreads,
        "batch-dependent": trial.batch_effect is not None,
        "cached-inputs": caches and seen.sent > 1.1 * trial.distinct_inputs and study != "repeats",
    }
    if trial.contention and trial.contention.busy:
        # A generator that was late for want of a core has no fault of its own.
        raised |= {"busy-machine": True, "generator-bound": seen.busy_share >= BUSY_SHARE}
    if trial.lengths and seen.stream:
        raised |= _of_lengths(trial.lengths, seen.stream)
    if trial.wrong_before_load:
        raised["wrong-answers"] = True
    if trial.capacity:
        raised["generator-bound"] = trial.capacity.limited_by == "generator"
        raised["rough-search"] = trial.capacity.limited_by == "search"
        raised["thin-evidence"] = evidence.thin(trial.capacity) is not None
    if study in ("cold-start", "repeats"):
        # They report medians, and a server that is warming up is expected to vary.
        raised |= {"few-samples": False, "unstable": False, "short-run": False}
    return [flag for flag in ADVICE if raised.get(flag)]

"""Turns the lanes' raw tallies into measurements."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import Any

from servemark.engine import failures
from servemark.engine.job import Job
from servemark.engine.judging import Judge as Judge
from servemark.engine.judging import Ruling, rule
from servemark.engine.unpacking import unpacked
from servemark.records import throughput
from servemark.records.histogram import Histogram
from servemark.records.measurement import (
    VARIOUS,
    Credit,
    Failure,
    Measurement,
    Sample,
    Second,
    merge,
    merge_failures,
)
from servemark.records.scores import Score, Stretch
from servemark.records.streams import Streams, Transcript
from servemark.records.throughput import Course, Rate, Reply

Raw = Mapping[str, Any]
BURST_S = 0.1


Generator = Sequence[tuple[Raw, Raw]]
"""The lanes of one process: each one's share of the plan, and its tally."""


def measurements(
    job: Job, generators: Sequence[Generator], stopped: str | None, judge: Judge | None
) -> list[list[Measurement]]:
    """For each generator, one for each URL that it loaded.

    A URL's rate is found from all its lanes together, so dividing a load does not change it.
    """
    lanes = [lane for own in generators for lane in own]
    whole_s = _window_s(job, [tally for _, tally in lanes], stopped is not None)
    by_url = {
        target: _pace(job, own, whole_s, stopped is not None)
        for target, own in _by_target(lanes).items()
    }

    def of(generator: Generator) -> list[Measurement]:
        sharing = Counter(share["thread"] for share, _ in generator)
        return [
            merge(
                [
                    _measurement(
                        job, share, tally, *by_url[target], sharing[share["thread"]], judge
                    )
                    for share, tally in own
                ]
            )
            for target, own in _by_target(generator).items()
        ]

    return [[replace(part, incomplete=stopped) for part in of(own)] for own in generators]


def _by_target(lanes: Generator) -> dict[int, Generator]:
    targets = dict.fromkeys(share["target"] for share, _ in lanes)
    return {target: [lane for lane in lanes if lane[0]["target"] == target] for target in targets}


def _failures(tally: Raw, secrets: Sequence[str]) -> list[Failure]:
    def named(entry: Raw) -> Failure:
        code, message = entry["failure"]["code"], entry["failure"]["message"]
        failure = failures.classify(code, message, entry["count"], secrets)
        return replace(failure, message=VARIOUS * entry["various"] + failure.message)

    return [named(entry) for entry in tally["failures"]]


def _window_s(job: Job, tallies: Sequence[Raw], stopped: bool) -> float:
    """The schedule's length, unless a closed loop's count or a stop ended the run first."""
    planned = [tally["window_ns"] for tally in tallies]
    taken = job.load.skip + sum(t["counts"]["sent"] + t["counts"]["unsent"] for t in tallies)
    counted_out = taken == job.load.requests and not (job.load.schedule and job.load.drain)
    ends = [t["effort"]["elapsed_ns"] if stopped else t["last_finish_ns"] for t in tallies]
    if None in planned:
        return float(max(ends) / 1e9)
    return float((min(max(ends), max(planned)) if stopped or counted_out else max(planned)) / 1e9)


def _replies(counts: Raw) -> int:
    """A lane's weight among its URL's. Either count alone can be zero on a slow server."""
    return int(counts["replied"] + counts["replied_in_window"])


def _pace(job: Job, lanes: Generator, window_s: float, stopped: bool) -> tuple[float, Credit]:
    """A URL's window, and the credit for each of what `_replies` counts."""
    tallies = [tally for _, tally in lanes]
    if job.load.concurrency and all(
        s["skip"] + t["counts"]["sent"] == s["count"] for s, t in lanes
    ):
        # It is through its count. A slower URL's time is no part of this one's throughput.
        window_s = min(window_s, max(tally["last_finish_ns"] for tally in tallies) / 1e9)
    if not (weight := sum(_replies(tally["counts"]) for tally in tallies)):
        return window_s, Credit(0.0, 0.0)
    rate = _rate(job, lanes, _course(job, tallies, window_s, stopped))
    each = rate.rps * window_s / weight
    return window_s, Credit(each, each * rate.doubt)


def _course(job: Job, tallies: Sequence[Raw], window_s: float, stopped: bool) -> Course:
    def at(ns: int) -> float:
        return ns / 1e9 - job.load.warmup_s

    replies = [
        Reply(at(start), at(finish), 1 << tally["trace"]["halvings"])
        for tally in tallies
        for start, finish in tally["trace"]["points"]
    ]
    used = [tally for tally in tallies if tally["counts"]["exchanges"]]
    thinned = [at(tally["thinned_ns"]) for tally in used if tally["thinned_ns"] is not None]
    cut = stopped or any(it["failure"]["code"] == "abandoned" for t in used for it in t["failures"])
    return Course(
        replies,
        window_s,
        sending_s=min(at(tally["sending_ended_ns"]) for tally in used),
        thinned_s=None if cut else min(thinned, default=window_s),
        quickest_s=min(tally["quickest_ns"] for tally in used) / 1e9,
        warmup_s=job.load.warmup_s,
    )


def _rate(job: Job, lanes: Generator, course: Course) -> Rate:
    if job.load.shaped:
        replied = sum(tally["counts"]["replied"] for _, tally in lanes)
        return throughput.of_shaped_load(course, replied)
    if job.load.concurrency:
        return throughput.of_closed_loop(course)
    counts = [tally["counts"] for _, tally in lanes]
    offered = sum(_offered_rps(job, s, t["counts"], course.window_s) or 0 for s, t in lanes)
    asked = sum(it["sent"] + it["unsent"] for it in counts)
    return throughput.of_open_loop(
        course, offered, sum(it["replied"] for it in counts) / (asked or 1)
    )


def _measurement(
    job: Job,
    lane: Raw,
    tally: Raw,
    window_s: float,
    each: Credit,
    lanes_on_thread: int,
    judge: Judge | None,
) -> Measurement:
    counts, secrets = tally["counts"], job.secrets
    ruling = rule(job, tally["replies"], judge)
    right, wrong, example = ruling.right.total(), ruling.wrong, ruling.example
    ok = right if judge else counts["replied"]
    # Unjudged replies are taken to be like the judged ones only while all of those are right.
    trusted = not judge or (example is None and right + ruling.right_in_window > 0)
    weight = _replies(counts) if trusted else right + ruling.right_in_window
    causes = _failures(tally, secrets)
    named = {None: (None, None)} | {n: (it.code, it.message) for n, it in enumerate(causes)}
    return Measurement(
        url=job.urls[lane["target"]],
        window_s=window_s,
        last_finish_s=tally["last_finish_ns"] / 1e9,
        sent=counts["sent"],
        ok=ok,
        wrong=wrong,
        unjudged=counts["replied"] - ok - wrong,
        verified=ruling.verified.total(),
        unsent=counts["unsent"],
        ok_in_window=ruling.right_in_window if judge else counts["replied_in_window"],
        credited=Credit(weight * each.replies, weight * each.doubt),
        judged=judge is not None,
        wrong_example=example,
        failures=merge_failures(causes),
        offered_rps=_offered_rps(job, lane, counts, window_s),
        latency_by_group=tuple(Histogram(**packed) for packed in tally["latency_by_group"]),
        seconds=tuple(Second(s["failed"], Histogram(**s["latency"])) for s in tally["seconds"]),
        samples=tuple(
            Sample(request, start, latency, *named[cause])
            for request, start, latency, cause in tally["samples"]
        ),
        connections=counts["connections"],
        kept_connections=counts["kept_connections"],
        yielded_connections=counts["yielded_connections"],
        reconnects=counts["reconnects"],
        retries=counts["retries"],
        peak_in_flight=counts["peak_in_flight"],
        mean_in_flight=counts["in_flight_ns"] / 1e9 / window_s if window_s else 0.0,
        exchanges=counts["exchanges"],
        bytes_out=counts["bytes_out"],
        bytes_in=counts["bytes_in"],
        lag=Histogram(**tally["lag"]),
        cpu_s=tally["effort"]["cpu_ns"] / 1e9 / lanes_on_thread,
        busy_share=_busy_share(job, tally),
        routes=job.delivery.routes,
        **_scores(job, tally, ruling if judge else None),
        failed_latency=Histogram(**tally["latency_of_failures"]),
        stream=tally["stream"] and _streams(tally["stream"]),
        streamed=counts["streamed"],
        transcripts=tuple(_transcripts(job, tally)),
    )


def _busy_share(job: Job, tally: Raw) -> float:
    """While it was sending, unless that was one burst: any thread is busy for so short a time."""
    effort = tally["effort"]
    if tally["sending_ended_ns"] / 1e9 - job.load.warmup_s > BURST_S:
        return float(effort["busy_share"])
    return min(1.0, float(effort["cpu_ns"] / max(1, effort["elapsed_ns"])))


def _scores(job: Job, tally: Raw, ruling: Ruling | None) -> dict[str, Any]:
    """The engine's, less the replies that the judge has since found wrong."""
    groups, stages, seconds = (
        [Score(**raw | {"late": tuple(raw["late"])}) for raw in tally["scores"][name]]
        for name in ("by_group", "by_stage", "by_second")
    )

    def less(score: Score, wrong: int, good: int) -> Score:
        return replace(score, wrong=score.wrong + wrong, good=score.good - good)

    for group, seen in ruling.spoilt if ruling else ():
        groups[group] = less(groups[group], seen["measured"], seen["good"])
        for stage, counts in enumerate(seen["by_stage"]):
            stages[stage] = less(stages[stage], *counts)
    if ruling:
        groups = [
            replace(
                it, verified=ruling.verified[n], unjudged=it.replied - it.wrong - ruling.right[n]
            )
            for n, it in enumerate(groups)
        ]
    latencies = (Histogram(**packed) for packed in tally["latency_by_stage"])
    finished = tally["scores"]["finished_by_stage"]
    streams = chain(map(_streams, tally["stream_by_stage"]), repeat(None))
    return {
        "scores": tuple(groups),
        "stages": tuple(map(Stretch, stages, latencies, finished, streams)),
        "arrivals": tuple(seconds) if job.load.shaped or job.load.objective else (),
    }


def _streams(raw: Raw) -> Streams:
    figures: dict[str, Any] = {
        name: it if isinstance(it, int) else Histogram(**it) for name, it in raw.items()
    }
    return Streams(**figures)


def _transcripts(job: Job, tally: Raw) -> Iterator[Transcript]:
    for request, body, coding, reply in tally["transcripts"]:
        with contextlib.suppress(ValueError):
            yield Transcript(request, body, unpacked(coding, reply, job.kept_reply_bytes))


def _offered_rps(job: Job, lane: Raw, counts: Raw, window_s: float) -> float | None:
    """The rate that the schedule really held: a Poisson one strays, unless it is counted out."""
    if job.load.concurrency:
        return None
    taken = counts["sent"] + counts["unsent"]
    if job.load.rate and (job.load.arrivals == "constant" or taken == lane["count"]):
        return float(job.load.rate / lane["turns"])
    return taken / window_s if window_s else 0.0

"""Turns a lane's raw tally into a measurement, judging its replies on the way."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from servemark.core.histogram import Histogram
from servemark.core.measurement import Failure, Measurement, Sample, Second, merge_failures
from servemark.generator import failures
from servemark.generator.job import Job
from servemark.generator.redaction import printable

Judge = Callable[[int, bytes], str | None]
"""Given a request's index and a reply to it, says what is wrong with the reply, if anything."""

Raw = Mapping[str, Any]


def failures_of(raw: Raw, secrets: Sequence[str]) -> list[Failure]:
    return [
        failures.classify(failure["code"], failure["message"], count, secrets)
        for failure, count in raw["failures"]
    ]


def window_s(job: Job, tallies: Sequence[Raw], stopped: bool) -> float:
    """The schedule's length, unless a closed loop's count or a stop ended the run first."""
    planned = [tally["window_ns"] for tally in tallies]
    taken = job.skip + sum(t["counts"]["sent"] + t["counts"]["unsent"] for t in tallies)
    counted_out = taken == job.load.requests and not (job.load.rate and job.drain)
    ends = [t["effort"]["elapsed_ns"] if stopped else t["last_finish_ns"] for t in tallies]
    if None in planned:
        return float(max(ends) / 1e9)
    return float((min(max(ends), max(planned)) if stopped or counted_out else max(planned)) / 1e9)


def measurement(
    job: Job, lane: Raw, tally: Raw, window_s: float, lanes_on_thread: int, judge: Judge | None
) -> Measurement:
    counts, secrets = tally["counts"], job.secrets
    if lane["rate"] is None and lane["skip"] + counts["sent"] == lane["count"]:
        # It is through its count. A slower URL's time is no part of this one's throughput.
        window_s = min(window_s, tally["last_finish_ns"] / 1e9)
    verified = wrong = wrong_in_window = 0
    example = None
    for request, body, seen in tally["replies"]:
        if judge and (fault := judge(request, body)):
            wrong += seen["measured"]
            wrong_in_window += seen["in_window"]
            example = example or printable(f"request {request}: {fault}", secrets)
        else:
            verified += seen["measured"]
    return Measurement(
        url=job.endpoints[lane["target"]].url,
        window_s=window_s,
        last_finish_s=tally["last_finish_ns"] / 1e9,
        sent=counts["sent"],
        ok=counts["replied"] - wrong,
        wrong=wrong,
        verified=verified,
        unsent=counts["unsent"],
        ok_in_window=counts["replied_in_window"] - wrong_in_window,
        judged=judge is not None,
        wrong_example=example,
        failures=merge_failures(failures_of(tally, secrets)),
        offered_rps=_offered_rps(job, lane, counts, window_s),
        latency_by_group=tuple(Histogram(**packed) for packed in tally["latency_by_group"]),
        seconds=tuple(Second(s["failed"], Histogram(**s["latency"])) for s in tally["seconds"]),
        samples=tuple(
            Sample(request, start, latency, code and failures.code_name(code))
            for request, start, latency, code in tally["samples"]
        ),
        connections=counts["connections"],
        reconnects=counts["reconnects"],
        retries=counts["retries"],
        peak_in_flight=counts["peak_in_flight"],
        mean_in_flight=counts["in_flight_ns"] / 1e9 / window_s if window_s else 0.0,
        exchanges=counts["exchanges"],
        bytes_out=counts["bytes_out"],
        bytes_in=counts["bytes_in"],
        lag=Histogram(**tally["lag"]),
        cpu_s=tally["effort"]["cpu_ns"] / 1e9 / lanes_on_thread,
        busy_share=tally["effort"]["busy_share"],
    )


def _offered_rps(job: Job, lane: Raw, counts: Raw, window_s: float) -> float | None:
    """The rate that the schedule really held: a Poisson one strays, unless it is counted out."""
    if lane["rate"] is None:
        return None
    taken = counts["sent"] + counts["unsent"]
    if job.load.arrivals == "constant" or taken == lane["count"]:
        return float(lane["rate"])
    return taken / window_s if window_s else 0.0
